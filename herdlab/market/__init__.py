"""Ledger, pool, book and exchange. No I/O and no Mesa."""

"""Herding against arbitrage in an AMM (Aldridge, 2026), measured on the simulator."""

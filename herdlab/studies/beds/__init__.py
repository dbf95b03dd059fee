"""Test beds: synthetic datasets labelled with whether, when and among whom a herd forms."""

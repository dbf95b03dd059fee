"""Traders, their archetypes and personas."""

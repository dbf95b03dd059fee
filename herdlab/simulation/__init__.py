"""Scenarios, the world and the Mesa model."""

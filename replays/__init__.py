"""Recorded runs of real models."""

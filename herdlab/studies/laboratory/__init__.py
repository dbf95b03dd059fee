"""Replications of laboratory experiments whose results with human subjects are published."""

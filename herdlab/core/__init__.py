"""Errors, plugins, random streams, output files, workers and confidence intervals."""

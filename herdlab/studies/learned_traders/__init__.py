"""Learned archetypes, evaluated as price takers and then together in one pool."""

"""Archetypes that learn from price bars. Only `algorithms` and `environment` need the extra."""

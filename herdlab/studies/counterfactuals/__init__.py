"""Studies that intervene in a run: what caused a herd, and what would have contained it."""

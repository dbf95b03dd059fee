"""Groups of traders who act together over a whole input. docs/groups.md has the method."""

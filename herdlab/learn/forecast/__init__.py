"""A forecaster of the next log return, conditioned on the geometry of the trader graph."""

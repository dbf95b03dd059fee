"""The GeomHerd experiments, and each detector's lead time at equal false-alarm rates."""

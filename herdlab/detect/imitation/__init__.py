"""Sequential tests that tell imitation from a common driver, on plain arrays."""

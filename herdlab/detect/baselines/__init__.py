"""Published measures of herding, as baseline detectors for comparison."""

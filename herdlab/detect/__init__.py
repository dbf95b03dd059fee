"""Detectors, which raise alarms from actions and signals."""

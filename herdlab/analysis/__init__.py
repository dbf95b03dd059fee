"""One pass from an action source to snapshots, signals and alarms."""

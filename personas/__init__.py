"""The shipped personas, one TOML file each."""

"""Loading and saving a detector: TOML files, tube tables, maps and the built-in detectors."""

"""A detector fitted to events that carry no true positions."""

"""The fit of the tubes and the light map to events whose positions are unknown."""

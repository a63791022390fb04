"""Neural posterior estimation on the detector's own simulator: one network for the areas, and one for the pulse."""

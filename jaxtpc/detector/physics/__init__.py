"""Drift, light production, optics and the photomultipliers' response, as differentiable functions."""

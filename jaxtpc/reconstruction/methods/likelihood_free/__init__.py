"""BOLFI and ABC-PMC on the detector's own simulator."""

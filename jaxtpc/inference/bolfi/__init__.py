"""Bayesian optimisation for likelihood-free inference (BOLFI)."""

"""Approximate Bayesian computation by population Monte Carlo (ABC-PMC)."""

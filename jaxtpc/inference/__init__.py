"""Bayesian inference for any simulator."""

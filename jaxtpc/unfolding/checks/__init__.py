"""Goodness-of-fit tests of the reweighted simulation against the data."""

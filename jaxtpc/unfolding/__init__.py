"""Detector effects removed from whole distributions, unbinned."""

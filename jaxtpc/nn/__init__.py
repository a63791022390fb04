"""Flax networks, and the one training loop that all of them use."""

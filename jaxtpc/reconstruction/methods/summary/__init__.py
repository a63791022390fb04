"""The summary of a hit pattern for `npe`, `bolfi` and `abc`, which is learned from simulations."""

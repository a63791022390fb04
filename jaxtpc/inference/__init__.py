"""Bayesian inference for any simulator written in JAX."""

from jaxtpc.inference.bolfi import bolfi
from jaxtpc.inference.disc import DiscNormal
from jaxtpc.inference.posterior import Posterior

__all__ = ["DiscNormal", "Posterior", "bolfi"]

"""Detector effects removed from whole distributions, unbinned."""

from jaxtpc.unfolding.omnifold import omnifold
from jaxtpc.unfolding.result import Unfolding

__all__ = ["Unfolding", "omnifold"]

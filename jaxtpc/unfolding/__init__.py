"""Detector effects removed from whole distributions, unbinned."""

from jaxtpc.unfolding.histograms import Histogram, histogram, to_hepdata
from jaxtpc.unfolding.ibu import ibu
from jaxtpc.unfolding.omnifold import omnifold
from jaxtpc.unfolding.replicas import Replicas
from jaxtpc.unfolding.result import Unfolding
from jaxtpc.unfolding.samples import Events

__all__ = ["Events", "Histogram", "Replicas", "Unfolding", "histogram", "ibu", "omnifold", "to_hepdata"]

"""Particle sets packed end to end, and the jet observables computed from them. Units: GeV and radians."""

from jaxtpc.jets.observables import OBSERVABLES, jet_observables
from jaxtpc.jets.particles import Particles

__all__ = ["OBSERVABLES", "Particles", "jet_observables"]

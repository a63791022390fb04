"""Infer what happened in a particle detector from what it saw.

Names load on first use, so importing the package costs nothing and changes nothing.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Detector": "jaxtpc.detector",
    "expected_signal": "jaxtpc.detector",
    "simulate": "jaxtpc.detector",
    "DiscNormal": "jaxtpc.inference",
    "Posterior": "jaxtpc.inference",
    "bolfi": "jaxtpc.inference",
    "reconstruct": "jaxtpc.reconstruction",
    "Particles": "jaxtpc.jets",
    "jet_observables": "jaxtpc.jets",
    "MLP": "jaxtpc.nn.networks",
    "PFN": "jaxtpc.nn.networks",
    "Unfolding": "jaxtpc.unfolding",
    "omnifold": "jaxtpc.unfolding",
    "InputError": "jaxtpc.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("jaxtpc")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxtpc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__

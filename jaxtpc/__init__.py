"""Infer what happened in a particle detector from what it saw.

Names load on first use, so importing the package costs nothing and changes nothing.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Detector": "jaxtpc.detector",
    "expected_signal": "jaxtpc.detector",
    "simulate": "jaxtpc.detector",
    "expected_waveform": "jaxtpc.detector",
    "simulate_waveforms": "jaxtpc.detector",
    "DiscNormal": "jaxtpc.inference",
    "Posterior": "jaxtpc.inference",
    "bolfi": "jaxtpc.inference",
    "AskTell": "jaxtpc.inference",
    "abc_pmc": "jaxtpc.inference",
    "npe": "jaxtpc.inference",
    "train_npe": "jaxtpc.inference",
    "NeuralPosterior": "jaxtpc.inference",
    "calibration_check": "jaxtpc.inference",
    "predictive_check": "jaxtpc.inference",
    "corner_figure": "jaxtpc.plots.posteriors",
    "calibration_figure": "jaxtpc.plots.posteriors",
    "predictive_figure": "jaxtpc.plots.posteriors",
    "reconstruct": "jaxtpc.reconstruction",
    "calibrate": "jaxtpc.reconstruction.calibration",
    "Calibration": "jaxtpc.reconstruction.calibration",
    "resolution": "jaxtpc.reconstruction.resolution",
    "resolution_figure": "jaxtpc.plots.resolution",
    "event_posteriors": "jaxtpc.reconstruction.posteriors",
    "Particles": "jaxtpc.jets",
    "jet_observables": "jaxtpc.jets",
    "MLP": "jaxtpc.nn.networks",
    "PFN": "jaxtpc.nn.networks",
    "Unfolding": "jaxtpc.unfolding",
    "omnifold": "jaxtpc.unfolding",
    "Events": "jaxtpc.unfolding",
    "Replicas": "jaxtpc.unfolding",
    "Histogram": "jaxtpc.unfolding",
    "histogram": "jaxtpc.unfolding",
    "to_hepdata": "jaxtpc.unfolding",
    "ibu": "jaxtpc.unfolding",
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

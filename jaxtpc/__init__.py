"""Infer what happened in a particle detector from what it saw.

Names load on first use, so importing the package costs nothing and changes nothing.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Detector": "jaxtpc.detector.api",
    "expected_signal": "jaxtpc.detector.simulation.areas",
    "simulate": "jaxtpc.detector.simulation.areas",
    "expected_waveform": "jaxtpc.detector.simulation.waveforms",
    "simulate_waveforms": "jaxtpc.detector.simulation.waveforms",
    "DiscNormal": "jaxtpc.inference.disc",
    "Posterior": "jaxtpc.inference.posterior",
    "bolfi": "jaxtpc.inference.bolfi.api",
    "AskTell": "jaxtpc.inference.bolfi.ask_tell",
    "abc_pmc": "jaxtpc.inference.abc.pmc",
    "npe": "jaxtpc.inference.npe.api",
    "fit_npe": "jaxtpc.inference.npe.api",
    "on_host": "jaxtpc.inference.host",
    "train_npe": "jaxtpc.inference.npe.api",
    "NeuralPosterior": "jaxtpc.inference.npe.result",
    "calibration_check": "jaxtpc.inference.diagnostics",
    "predictive_check": "jaxtpc.inference.diagnostics",
    "corner_figure": "jaxtpc.plots.posteriors",
    "calibration_figure": "jaxtpc.plots.posteriors",
    "predictive_figure": "jaxtpc.plots.posteriors",
    "reconstruct": "jaxtpc.reconstruction.api",
    "train": "jaxtpc.reconstruction.training",
    "TpcNetwork": "jaxtpc.reconstruction.methods.labelled.network",
    "calibrate": "jaxtpc.calibration.api",
    "Calibration": "jaxtpc.calibration.result",
    "log_likelihood": "jaxtpc.reconstruction.log_likelihood",
    "resolution": "jaxtpc.reconstruction.resolution",
    "resolution_figure": "jaxtpc.plots.resolution",
    "event_posteriors": "jaxtpc.reconstruction.posteriors",
    "Particles": "jaxtpc.jets",
    "jet_observables": "jaxtpc.jets",
    "MLP": "jaxtpc.nn.networks",
    "PFN": "jaxtpc.nn.networks",
    "Unfolding": "jaxtpc.unfolding.result",
    "omnifold": "jaxtpc.unfolding.api",
    "Events": "jaxtpc.unfolding.samples",
    "Replicas": "jaxtpc.unfolding.uncertainty.replicas",
    "Training": "jaxtpc.unfolding.omnifold.presets",
    "Variation": "jaxtpc.unfolding.inputs.variations",
    "check_unfolding": "jaxtpc.unfolding.validation",
    "Checks": "jaxtpc.unfolding.validation",
    "supported_bins": "jaxtpc.unfolding.histograms.binning",
    "Histogram": "jaxtpc.unfolding.histograms.histogram",
    "histogram": "jaxtpc.unfolding.histograms.filling",
    "ParameterFit": "jaxtpc.unfolding.histograms.parameters",
    "to_hepdata": "jaxtpc.unfolding.histograms.export",
    "release": "jaxtpc.unfolding.histograms.export",
    "ibu": "jaxtpc.unfolding.ibu",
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

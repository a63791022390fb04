"""Bayesian inference for any simulator."""

from jaxtpc.inference.ask_tell import AskTell
from jaxtpc.inference.bolfi import bolfi
from jaxtpc.inference.diagnostics import calibration_check, predictive_check
from jaxtpc.inference.disc import DiscNormal
from jaxtpc.inference.npe import NeuralPosterior, npe, train_npe
from jaxtpc.inference.pmc import abc_pmc
from jaxtpc.inference.posterior import Posterior

__all__ = [
    "AskTell",
    "DiscNormal",
    "NeuralPosterior",
    "Posterior",
    "abc_pmc",
    "bolfi",
    "calibration_check",
    "npe",
    "predictive_check",
    "train_npe",
]

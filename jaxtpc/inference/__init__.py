"""Bayesian inference for any simulator."""

from jaxtpc.inference.ask_tell import AskTell
from jaxtpc.inference.bolfi import bolfi
from jaxtpc.inference.diagnostics import calibration_check, predictive_check
from jaxtpc.inference.disc import DiscNormal
from jaxtpc.inference.pmc import abc_pmc
from jaxtpc.inference.posterior import Posterior

__all__ = ["AskTell", "DiscNormal", "Posterior", "abc_pmc", "bolfi", "calibration_check", "predictive_check"]

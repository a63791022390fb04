"""The variance of the areas around the fit, which separates a tube's gain from its efficiency, and gives the model
error.

A gain g multiplies a tube's variance by g², an efficiency only by g. The model error shows in the brightest tubes.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import truncnorm

from jaxtpc.calibration.marginal import FittedEvent

PRIOR_SD = np.array([0.3, 0.5, 0.1])  # of the three fields of `VarianceModel`
BRIGHT_ENOUGH = 3.0  # pe: thresholds and stray electrons shape the scatter of dimmer tubes
DIM_ENOUGH = 0.3  # the model error's variance over the rest, under which a tube constrains its gain
MAX_MODEL_ERROR_FOR_GAINS = 0.1  # above this, no tube constrains its gain


class VarianceModel(NamedTuple):
    """A tube whose mean area is off by a factor f has a gain that is off by exp(`level`) f^`share`.
    `excess` is the square of the model error, which may come out negative, and `excess_sd` its uncertainty."""

    level: float = 0.0
    share: float = 1.0
    excess: float = 0.2**2
    excess_sd: float = 0.1

    @property
    def expected_excess(self) -> float:
        """Its posterior mean, given that it is not negative."""
        return float(truncnorm.mean(-self.excess / self.excess_sd, np.inf, self.excess, self.excess_sd))


def refitted(noise: VarianceModel, fitted: FittedEvent, log_factor: np.ndarray) -> VarianceModel:
    """One step of variance-function estimation, by weighted regression of the squared residuals r² with a normal prior:

        E r² = (1 - h) (σ² (1 + Δlevel + Δshare log f) + excess μ²)

    Each tube has the leverage h, the mean μ, the factor f, and the variance σ² without the model error.
    """
    top, old = len(log_factor), max(noise.excess, 0)
    used = (fitted.top_mean > BRIGHT_ENOUGH) & (fitted.residual_dof > 0)
    area, mean, variance, dof, log_slope_squared, factor = (
        np.float64(np.broadcast_to(field, used.shape)[used])
        for field in (
            fitted.area[:, :top],
            fitted.top_mean,
            fitted.variance,
            fitted.residual_dof,
            fitted.log_slope_squared,
            log_factor,
        )
    )
    total = variance + old * mean**2
    excess_square = np.minimum((area - mean) ** 2, 25 * total) - dof * variance
    effects = dof * np.stack([variance, variance * factor, mean**2])
    dim = (old * mean**2 < DIM_ENOUGH * variance) & (old < MAX_MODEL_ERROR_FOR_GAINS**2)
    # The model error is judged by the tubes that fix the position.
    log_slope_squared /= np.average(log_slope_squared, weights=(mean**2 / total) ** 2) if used.any() else 1
    weights = np.stack([dim * variance, dim * variance * factor, log_slope_squared * mean**2]) / (2 * total**2)
    prior_gradient = (np.array([0, 1, 0]) - [noise.level, noise.share, 0]) / PRIOR_SD**2
    inverse = np.linalg.inv(weights @ effects.T + np.diag(PRIOR_SD**-2))
    level, share, excess = found = inverse @ (weights @ excess_square + prior_gradient)
    if excess < 0:  # the gains must then do without it
        level, share, _ = found - inverse[:, 2] * excess / inverse[2, 2]
    spread = np.hypot(np.linalg.norm((inverse @ weights)[2] * 2**0.5 * dof * total), inverse[2, 2] / PRIOR_SD[2])
    level = noise.level + np.log1p(np.clip(level, -0.5, 1))
    return VarianceModel(level, float(np.clip(noise.share + share, 0, 1)), excess, spread)

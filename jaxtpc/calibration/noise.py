"""What the scatter of the areas around the fit says: whether a tube's factor is its gain, and the model error.

A gain g multiplies a tube's variance by g², an efficiency only by g. The model error shows in the brightest tubes.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import truncnorm

from jaxtpc.calibration.marginal import FittedEvent

PRIOR_SD = np.array([0.3, 0.5, 0.1])  # of the three fields of `Noise`
BRIGHT_ENOUGH = 3.0  # pe: thresholds and stray electrons shape the scatter of dimmer tubes
DIM_ENOUGH = 0.3  # the model error's variance over the rest, under which a tube tells of its gain
ROUGH = 0.1  # a model error at which no tube does


class Noise(NamedTuple):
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


def refitted(noise: Noise, fitted: FittedEvent, log_factor: np.ndarray) -> Noise:
    """One step of weighted regression of the squared residuals."""
    top, old = len(log_factor), max(noise.excess, 0)
    used = (fitted.top_mean > BRIGHT_ENOUGH) & (fitted.freedom > 0)
    area, mean, variance, free, steepness, factor = (
        np.float64(np.broadcast_to(field, used.shape)[used])
        for field in (
            fitted.area[:, :top],
            fitted.top_mean,
            fitted.variance,
            fitted.freedom,
            fitted.steepness,
            log_factor,
        )
    )
    total = variance + old * mean**2
    miss = np.minimum((area - mean) ** 2, 25 * total) - free * variance
    effects = free * np.stack([variance, variance * factor, mean**2])
    dim = (old * mean**2 < DIM_ENOUGH * variance) & (old < ROUGH**2)
    # The model error is judged by the tubes that fix the position.
    steepness /= np.average(steepness, weights=(mean**2 / total) ** 2) if used.any() else 1
    weights = np.stack([dim * variance, dim * variance * factor, steepness * mean**2]) / (2 * total**2)
    pull = (np.array([0, 1, 0]) - [noise.level, noise.share, 0]) / PRIOR_SD**2
    inverse = np.linalg.inv(weights @ effects.T + np.diag(PRIOR_SD**-2))
    level, share, excess = found = inverse @ (weights @ miss + pull)
    if excess < 0:  # the gains must then do without it
        level, share, _ = found - inverse[:, 2] * excess / inverse[2, 2]
    spread = np.hypot(np.linalg.norm((inverse @ weights)[2] * 2**0.5 * free * total), inverse[2, 2] / PRIOR_SD[2])
    level = noise.level + np.log1p(np.clip(level, -0.5, 1))
    return Noise(level, float(np.clip(noise.share + share, 0, 1)), excess, spread)

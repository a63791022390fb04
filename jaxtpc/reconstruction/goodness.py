"""How well one S2 explains a top pattern."""

import jax.numpy as jnp
from jax.scipy.stats import norm

from jaxtpc.detector import Detector
from jaxtpc.detector.optics import PerTopTube, Scalar
from jaxtpc.reconstruction.pattern_fit import LocalFit

SOFTENING = 2.0  # pe² added to each variance, so that one photon in a dark tube cannot dominate


def p_value(detector: Detector, area: PerTopTube, fit: LocalFit, dispersion: PerTopTube) -> Scalar:
    """The chance that a good event fits worse, by Σ (area - mean)² / (variance + SOFTENING).

    With few photons per tube this is far from χ². So its mean and variance are computed from the cumulants of
    each tube's area, less what the fitted total and position absorb, and matched to a scaled χ².
    """
    first, second, third, fourth = detector.tubes.photon_moments()
    total = area.sum()
    mean = total * fit.share
    variance = dispersion * mean
    weight = 1 / (variance + SOFTENING)
    leverage = fit.share + mean * fit.normal.variance_along(fit.slope_x, fit.slope_y) * first / second
    free = jnp.where(leverage < 1, 1 - leverage, 0)

    statistic = (weight * (area - mean) ** 2).sum()
    expected = (weight * variance * free).sum()
    spread = jnp.where(mean > 0, weight**2 * free * (2 * variance**2 + fourth / first * mean * free), 0).sum()
    skew = weight * third / first * mean * free
    pull_x, pull_y = (skew * fit.slope_x).sum() * first / second, (skew * fit.slope_y).sum() * first / second
    spread -= skew.sum() ** 2 / variance.sum() + fit.normal.variance_along(pull_x, pull_y)

    width = jnp.maximum(spread / (9 * expected**2), 1e-6)  # Wilson-Hilferty: a χ²'s cube root is near normal
    return norm.sf((jnp.cbrt(statistic / expected) - 1 + width) / jnp.sqrt(width))

"""How well one S2 explains a top pattern."""

import jax.numpy as jnp
from jax.scipy.stats import norm

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.reconstruction.pattern.charge import Light
from jaxtpc.reconstruction.pattern.fit import HitPattern, LocalFit

SOFTENING = 2.0  # pe² added to each variance, so that one photon in a dark tube cannot dominate
STRAY_SOFTENING = 1.5  # the same for one stray electron, in units of the sum of its squared areas
LUMPY = 3.0  # a stray's own photon counts vary, and raise the mean square of its effect by about this factor


def p_value(detector: Detector, pattern: HitPattern, fit: LocalFit, light: Light) -> Scalar:
    """The chance that a good event fits worse, by Σ (area - mean)² / (variance + softening).

    With few photons per tube this is far from χ². So its mean and variance are computed from the cumulants of
    each tube's area, less what the fitted total and position absorb.
    """
    first, second, third, fourth = detector.tubes.photon_moments()
    mean = pattern.area.sum() * fit.share
    variance = light.dispersion * mean
    lump, strays = stray_light(detector, light)
    weight = 1 / (variance + SOFTENING + STRAY_SOFTENING * lump)
    free = freedom(detector, pattern, fit)

    statistic = (weight * (pattern.area - mean) ** 2).sum()
    per_stray = lump * (weight * free * pattern.trust**2).mean()
    expected = (weight * variance * free).sum()
    spread = (weight**2 * free * (2 * variance**2 + fourth / first * mean * free * pattern.trust)).sum()
    skew = weight * third / first * mean * free * pattern.trust
    pull_x, pull_y = (skew * fit.slope_x).sum() * first / second, (skew * fit.slope_y).sum() * first / second
    spread -= skew.sum() ** 2 / variance.sum() + fit.normal.variance_along(pull_x, pull_y)

    def tail(expected: Scalar, spread: Scalar) -> Scalar:
        """A power of it is near normal: the cube root if all tubes count alike, the logarithm if a few dominate."""
        width = jnp.maximum(spread / expected**2, 1e-6)
        power = jnp.clip(2 / (width * free.sum()), 0.01, 0.99) / 3
        width = jnp.log1p((1 - 3 * power) * width) / (1 - 3 * power)
        score = jnp.expm1(power * jnp.log(statistic / expected)) / power + (1 - power) * width / 2
        return norm.sf(score / width**0.5)

    none = jnp.exp(-strays)  # events with no stray electron, and those with some
    added = per_stray * strays / jnp.maximum(-jnp.expm1(-strays), 1e-9)
    wider = added * (LUMPY * per_stray - none * added + 4 * expected / len(mean))
    return none * tail(expected, spread) + (1 - none) * tail(expected + added, spread + wider)


def stray_widening(detector: Detector, pattern: HitPattern, fit: LocalFit, light: Light) -> Scalar:
    """The factor by which stray electrons widen the variance of the position: large if dead tubes hide the S2."""
    leverage = jnp.where(fit.share > 0, pattern.trust**2 * fit.normal.variance_along(fit.slope_x, fit.slope_y), 0)
    strays = stray_light(detector, light)[1]
    return 1 + strays * (_stray_area(detector) / detector.tubes.dispersion) ** 2 * leverage.mean() / 2


def freedom(detector: Detector, pattern: HitPattern, fit: LocalFit) -> PerTopTube:
    """The share of each tube's variance that is left in its residual, once the total and the position are fitted."""
    count = pattern.area.sum() / detector.tubes.dispersion
    leverage = fit.share * (1 + count * fit.normal.variance_along(fit.slope_x, fit.slope_y))
    return jnp.where((leverage < 1) & (fit.share > 0), 1 - leverage, 0)


def stray_light(detector: Detector, light: Light) -> tuple[Scalar, Scalar]:
    """The sum of the squared areas (pe²) that one stray electron leaves in the top array, and their mean number."""
    shares = detector.top_light(0 * detector.radius, 0 * detector.radius)
    lump = jnp.where(
        detector.stray_electrons > 0, _stray_area(detector) ** 2 * (shares**2).sum() / shares.sum() ** 2, 0
    )
    return lump, detector.stray_electrons * light.photons / detector.photons_per_electron


def _stray_area(detector: Detector) -> Scalar:
    return detector.top_fraction * detector.area_per_electron

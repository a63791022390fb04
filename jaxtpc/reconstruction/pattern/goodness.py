"""The goodness of fit of one S2 to a top pattern."""

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.reconstruction.pattern.charge import Light
from jaxtpc.reconstruction.pattern.fit import HitPattern, LocalFit

SOFTENING = 2.0  # pe² added to each variance, so that one photon in a dark tube cannot dominate
STRAY_SOFTENING = 1.5  # the same for one stray electron, in units of the sum of its squared areas
STRAY_FLUCTUATION = (
    3.0  # a stray's own photon counts vary, and raise the mean square of its effect by about this factor
)


def p_value(detector: Detector, pattern: HitPattern, fit: LocalFit, light: Light) -> Scalar:
    """The p-value of a regularised Pearson statistic, Σ (area - mean)² / (variance + softening).

    With few photons per tube its distribution is far from χ². So its mean and variance are computed from the
    cumulants of each tube's area, less what the fitted total and position absorb. The result is a mixture over
    events with and without stray electrons.
    """
    first, second, third, fourth = detector.tubes.photon_moments()
    mean = pattern.area.sum() * fit.share
    variance = light.dispersion * mean
    stray_area_squared, strays = stray_light(detector, light.photons)
    weight = 1 / (variance + SOFTENING + STRAY_SOFTENING * stray_area_squared)
    dof = residual_dof(detector, pattern, fit)

    statistic = (weight * (pattern.area - mean) ** 2).sum()
    per_stray = stray_area_squared * (weight * dof * pattern.tube_weight**2).mean()
    expected = (weight * variance * dof).sum()
    spread = (weight**2 * dof * (2 * variance**2 + fourth / first * mean * dof * pattern.tube_weight)).sum()
    skew = weight * third / first * mean * dof * pattern.tube_weight
    pull_x, pull_y = (skew * fit.slope_x).sum() * first / second, (skew * fit.slope_y).sum() * first / second
    spread -= skew.sum() ** 2 / variance.sum() + fit.normal.variance_along(pull_x, pull_y)

    def tail(expected: Scalar, spread: Scalar) -> Scalar:
        """The tail probability, after a Box-Cox transform to a normal: the cube root (Wilson and Hilferty) if all tubes
        count alike, and the logarithm if a few dominate.
        """
        width = jnp.maximum(spread / expected**2, 1e-6)
        box_cox_lambda = jnp.clip(2 / (width * dof.sum()), 0.01, 0.99) / 3
        width = jnp.log1p((1 - 3 * box_cox_lambda) * width) / (1 - 3 * box_cox_lambda)
        score = (
            jnp.expm1(box_cox_lambda * jnp.log(statistic / expected)) / box_cox_lambda
            + (1 - box_cox_lambda) * width / 2
        )
        return norm.sf(score / width**0.5)

    p_no_stray = jnp.exp(-strays)  # events with no stray electron, and those with some
    added = per_stray * strays / jnp.maximum(-jnp.expm1(-strays), 1e-9)
    wider = added * (STRAY_FLUCTUATION * per_stray - p_no_stray * added + 4 * expected / len(mean))
    return p_no_stray * tail(expected, spread) + (1 - p_no_stray) * tail(expected + added, spread + wider)


def stray_widening(detector: Detector, pattern: HitPattern, fit: LocalFit, light: Light) -> Scalar:
    """The factor by which stray electrons widen the variance of the position: large if dead tubes hide the S2."""
    leverage = jnp.where(fit.share > 0, pattern.tube_weight**2 * fit.normal.variance_along(fit.slope_x, fit.slope_y), 0)
    strays = stray_light(detector, light.photons)[1]
    return 1 + strays * (stray_area(detector) / detector.tubes.dispersion) ** 2 * leverage.mean() / 2


def residual_dof(detector: Detector, pattern: HitPattern, fit: LocalFit) -> PerTopTube:
    """Each tube's residual degrees of freedom, 1 - h, for its leverage h in the fit of the total and the position."""
    count = pattern.area.sum() / detector.tubes.dispersion
    leverage = fit.share * (1 + count * fit.normal.variance_along(fit.slope_x, fit.slope_y))
    return jnp.where((leverage < 1) & (fit.share > 0), 1 - leverage, 0)


@jax.jit  # so that its many uses are traced once
def stray_light(detector: Detector, photons: Scalar) -> tuple[Scalar, Scalar]:
    """The sum of the squared areas (pe²) that one stray electron leaves in the top array, and their mean number."""
    shares = detector.top_light(0 * detector.radius, 0 * detector.radius)
    stray_area_squared = jnp.where(
        detector.stray_electrons > 0, stray_area(detector) ** 2 * (shares**2).sum() / shares.sum() ** 2, 0
    )
    return stray_area_squared, detector.stray_electrons * photons / detector.photons_per_electron


def stray_area(detector: Detector) -> Scalar:
    """The pe that one stray electron leaves in the top array."""
    return detector.top_fraction * detector.area_per_electron

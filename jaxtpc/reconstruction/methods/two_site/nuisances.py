"""The covariance of a single scatter's residuals, with all that may differ from the model and is no second site.

A light map that is too narrow mimics a close pair. So the light's profile, as a function of the distance from the site,
is free as far as the map may be wrong. Of a close pair there then remains its elongation.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.methods.two_site.pair import model_error
from jaxtpc.reconstruction.screening.counts import Counts
from jaxtpc.reconstruction.screening.evidence import TYPICAL_MISFIT

FREE = 10.0  # as a prior width, in units of the event's light or of the detector's radius
RINGS = 0.0, 4 / 3, 8 / 3  # the centres of the profile's bumps, each of width 1, in log(1 + (distance / pitch)²)
PROFILE = 4.0  # their prior width for a misfit of 1, so wide that the event itself decides them
# The significance of a typical misfit at which screening finds it half the time, and the width of that rise.
SEEN_FROM, SEEN_WIDTH = 1.5, 0.4
UNDECLARED_DEAD = 0.2  # the most of its tubes that a detector with such a misfit may lack
ROUNDING = 1e-5  # of tᵀt, below which tᵀPt is lost in float32

type Templates = Float[Array, "templates top"]


class Precision(NamedTuple):
    """The inverse covariance P = diag(`weight`) - Σ h hᵀ, over the rows h of `absorbed`."""

    weight: PerTopTube
    absorbed: tuple[PerTopTube, ...] = ()

    def times(self, vector: PerTopTube) -> PerTopTube:
        return self.weight * vector - sum(row * (row * vector).sum() for row in self.absorbed)

    def freed(self, effect: PerTopTube) -> "Precision":
        """With one more nuisance parameter, which has this effect at one standard deviation (Sherman and Morrison)."""
        row = self.times(effect)
        return Precision(self.weight, (*self.absorbed, row / jnp.sqrt(1 + jnp.maximum((row * effect).sum(), 0))))

    def amplitudes(self, templates: Templates, residual: PerTopTube, coherent: PerTopTube) -> tuple[Array, Array]:
        """The generalised least-squares amplitude of each template t, tᵀPr / tᵀPt, and its variance. That includes a
        `coherent` error, which the tubes under one template share, as they do a wire's shadow."""
        vectors = jnp.stack([self.times(residual), self.weight * coherent, *self.absorbed])
        score, shared, *absorbed = jnp.matmul(vectors, templates.T, precision="highest")
        whole = jnp.matmul(self.weight, (templates**2).T, precision="highest")
        variance = 1 / (jnp.maximum(whole - sum(each**2 for each in absorbed), 0) + ROUNDING * whole + 1e-20)
        return score * variance, variance + (shared / (whole + 1e-20)) ** 2


def precision_of(
    detector: Detector, event: Event, counts: Counts, at: tuple[Scalar, Scalar], light: PerTopTube, *slopes: PerTopTube
) -> Precision:
    """For residuals on the scale of the `light` of a site `at` this place, with these slopes of its logarithm."""
    tubes, misfit = detector.tubes, event.misfit
    own = jnp.sqrt(jnp.maximum(tubes.model_error**2 - misfit.pattern**2, 0))
    unseen = jnp.where(own > 1e-3 * misfit.pattern, 0, _unseen_chance(counts) ** 0.5)  # unless the map was measured
    dead = UNDECLARED_DEAD * unseen
    working = jnp.where(counts.seen > 0, 1, 1 / (1 + dead / (1 - dead) * jnp.exp(jnp.minimum(counts.expected, 30))))
    # A stray electron lights several tubes together, so for smooth templates the whole of it counts in each.
    variance = counts.variance(model_error(detector, misfit, counts)) + counts.stray_total / len(light)

    tube_x, tube_y = tubes.position[: tubes.n_top].T
    distance = jnp.log1p(((at[0] - tube_x) ** 2 + (at[1] - tube_y) ** 2) / detector.pitch**2)
    profile = jnp.sqrt(own**2 + PROFILE**2 * (misfit.size**2 + (TYPICAL_MISFIT * unseen) ** 2))
    effects = [profile * jnp.exp(-((distance - ring) ** 2) / 2) for ring in RINGS]
    if tubes.saturation_area is not None:
        effects.append(tubes.saturation_error * _saturated(detector, event))
    precision = Precision(working * (counts.expected / light) ** 2 / variance)
    for effect in [FREE, *(FREE * detector.radius * slope for slope in slopes), *effects]:
        precision = precision.freed(light * effect)
    return precision


def _unseen_chance(counts: Counts) -> Scalar:
    """That the misfit of a typical uncalibrated detector would escape screening, in a pattern as dim as this."""
    excess = TYPICAL_MISFIT**2 * counts.expected
    significance = jnp.sqrt(((excess / (1 + excess)) ** 2).sum() / 2)
    return ndtr((SEEN_FROM - significance) / SEEN_WIDTH)


def _saturated(detector: Detector, event: Event) -> PerTopTube:
    """The share of each tube's area that was put back for saturation."""
    (area, live), top = event.seen_on_top(detector), detector.tubes.n_top
    return jnp.where(live * area > 0, 1 - (event.area / detector.tubes.recorded_per_pe)[:top] / area, 0)

"""The covariance of a single scatter's residuals, with all that may differ from the model and is no second site.

A light map that is too narrow mimics a close pair. So the light's profile, as a function of the distance from the site,
is free as far as the map may be wrong. Of a close pair there then remains its elongation.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.methods.two_site.pair import model_error
from jaxtpc.reconstruction.screening.counts import Counts, ModelError
from jaxtpc.reconstruction.screening.evidence import RIGHT_MODEL, TYPICAL_MISFIT

FREE = 10.0  # as a prior width, in units of the event's light or of the detector's radius
RINGS = 0.0, 4 / 3, 8 / 3  # the centres of the profile's bumps, each of width 1, in log(1 + (distance / pitch)²)
PROFILE = 4.0  # their prior width for a misfit of 1, so wide that the event itself decides them
# The significance of a typical misfit at which screening finds it half the time, and the width of that rise.
SEEN_FROM, SEEN_WIDTH = 1.5, 0.4
UNDECLARED_DEAD = 0.2  # the most of its tubes that a detector with such a misfit may lack
MARGIN = 1.3  # on the model error, which varies between tubes, and is measured after a second site took what it could
MOST_CHANGE = 3.0  # the factor by which the fitted profile may move a tube's variance
ROUNDING = 1e-5  # of tᵀt, below which tᵀPt is lost in float32

type Templates = Float[Array, "templates top"]


class Precision(NamedTuple):
    """The inverse covariance P = diag(`weight`) - Σ h hᵀ, over the rows h of `absorbed`."""

    weight: PerTopTube
    absorbed: tuple[PerTopTube, ...] = ()

    def times(self, vector: PerTopTube) -> PerTopTube:
        return self.weight * vector - sum(row * (row * vector).sum() for row in self.absorbed)

    def with_nuisances(self, effects: Iterable[PerTopTube], residual: PerTopTube) -> tuple["Precision", Scalar]:
        """With more nuisance parameters, which have these effects at one standard deviation (Sherman and Morrison),
        and the logarithm of the Bayes factor in their favour."""
        precision, evidence = self, jnp.zeros(())
        for effect in effects:
            row = precision.times(effect)
            shrinkage = 1 + jnp.maximum((row * effect).sum(), 0)
            precision = Precision(self.weight, (*precision.absorbed, row := row / jnp.sqrt(shrinkage)))
            evidence += ((row * residual).sum() ** 2 - jnp.log(shrinkage)) / 2
        return precision, evidence


class SingleScatter(NamedTuple):
    """An event's `residual` to one site, under two hypotheses: that the light map is as good as is known, and that its
    profile is wrong all the same. `log_posterior` weighs them."""

    residual: PerTopTube
    known: Precision
    wrong: Precision
    log_posterior: Float[Array, " 2"]

    def amplitudes(self, templates: Templates, coherent: PerTopTube) -> tuple[Array, Array]:
        """Under each hypothesis, the generalised least-squares amplitude of each template t, tᵀPr / tᵀPt, and its
        variance. That includes a `coherent` error, which the tubes under a template share, such as a wire's shadow."""
        weight, both = self.known.weight, (self.known, self.wrong)
        vectors = jnp.stack([*(each.times(self.residual) for each in both), weight * coherent, *self.wrong.absorbed])
        *scores, shared, absorbed = jnp.split(jnp.matmul(vectors, templates.T, precision="highest"), [1, 2, 3])
        whole = jnp.matmul(weight[None], (templates**2).T, precision="highest") + 1e-20
        lost = jnp.stack([sum(row**2 for row in absorbed[: len(each.absorbed)]) for each in both])
        variance = 1 / (jnp.maximum(whole - lost, 0) + ROUNDING * whole)
        return jnp.concatenate(scores) * variance, variance + (shared / whole) ** 2


def single_scatter(
    detector: Detector, event: Event, counts: Counts, at: tuple[Scalar, Scalar], light: PerTopTube, *slopes: PerTopTube
) -> SingleScatter:
    """For a site `at` this place, with these slopes of its light's logarithm. The residuals are on the scale of that
    `light`, so that all events share the templates."""
    tubes, misfit = detector.tubes, event.misfit
    residual = light * jnp.where(counts.expected > 0, counts.seen / counts.expected - 1, 0)
    own = jnp.sqrt(jnp.maximum(tubes.model_error**2 - misfit.pattern**2, 0))
    unseen = jnp.where(own > 1e-3 * misfit.pattern, 0, _unseen_chance(counts) ** 0.5)  # unless the map was measured
    error, dead = (
        ModelError(*(MARGIN * part for part in model_error(detector, misfit, counts))),
        UNDECLARED_DEAD * unseen,
    )

    tube_x, tube_y = tubes.position[: tubes.n_top].T
    distance = jnp.log1p(((at[0] - tube_x) ** 2 + (at[1] - tube_y) ** 2) / detector.pitch**2)
    rings = [light * jnp.exp(-((distance - ring) ** 2) / 2) for ring in RINGS]
    profile = jnp.sqrt(own**2 + PROFILE**2 * (misfit.size**2 + (TYPICAL_MISFIT * unseen) ** 2))
    effects = [FREE * light, *(FREE * detector.radius * light * slope for slope in slopes)]
    effects += [profile * ring for ring in rings]
    if tubes.saturation_area is not None:
        effects.append(tubes.saturation_error * light * _saturated(detector, event))

    def precision_at(mean: PerTopTube) -> Precision:
        working = jnp.where(counts.seen > 0, 1, (1 - dead) / (1 - dead + dead * jnp.exp(jnp.minimum(mean, 30))))
        # A stray electron lights several tubes together, so for smooth templates the whole of it counts in each.
        variance = counts._replace(expected=mean).variance(error) + counts.stray_total / len(light)
        return Precision(working * (counts.expected / light) ** 2 / variance).with_nuisances(effects, residual)[0]

    # The variances are those of the light as the nuisance parameters fit it.
    first = precision_at(counts.expected)
    fitted = (residual - first.times(residual) / (first.weight + 1e-30)) / light
    known = precision_at(counts.expected * jnp.clip(1 + fitted, 1 / MOST_CHANGE, MOST_CHANGE))
    wrong, evidence = known.with_nuisances((TYPICAL_MISFIT * ring for ring in rings), residual)
    log_odds = evidence + math.log(1 / RIGHT_MODEL - 1)
    return SingleScatter(residual, known, wrong, jax.nn.log_sigmoid(jnp.stack([-log_odds, log_odds])))


def _unseen_chance(counts: Counts) -> Scalar:
    """That the misfit of a typical uncalibrated detector would escape screening, in a pattern as dim as this."""
    excess = TYPICAL_MISFIT**2 * counts.expected
    significance = jnp.sqrt(((excess / (1 + excess)) ** 2).sum() / 2)
    return ndtr((SEEN_FROM - significance) / SEEN_WIDTH)


def _saturated(detector: Detector, event: Event) -> PerTopTube:
    """The share of each tube's area that was put back for saturation."""
    (area, live), top = event.seen_on_top(detector), detector.tubes.n_top
    return jnp.where(live * area > 0, 1 - (event.area / detector.tubes.recorded_per_pe)[:top] / area, 0)

"""A fit of the top pattern that dead and hot tubes cannot mislead, nor a light map that is off.

Each tube is good, dead or an outlier. Expectation-maximisation alternates between the chance of each, and the position,
the total and the model error that the good tubes give. The error starts large, so tubes are given up only gradually.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.pattern.charge import top_response
from jaxtpc.reconstruction.pattern.fit import (
    ROUGH_TOLERANCE,
    HitPattern,
    fisher_scoring_step,
    light_and_slopes,
    search,
    step_towards,
)
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.pattern.goodness import residual_dof
from jaxtpc.reconstruction.screening.counts import Counts, ModelError

ROUNDS = 5
FIRST_ERROR, FASTEST_FALL = 0.3, 3.0
OUTLIER_DEVIANCE = 18.0  # at which a tube is as likely to be an outlier as to be good
DEAD_SHARE, DEAD_SHARE_WEIGHT = 0.01, 3.0  # the prior's mean, and how many tubes it is worth
TUBES_PER_HOT_ONE, MOST_HOT = 16, 3  # that the start allows for
TELLING_PHOTONS = 8.0  # a tube that expects more and sees none is dead in any case
LEAST_CEILING, MOST_AREA = 5.0, 1e12  # pe


class Expectation(NamedTuple):
    """Each top tube's mean area (pe) for an S2 at the `normal`'s centre, the slopes of its logarithm there, and its
    residual degrees of freedom."""

    normal: Gaussian2D
    mean: PerTopTube
    slope_x: PerTopTube
    slope_y: PerTopTube
    dof: PerTopTube

    @property
    def is_bright(self) -> Array:
        """Whether each tube expects more than the mean tube, so that it may saturate."""
        return self.mean > self.mean.mean()

    @jax.jit  # so that its four uses are traced once
    def refitted(self, detector: Detector, area: PerTopTube, used: PerTopTube, error: ModelError) -> "Expectation":
        """After one step of Fisher scoring on the tubes that are `used`, with this model error."""
        tubes, (x, y, *_) = detector.tubes, self.normal
        counts = Counts.of(detector, area, self.mean, jnp.ones_like(area))
        dispersion = 1 + tubes.afterpulse_dispersion[: len(area)] / tubes.dispersion
        weight = jnp.maximum(used, 1e-20) / (
            dispersion * (counts.overdispersion(error) + error.even**2 * counts.expected)
        )
        pattern = HitPattern(weight * area, weight, weight)
        local = fisher_scoring_step(detector, pattern, x, y, self.mean, self.slope_x, self.slope_y)
        normal = step_towards(detector, local.normal.within(detector.radius, (x, y)), x, y)
        mean = self.mean * jnp.exp(self.slope_x * (normal.x - x) + self.slope_y * (normal.y - y))
        mean *= pattern.area.sum() / (weight * mean).sum()
        return self._replace(normal=normal, mean=mean, dof=residual_dof(detector, pattern, local))


class RobustFit(NamedTuple):
    """`photons` are those in the top array, and `good` and `dead` are probabilities."""

    expected: Expectation
    photons: Scalar
    error: ModelError
    good: PerTopTube
    dead: PerTopTube
    dead_share: Scalar


def robust_fit(detector: Detector, event: Event) -> RobustFit:
    (area, live), tubes = event.seen_on_top(detector), detector.tubes
    area, tubes = jnp.clip(area, -MOST_AREA, MOST_AREA), tubes.selected(slice(len(area)))
    # With the few largest areas cut to the next one, an S2's cluster of tubes outweighs a hot tube.
    capped = jnp.clip(area, 0, jnp.maximum(largest(area, min(len(area) // TUBES_PER_HOT_ONE, MOST_HOT)), LEAST_CEILING))
    x, y, _ = search(detector, HitPattern.of(detector, capped, live), ROUGH_TOLERANCE)
    light, response = top_response(detector, event, capped.sum(), x, y)
    typical = jnp.clip(light, 0.1, TELLING_PHOTONS)
    detected = -jnp.log(tubes.zero_chance(typical)) / typical  # the share that thresholds let count

    def improve(_: Array, fit: RobustFit) -> RobustFit:
        share, slope_x, slope_y = light_and_slopes(detector, *fit.expected.normal[:2], live > 0)
        photons, error = fit.photons * share / share.sum(), fit.error
        before = Expectation(fit.expected.normal, response * photons, slope_x, slope_y, live)
        zero = jnp.exp(-jnp.log1p(error.even**2 * detected * photons) / error.even**2)  # a good tube's chance of none
        dead = jnp.where(area <= 0, live * fit.dead_share / (fit.dead_share + (1 - fit.dead_share) * zero), 0)
        counts = Counts.of(detector, area, before.mean, live)
        deviance = counts.deviance(error, counts.softening + counts.stray)
        good = (live - dead) * jax.nn.sigmoid((OUTLIER_DEVIANCE - deviance) / 2)

        after = before.refitted(detector, area, good, error)
        fitted = Counts.of(detector, area, after.mean, live).refitted(error, good, after.dof)
        size = jnp.maximum(fitted.even, jnp.maximum(error.even / FASTEST_FALL, tubes.model_error))
        telling = live * (1 - zero)  # a tube that expects no light cannot show that it is dead
        dead_share = ((dead * telling).sum() + DEAD_SHARE * DEAD_SHARE_WEIGHT) / (telling.sum() + DEAD_SHARE_WEIGHT)
        total = fit.photons * after.mean.sum() / before.mean.sum()
        return RobustFit(after, total, ModelError(size, size), good, dead, dead_share)

    one = jnp.ones_like(x)
    start, error = (
        Expectation(Gaussian2D(x, y, one, one, one), live, live, live, live),
        ModelError(*[FIRST_ERROR * one] * 2),
    )
    first = RobustFit(start, capped.sum() * light.sum() / (response * light).sum(), error, live, live, DEAD_SHARE * one)
    return jax.lax.fori_loop(0, ROUNDS, improve, first)


def largest(values: PerTopTube, skipped: int) -> Scalar:
    """The largest value once so many have been skipped, or 0."""
    found = values.max()
    for _ in range(skipped):
        found = jnp.where(values < found, values, 0).max()
    return found

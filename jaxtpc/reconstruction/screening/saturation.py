"""Whether the brightest tubes of an event have lost linearity, in whatever way.

If they have, the other tubes fit far better without them, and predict more light than they show.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube
from jaxtpc.reconstruction.pattern.fit import FEW_TUBES
from jaxtpc.reconstruction.screening.counts import Counts, ModelError
from jaxtpc.reconstruction.screening.evidence import MisfitPosterior
from jaxtpc.reconstruction.screening.robust import OUTLIER_DEVIANCE, Expectation

LINEAR_BELOW = 400.0  # pe, in any photomultiplier
LOG_PRIOR_ODDS = -5.0
BETTER = 3.0  # the factor by which the misfit must fall
LOW_SIGMAS = 1.5
STEPS = 2


def without_brightest(
    detector: Detector, area: PerTopTube, used: PerTopTube, start: Expectation
) -> tuple[Expectation, PerTopTube]:
    """The fit to those of the tubes that expect less than the mean, and which those are."""
    dim = jnp.where(start.is_bright, 0, used)
    error = ModelError(detector.tubes.model_error, 0 * detector.tubes.model_error)
    return jax.lax.fori_loop(0, STEPS, lambda _, fit: fit.refitted(detector, area, dim, error), start), dim


def saturated_tubes(
    detector: Detector, bright: Counts, outliers: Array, of_all: MisfitPosterior, of_dim: MisfitPosterior
) -> Array:
    """`bright` are the counts of the other tubes against that fit, and `outliers` those of them that the fit of all
    tubes gave up. A saturated tube's area is taken as uniform below its expectation."""
    variance = bright.variance(ModelError(jnp.hypot(detector.tubes.model_error, of_dim.size), 0 * of_dim.size))
    pull = (bright.seen - bright.expected) / jnp.sqrt(variance)
    low = pull < -LOW_SIGMAS
    as_low = jnp.log(2 * jnp.pi * bright.seen / bright.expected**2) / 2
    as_good = -(jnp.minimum(pull**2, OUTLIER_DEVIANCE) + jnp.log(variance / bright.expected)) / 2
    each = jnp.where(low, as_low, as_good) + jnp.where(outliers, OUTLIER_DEVIANCE / 2, 0)
    log_odds = LOG_PRIOR_ODDS + of_dim.evidence - of_all.evidence + jnp.where(bright.used > 0, each, 0).sum()
    possible = jnp.where(low, bright.seen, 0).max() * detector.tubes.dispersion > LINEAR_BELOW
    possible &= ((pull**2 > OUTLIER_DEVIANCE) & ~low).sum() < 2  # more would be the light of two S2s
    return low & possible & (log_odds > 0) & (of_all.size > BETTER * of_dim.size) & (len(low) > FEW_TUBES)

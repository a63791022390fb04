"""Whether something other than one S2 explains a top pattern far better: a second S2 beside it, or even light."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube
from jaxtpc.reconstruction.pattern.fit import HitPattern, coarse_nodes, first_maximum, multinomial_log_likelihood
from jaxtpc.reconstruction.pattern.goodness import stray_area
from jaxtpc.reconstruction.screening.counts import ModelError
from jaxtpc.reconstruction.screening.robust import Expectation, largest

SECOND_SITE, EVEN_LIGHT = 8.0, 3.0  # log-likelihood ratios that chance hardly reaches
MAP_GAIN = 0.04  # for each count: what a light map that is merely rough may leave to gain
DEAD_TUBE = 2.0  # the log prior odds against one more
SHARES = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.7], np.float32)  # of the second site
# For each, the electrons that it must hold to be more than stray ones, which the model allows for.
BEYOND_STRAYS = np.array([6, 6, 6, 2.7, 0, 0], np.float32)
LONE_HOT_TUBES = 2


def is_even(detector: Detector, area: PerTopTube, mean: PerTopTube, used: PerTopTube, dead: Array) -> Array:
    """As from an S1, or with the channels in a wrong order. `mean` is that of the best S2, which takes some tubes for
    `dead`."""
    counts, dark = used * jnp.maximum(area, 0) / detector.tubes.dispersion, dead.sum(dtype=area.dtype)
    gain = -xlogy(counts, mean * ((used.sum() + dark) / (used * mean).sum())).sum()
    return gain + DEAD_TUBE * dark > EVEN_LIGHT


def has_second_site(detector: Detector, area: PerTopTube, one: Expectation, used: PerTopTube, hot: Array) -> Array:
    """An S2 lights a cluster of tubes, so the few hottest count only as much as the next one."""
    ceiling = jnp.maximum(largest(jnp.where(hot, area, 0), LONE_HOT_TUBES), one.mean)
    used = jnp.where(hot, 1, used)
    area = used * jnp.clip(area, 0, jnp.where(hot, ceiling, jnp.inf))
    mean = used * one.refitted(detector, area, used, ModelError(*jnp.zeros(2))).mean
    share, even = mean / mean.sum() + 1e-12, 1 / used.sum()

    light = jax.vmap(detector.top_light)(*coarse_nodes(detector))
    unexplained = HitPattern(area * even / (even + share), used, used)
    second = used * light[first_maximum(multinomial_log_likelihood(detector, unexplained, light))]
    counts, excess = area / detector.tubes.dispersion, second / (second.sum() * share) - 1
    gains = (counts[None] * jnp.log(1 + SHARES[:, None] * excess[None])).sum(axis=1)
    beyond_strays = (SHARES * area.sum() > BEYOND_STRAYS * stray_area(detector))[first_maximum(gains)]
    return beyond_strays & (gains.max() > SECOND_SITE + MAP_GAIN * counts.sum())

"""The evidence for a second site, from the residuals of the fit of one.

For each template t of a second site's light, the score test gives z = tᵀPr / √(tᵀPt), for the residuals r. P is their
inverse covariance once the first site's position and charge are free. To second order the likelihood ratio is
exp(z²/2), and the statistic is the logarithm of its mean over a prior on the second site. Any prior gives a valid
test; this one favours close pairs, which are the hard ones to find.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar, sunflower
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.methods.two_site.nuisances import Templates, single_scatter
from jaxtpc.reconstruction.methods.two_site.pair import Pair
from jaxtpc.reconstruction.pattern.charge import light_at
from jaxtpc.reconstruction.pattern.fit import best_position, first_maximum, light_and_slopes
from jaxtpc.reconstruction.pattern.goodness import stray_area
from jaxtpc.reconstruction.screening.counts import Counts

NODES_PER_TUBE, LEAST_NODES = 4, 128
CLOSE = 0.25  # of the pitch: half the separation of the templates for a pair that is barely resolved
CLOSE_PRIOR = 0.6  # of such a pair
AXES, ANGLES = (np.pi * np.arange(count, dtype=np.float32) / count for count in (3, 12))
# A second difference is a + b cos 2θ + c sin 2θ in its direction θ, so three directions give all others.
FROM_AXES = (1 + 2 * np.cos(2 * (ANGLES[:, None] - AXES[None]))) / 3
STRAY_SD = 0.5  # electrons: the most that a count of 0 or 1 can scatter


class Score(NamedTuple):
    """The `statistic`; the logarithm of the top area and the radius (cm) of the one site, on which its distribution
    depends; and the likeliest pair, from which a fit may start."""

    statistic: Scalar
    log_area: Scalar
    radius: Scalar
    start: Pair


def score(detector: Detector, _: Scalar | None, event: Event) -> Score:
    area, live = event.seen_on_top(detector)
    x, y = best_position(detector, area, live)
    response = light_at(detector, event, x, y).response
    light, *slopes = light_and_slopes(detector, x, y, live > 0)
    scale = area.sum() / (response * light).sum()
    counts = Counts.of(detector, area, scale * response * light, live)
    single = single_scatter(detector, event, counts, (x, y), light, *slopes)

    nodes_x, nodes_y = (detector.radius * axis for axis in sunflower(max(NODES_PER_TUBE * len(area), LEAST_NODES)))
    templates = jax.vmap(detector.top_light)(nodes_x, nodes_y)
    error = jnp.hypot(detector.tubes.model_error, event.misfit.size)
    share, variance = single.amplitudes(templates, error * light)
    z = share / jnp.sqrt(variance + _stray_variance(detector, area.sum(), light))
    prior = 1 / ((nodes_x - x) ** 2 + (nodes_y - y) ** 2 + detector.pitch**2) ** 2
    log_prior = jnp.log((1 - CLOSE_PRIOR) * prior / prior.sum())

    close, close_variance = single.amplitudes(_close_pairs(detector, x, y, light), 0 * light)
    best = first_maximum(z[0])
    z = jnp.concatenate([z, close / jnp.sqrt(close_variance)], axis=1)
    log_prior = jnp.pad(log_prior, (0, len(ANGLES)), constant_values=np.log(CLOSE_PRIOR / len(ANGLES)))
    statistic = jax.nn.logsumexp(single.log_posterior[:, None] + log_prior[None] + z * abs(z) / 2)
    start = Pair(x, y, nodes_x[best], nodes_y[best], jnp.clip(share[0, best], 0.01, 0.5))
    return Score(statistic, jnp.log(area.sum()), jnp.hypot(x, y), start)


def _close_pairs(detector: Detector, x: Scalar, y: Scalar, light: PerTopTube) -> Templates:
    """How the light changes when the site is split evenly along each of the `ANGLES`."""
    along_x, along_y = (CLOSE * detector.pitch * np.concatenate([axis, -axis]) for axis in (np.cos(AXES), np.sin(AXES)))
    around = jax.vmap(detector.top_light)(x + along_x, y + along_y)
    differences = around[: len(AXES)] + around[len(AXES) :] - 2 * light[None]
    return jnp.matmul(FROM_AXES, differences, precision="highest")


def _stray_variance(detector: Detector, area: Scalar, light: PerTopTube) -> Scalar:
    """Of a second site's share, through stray electrons under the same tubes: each is a true site of one electron."""
    electrons = jnp.maximum(area / stray_area(detector), 1)
    footprint = light.sum() ** 2 / (len(light) * (light**2).sum())
    strays = detector.stray_electrons * electrons * footprint
    return jnp.where(detector.stray_electrons > 0, STRAY_SD**2 + strays, 0) / electrons**2

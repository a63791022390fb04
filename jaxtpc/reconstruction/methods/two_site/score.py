"""The evidence for a second site, from the residuals of the fit of one.

For each template t of a second site's light, the score test gives z = tᵀPr / √(tᵀPt), for the residuals r. P is their
inverse covariance once the first site's position and charge are free. To second order the likelihood ratio is
exp(z²/2), and the statistic is the logarithm of its mean over a prior that is even in the logarithm of the separation.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar, sunflower
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.methods.two_site.pair import Pair, model_error
from jaxtpc.reconstruction.pattern.charge import light_at
from jaxtpc.reconstruction.pattern.fit import best_position, first_maximum, light_and_slopes
from jaxtpc.reconstruction.pattern.goodness import stray_area
from jaxtpc.reconstruction.screening.counts import Counts
from jaxtpc.reconstruction.screening.evidence import CONTRAST

NODES_PER_TUBE, LEAST_NODES = 4, 128
CLOSE = 0.25  # of the pitch: half the separation of the templates for a pair that is barely resolved
CLOSE_PRIOR = 0.5  # of such a pair
AXES, ANGLES = (np.pi * np.arange(count, dtype=np.float32) / count for count in (3, 12))
# A second difference is a + b cos 2θ + c sin 2θ in its direction θ, so three directions give all others.
FROM_AXES = (1 + 2 * np.cos(2 * (ANGLES[:, None] - AXES[None]))) / 3
STRAY_SD = 0.5  # electrons: the most that a count of 0 or 1 can scatter
ROUNDING = 1e-5  # of tᵀt, below which tᵀPt is lost in float32


class Score(NamedTuple):
    """The `statistic`; the logarithm of the top area and the radius (cm) of the one site, on which its distribution
    depends; and the likeliest pair, from which a fit may start."""

    statistic: Scalar
    log_area: Scalar
    radius: Scalar
    start: Pair


class _Precision(NamedTuple):
    """P = diag(`weight`) - Σ h hᵀ, over the rows h of `absorbed`."""

    weight: PerTopTube
    absorbed: tuple[PerTopTube, ...] = ()

    def times(self, vector: PerTopTube) -> PerTopTube:
        return self.weight * vector - sum(row * (row * vector).sum() for row in self.absorbed)

    def freed(self, effect: PerTopTube, sd: Scalar | float) -> "_Precision":
        """With one more nuisance parameter, of this effect and prior width: the Sherman-Morrison formula."""
        row = self.times(sd * effect)
        row /= jnp.sqrt(1 + jnp.maximum((row * sd * effect).sum(), 0))
        return _Precision(self.weight, (*self.absorbed, row))

    def amplitudes(self, templates: Float[Array, "templates top"], residual: PerTopTube) -> tuple[Array, Array]:
        """The least-squares amplitude of each template, and its variance."""
        vectors = jnp.stack([self.times(residual), *self.absorbed])
        score, *absorbed = jnp.matmul(vectors, templates.T, precision="highest")
        whole = jnp.matmul(self.weight, (templates**2).T, precision="highest")
        variance = 1 / (jnp.maximum(whole - sum(each**2 for each in absorbed), 0) + ROUNDING * whole + 1e-20)
        return score * variance, variance


def score(detector: Detector, _: Scalar | None, event: Event) -> Score:
    area, live = event.seen_on_top(detector)
    x, y = best_position(detector, area, live)
    response = light_at(detector, event, x, y).response
    light, *slopes = light_and_slopes(detector, x, y, live > 0)
    scale = area.sum() / (response * light).sum()
    counts = Counts.of(detector, area, scale * response * light, live)
    # In units of the light, so that all events share the templates.
    unit = counts.expected / light
    precision = _precision(detector, event, counts, unit, light, slopes)
    residual = (counts.seen - counts.expected) / jnp.where(unit > 0, unit, 1)

    nodes_x, nodes_y = (detector.radius * axis for axis in sunflower(max(NODES_PER_TUBE * len(area), LEAST_NODES)))
    templates = jax.vmap(detector.top_light)(nodes_x, nodes_y)
    share, variance = precision.amplitudes(templates, residual)
    z = share / jnp.sqrt(variance + _stray_variance(detector, area.sum(), light))
    prior = 1 / ((nodes_x - x) ** 2 + (nodes_y - y) ** 2 + detector.pitch**2)
    log_prior = jnp.log((1 - CLOSE_PRIOR) * prior / prior.sum())

    close, close_variance = precision.amplitudes(_close_pairs(detector, x, y, light), residual)
    z = jnp.concatenate([z, close / jnp.sqrt(close_variance)])
    log_prior = jnp.pad(log_prior, (0, len(ANGLES)), constant_values=np.log(CLOSE_PRIOR / len(ANGLES)))
    best = first_maximum(z[: len(share)])
    start = Pair(x, y, nodes_x[best], nodes_y[best], jnp.clip(share[best], 0.01, 0.5))
    return Score(jax.nn.logsumexp(log_prior + z * abs(z) / 2), jnp.log(area.sum()), jnp.hypot(x, y), start)


def _precision(
    detector: Detector, event: Event, counts: Counts, unit: PerTopTube, light: PerTopTube, slopes: list[PerTopTube]
) -> _Precision:
    """A light map that is too narrow mimics a close pair. So where the map has an error, its contrast is free too."""
    error = model_error(detector, event.misfit, counts)
    precision = _Precision(unit**2 / counts.variance(error)).freed(light, 10.0)
    for slope in slopes:
        precision = precision.freed(light * slope, 10 * detector.radius)
    return precision.freed(light * jnp.log(light / light.max()), CONTRAST * jnp.hypot(*error))


def _close_pairs(detector: Detector, x: Scalar, y: Scalar, light: PerTopTube) -> Float[Array, "angles top"]:
    """How the light changes when the site is split evenly along each of the `ANGLES`."""
    along_x, along_y = (CLOSE * detector.pitch * np.concatenate([axis, -axis]) for axis in (np.cos(AXES), np.sin(AXES)))
    around = jax.vmap(detector.top_light)(x + along_x, y + along_y)
    differences = around[: len(AXES)] + around[len(AXES) :] - 2 * light[None]
    return sum(
        weights[:, None] * difference[None] for weights, difference in zip(FROM_AXES.T, differences, strict=True)
    )


def _stray_variance(detector: Detector, area: Scalar, light: PerTopTube) -> Scalar:
    """Of a second site's share, through stray electrons under the same tubes: each is a true site of one electron."""
    electrons = jnp.maximum(area / stray_area(detector), 1)
    footprint = light.sum() ** 2 / (len(light) * (light**2).sum())
    strays = detector.stray_electrons * electrons * footprint
    return jnp.where(detector.stray_electrons > 0, STRAY_SD**2 + strays, 0) / electrons**2

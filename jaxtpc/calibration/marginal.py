"""The marginal likelihood of an event whose position is unknown: its score and Fisher information in the detector.

By Fisher's identity, the score is the posterior mean of the score at a known position: ∇ log p(a) = E[∇ log p(a | x,
y)]. The parameters are the logarithm of each top tube's efficiency, then its threshold, then the coefficients of the
`CorrectedPattern`.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.calibration.correction import CorrectedPattern, terms
from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar, radius_of
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.methods.baselines import point_answer
from jaxtpc.reconstruction.pattern.charge import light_at
from jaxtpc.reconstruction.pattern.fit import STEP_TOLERANCE, HitPattern, local_fit, log_likelihood, search
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.pattern.goodness import p_value, residual_dof, stray_light
from jaxtpc.reconstruction.pattern.quadrature import GRID_SIGMAS, posterior_map

NODES = 12


class FittedEvent(NamedTuple):
    """One event under the present detector. Areas are in true pe, and 0 for a tube that is left out."""

    answer: dict[str, Array]
    p_value: Scalar
    pattern: HitPattern
    normal: Gaussian2D
    area: Float[Array, " tubes"]
    mean: Float[Array, " tubes"]  # for the event's total area
    top_mean: PerTopTube  # for the area of the top array
    variance: PerTopTube  # without the model error
    residual_dof: PerTopTube
    log_slope_squared: PerTopTube  # the square of the slope of each tube's logarithm, in position
    by_threshold: PerTopTube  # that slope in the tube's threshold


class ScoreAndFisher(NamedTuple):
    """Sums over events. `leverage`, traced with the parameters' covariance, is the square of the model error that
    would move the brightest events as far as that uncertainty does."""

    gradient: Float[Array, " parameters"]
    curvature: Float[Array, "parameters parameters"]
    leverage: Float[Array, "parameters parameters"]


def fit_event(detector: Detector, tabulated: Detector, event: Event) -> FittedEvent:
    """The detector's `tabulated` copy is quicker to search."""
    area, live = event.seen_on_top(detector)
    x, y, _ = search(tabulated, HitPattern.of(detector, area, live), STEP_TOLERANCE)
    light = light_at(detector, event, x, y)
    mean = light.photons * detector.shares(x, y)[: len(area)] * light.response
    # Weighting by the larger of the two keeps a tube's influence bounded while the map is still far off.
    tube_weight = HitPattern.of(detector, jnp.maximum(area, mean), live).tube_weight
    pattern = HitPattern(tube_weight * area, tube_weight * light.response, tube_weight)
    x, y, *_ = local_fit(detector, pattern, x, y).normal.within(detector.radius, (x, y))
    local = local_fit(detector, pattern, x, y)
    peak = local.normal.within(detector.radius, (x, y))
    moved = local.slope_x * (peak.x - x) + local.slope_y * (peak.y - y)
    top_mean = pattern.area.sum() * local.share / pattern.tube_weight * jnp.exp(jnp.clip(moved, -0.2, 0.2))
    stray_area_squared, strays = stray_light(detector, light.photons)
    whole, every = event.seen_by(detector)
    tubes, photons = detector.tubes_at(event.depth), light.photons * detector.shares(x, y)
    mean, by_threshold = jax.jvp(
        lambda cut: replace(tubes, threshold=cut).area_moments(photons)[0],
        (tubes.threshold,),
        (jnp.ones(len(tubes)),),
    )
    return FittedEvent(
        point_answer(detector, None, event, peak.x, peak.y),
        p_value(detector, pattern, local, light),
        pattern,
        local.normal,
        whole,
        every * mean,
        top_mean,
        light.dispersion * top_mean + stray_area_squared * strays / len(area),
        residual_dof(detector, pattern, local),
        local.slope_x**2 + local.slope_y**2,
        (by_threshold / jnp.maximum(mean, 1e-20))[: len(area)],
    )


def score_and_fisher(detector: Detector, fitted: FittedEvent, depth: Array, used: Array) -> ScoreAndFisher:
    """For a chunk of events, of which those that are `used` count."""

    points = jax.lax.map(lambda event: _posterior_points(detector, *event), (fitted, depth))

    def total(change: Array) -> Array:
        return (used * jax.vmap(_mean_log_likelihood, (None, None, 0, 0))(change, detector, fitted, points)).sum()

    own, shared, weight, *rows = jax.vmap(_design, (None, 0, 0))(detector, fitted, depth)
    weight, count = weight * used[:, None], own[0].size
    by_tube = jnp.einsum("et,ejt,ekt->jtk", weight, own, own, precision="highest")
    by_tube = (by_tube[..., None] * jnp.eye(detector.tubes.n_top)[None, :, None]).reshape(count, count)
    cross = jnp.einsum("ejt,etk->jtk", weight[:, None] * own, shared, precision="highest").reshape(count, -1)
    known_positions = jnp.block([[by_tube, cross], [cross.T, _gram(shared * jnp.sqrt(weight)[..., None])]])
    absorbed, wall, leverage = (_gram(each * used[:, None, None]) for each in rows)
    return ScoreAndFisher(jax.grad(total)(jnp.zeros(len(wall))), known_positions - absorbed + wall, leverage)


def _posterior_points(detector: Detector, fitted: FittedEvent, depth: Scalar) -> tuple[Array, Array]:
    """Four S2 positions with the posterior's mean and covariance, for a source that is uniform in the liquid."""
    (area, weight, _), x, y = fitted.pattern, fitted.answer["x_s2"], fitted.answer["y_s2"]
    at_peak = detector.top_light(x, y)

    def relative(x: Scalar, y: Scalar) -> Scalar:  # from the peak's, which keeps the digits of a bright event
        ratio = detector.top_light(x, y) / at_peak
        growth = (weight * at_peak * (ratio - 1)).sum() / (weight * at_peak).sum()
        return ((area * jnp.log(ratio)).sum() - area.sum() * jnp.log1p(growth)) / detector.tubes.dispersion

    box = fitted.normal.within_s2_radius(detector, depth, (x, y)).source_box(detector, depth, GRID_SIGMAS, count=8)
    grid = posterior_map(detector, depth, jax.vmap(relative), box, NODES)
    mesh_x, mesh_y = (axis.ravel() for axis in jnp.meshgrid(grid.x, grid.y, indexing="ij"))
    u, v = jax.vmap(detector.to_s2, (0, 0, None))(mesh_x, mesh_y, depth)
    u, v = Gaussian2D.of_points(u - x, v - y, grid.density.ravel() / grid.density.sum(), 1e-10).contour(2**0.5, 4)
    return x + u, y + v


def _mean_log_likelihood(change: Array, detector: Detector, fitted: FittedEvent, points: tuple[Array, Array]) -> Scalar:
    efficiency, threshold, coefficients = jnp.split(change, detector.tubes.n_top * np.array([1, 2]))
    assert isinstance(detector.pattern, CorrectedPattern)
    start, old = detector.pattern
    detector = replace(detector, pattern=CorrectedPattern(start, old + coefficients))
    factor = jnp.exp(efficiency + threshold * fitted.by_threshold)
    pattern = fitted.pattern._replace(weight=fitted.pattern.weight * factor)
    own = (pattern.area * jnp.log(factor)).sum() / detector.tubes.dispersion
    return own + log_likelihood(detector, pattern, *points).mean()


def _design(detector: Detector, fitted: FittedEvent, depth: Scalar) -> tuple[Array, ...]:
    """The factors of one event's Fisher information, with its total and position as nuisance parameters.

    They are the derivatives of each tube's log mean in its own and in the shared parameters; each tube's weight; and
    three sets of rows, whose Gram matrices are the information lost to the nuisance parameters (a Schur complement),
    the information regained from the wall's constraint, and the `leverage`.
    """
    pattern, x, y = fitted.pattern, fitted.answer["x_s2"], fitted.answer["y_s2"]
    own = jnp.stack([jnp.ones_like(fitted.by_threshold), fitted.by_threshold])
    local, shared = local_fit(detector, pattern, x, y), jnp.stack(terms(detector, x, y), axis=1)
    weight, peak = local.share * pattern.area.sum() / detector.tubes.dispersion, local.normal

    def per_parameter(rows: Array, own: Array = own) -> Array:
        return jnp.hstack([*(rows[None] * own[:, None]), jnp.matmul(rows, shared, precision="highest")])

    slope = jnp.stack([local.slope_x, local.slope_y])
    # The same fit in the limit of infinite light, when every live tube counts alike.
    live = (pattern.weight > 0).astype(weight.dtype)
    even = live[None] * (slope - (live[None] * slope).sum(axis=1, keepdims=True) / live.sum())
    r = radius_of(peak.x, peak.y)
    sd = jnp.sqrt(peak.variance_along(peak.x / r, peak.y / r) + 1e-12)
    at_wall = jax.nn.sigmoid(2 + (r - detector.furthest_s2(x, y, depth)) / sd)  # or soon may be
    outward = sum(a * b for a, b in zip(peak.times(peak.x / r, peak.y / r), slope, strict=True)) * weight
    absorbed = _orthonormal([weight**0.5, *(slope * weight[None] ** 0.5)]) * weight[None] ** 0.5
    wall = per_parameter((outward * at_wall**0.5 / sd)[None])
    leverage = per_parameter(_orthonormal(list(even)) / 2**0.5, own.at[1].set(0))  # no threshold matters then
    return own, shared, weight, per_parameter(absorbed), wall, leverage


def _orthonormal(vectors: list[Any]) -> Array:
    done: list[Array] = []
    for vector in vectors:
        vector = vector - sum(other * (other * vector).sum() for other in done)
        done.append(vector / jnp.sqrt((vector**2).sum() + 1e-20))
    return jnp.stack(done)


def _gram(rows: Array) -> Array:
    rows = rows.reshape(-1, rows.shape[-1])
    return jnp.matmul(rows.T, rows, precision="highest")

"""Calibration's correction to a light map: a smooth factor that is invariant under rotation about the axis.

With a parameter for every cell, a stretch of the map over the disc would be nearly unidentifiable from events
without positions. So the factor is tied to the tubes: its logarithm is a Chebyshev series in the distance to the
tube and the nearness of the wall.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.grid import Grid
from jaxtpc.detector.physics.optics import PerTopTube, Scalar, radius_of
from jaxtpc.parallel.programs import run

RADIAL, WALL, RIM = range(3)
# Each term's kind, its order in the distance, and its order in the nearness of the wall.
TERMS = np.array(
    [(RADIAL, order, 0) for order in range(1, 10)]
    + [(WALL, order, near) for near in range(1, 5) for order in range(7)]
    + [(RIM, order, 0) for order in range(1, 4)]
)
WALL_BEYOND = 1.03  # the mirror lies a little outside the liquid and the tubes
NODES_PER_TUBE, FEWEST_NODES = 14, 128  # along a diameter of the table


class CorrectedPattern(NamedTuple):
    """The pattern of `start`, times exp(Σ `coefficients` x terms)."""

    start: Detector
    coefficients: Float[Array, " terms"]

    def __call__(self, tubes: Float[Array, "top 2"], x: Scalar, y: Scalar) -> PerTopTube:
        series = sum(c * term for c, term in zip(self.coefficients, terms(self.start, x, y), strict=True))
        return self.start.light_collection(x, y) * jnp.exp(series)


def terms(detector: Detector, x: Scalar, y: Scalar) -> list[PerTopTube]:
    """The value of each of `TERMS`, for an S2 here. Right under a tube they vanish: there its gain alone decides."""
    under = _series(detector, *detector.tubes.position[: detector.tubes.n_top].T)
    return [term - own for term, own in zip(_series(detector, x, y), under, strict=True)]


def _series(detector: Detector, x: Array, y: Array) -> list[PerTopTube]:
    tube_x, tube_y = detector.tubes.position[: detector.tubes.n_top].T
    tube_r, pitch = radius_of(tube_x, tube_y), 2 * detector.radius / len(tube_x) ** 0.5
    wall = WALL_BEYOND * jnp.maximum(detector.radius, tube_r.max())
    distance = jnp.log(1 + ((x - tube_x) ** 2 + (y - tube_y) ** 2) / pitch**2) / jnp.log1p((2 * wall / pitch) ** 2)
    # How much longer, in its square, the way to the tube's image in the wall is than the way to the tube.
    detour = 4 * (wall - tube_r) * jnp.maximum(wall - (x * tube_x + y * tube_y) / tube_r, 0)
    by_distance = _chebyshev(2 * jnp.minimum(distance, 1) - 1, TERMS[:, 1].max())
    by_wall = _chebyshev(2 / (1 + detour / jnp.minimum(3 * pitch, wall) ** 2) - 1, TERMS[:, 2].max())
    rim = 1 / (1 + (2 * (wall - tube_r) / pitch) ** 4)
    return [by_distance[order] * (rim if kind == RIM else by_wall[near]) for kind, order, near in TERMS]


def tabulated(detector: Detector) -> Detector:
    """With its corrected pattern as a table, on the nodes of the one that it corrects if those are finer."""
    assert isinstance(detector.pattern, CorrectedPattern)
    start, radius = detector.pattern.start.pattern, float(detector.radius)
    count = max(round(NODES_PER_TUBE * detector.tubes.n_top**0.5), FEWEST_NODES)
    low, high, shape = np.full(2, -radius, "f"), np.full(2, radius, "f"), (count, count)
    if isinstance(start, Grid) and min(start.values.shape[:2]) >= FEWEST_NODES:
        low, high, shape = np.asarray(start.low), np.asarray(start.high), start.values.shape[:2]  # type: ignore[assignment]
    values = run(_table, detector, *(np.linspace(*axis, dtype="f") for axis in zip(low, high, shape, strict=True)))
    return replace(detector, pattern=Grid(values, jnp.asarray(low), jnp.asarray(high)))


def _table(detector: Detector, x: Array, y: Array) -> Array:
    return jax.lax.map(lambda x: jax.vmap(detector.light_collection, (None, 0))(x, y), x)


def _chebyshev(x: Array, order: int) -> list[Array]:
    values = [jnp.ones_like(x), x]
    while len(values) <= order:
        values.append(2 * x * values[-1] - values[-2])
    return values

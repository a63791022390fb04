"""A table of mean top patterns, at the nodes of a square grid over the disc."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.parallel.programs import run_interpreted

NODES_PER_TUBE, FEWEST_NODES = 5.5, 48  # along a diameter

type Table = Float[Array, "3 nodes top"]
"""At each node: the tubes' shares of the light, and the slopes of their logarithms in x and y."""


def table_of(detector: Detector) -> Table:
    return jax.device_put(run_interpreted(_table, detector))


def _table(detector: Detector) -> Table:
    count = max(round(NODES_PER_TUBE * detector.tubes.n_top**0.5), FEWEST_NODES)
    x, y, spacing = node_at(detector, count, np.arange(count**2))

    def log_share(x: Array, y: Array) -> Array:
        light = jax.vmap(detector.top_light)(x, y)
        return jnp.log(light / light.sum(axis=1, keepdims=True))

    half = spacing / 2
    inside = jnp.minimum((detector.radius - half) / radius_of(x, y), 1)  # beyond the wall, the slopes are the wall's
    u, v = inside * x, inside * y
    steps = half * np.array([[0, 1, -1, 0, 0], [0, 0, 0, 1, -1]], np.float32)[..., None]
    middle, right, left, above, below = jax.vmap(log_share)(u[None] + steps[0], v[None] + steps[1])
    slope_x, slope_y = (right - left) / spacing, (above - below) / spacing
    share = jnp.exp(middle + slope_x * (x - u)[:, None] + slope_y * (y - v)[:, None])
    return jnp.stack([share / share.sum(axis=1, keepdims=True), slope_x, slope_y])


def nearest_node(detector: Detector, side: int, x: Scalar, y: Scalar) -> Array:
    i, j = (jnp.clip((along / detector.radius + 1) * (side - 1) / 2 + 0.5, 0, side - 1).astype(int) for along in (x, y))
    return i * side + j


def side_of(table: Table) -> int:
    return round(table.shape[1] ** 0.5)


def spacing_of(detector: Detector, count: int) -> Scalar:
    return 2 * detector.radius / (count - 1)


def node_at(detector: Detector, count: int, index: Array | np.ndarray) -> tuple[Array, Array, Scalar]:
    spacing = spacing_of(detector, count)
    x, y = (spacing * place.astype(np.float32) - detector.radius for place in (index // count, index % count))
    return x, y, spacing

"""The posterior of a dim event, whose likelihood may have any shape and extend across the disc."""

from functools import partial

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.reconstruction.pattern.fit import HitPattern, is_plain, log_likelihood
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.pattern.quadrature import (
    PosteriorMap,
    mesh,
    nearby_s2,
    nodes_between,
    posterior_map,
    source_box,
)

NODES, LEAST_SCAN_NODES = 20, 32
NORMAL_BELOW = 0.5  # √(var x + var y), in steps of the scan, under which the likelihood is taken as normal
RESOLVED = 2.5  # the most standard deviations between nodes
NEGLIGIBLE = 11.0  # fall in the log-likelihood beyond which the posterior is dropped


def is_broad(detector: Detector, normal: Gaussian2D) -> Array:
    """Whether the likelihood is too wide to be taken as this normal."""
    return normal.xx + normal.yy > (NORMAL_BELOW * _scan_step(detector)) ** 2


def whole_disc_map(
    detector: Detector, pattern: HitPattern, depth: Scalar, widening: Scalar, normal: Gaussian2D
) -> PosteriorMap:
    """Scan the log-likelihood over the disc, then integrate over where it is not negligible. The scan's S2 positions
    are the same for all events, which makes it a matrix product.

    The log-likelihood varies on the scale of the light map however narrow the posterior is, so it can be
    interpolated between the nodes of the scan. It is divided by the `widening`. A ridge or a pair of peaks too thin
    for a grid, to judge by the peak's `normal`, is widened until the grid resolves it, so its intervals err on the wide
    side.
    """

    def inverse_temperature(spacing: Scalar) -> Scalar:
        return jnp.minimum(normal.least_variance * (RESOLVED / spacing) ** 2, 1) / widening

    count, step = _scan_nodes(detector), _scan_step(detector)
    axis = nodes_between(-detector.radius, detector.radius, count)
    places = mesh(axis, axis)
    scan = log_likelihood(detector, pattern, *places, is_plain(detector, pattern))

    r, reach = radius_of(*places), jnp.maximum(detector.furthest_s2(normal.x, normal.y, depth), step)
    scan = scan - jnp.where(r <= reach, scan, -jnp.inf).max()
    candidates = jnp.where(r < reach + step, scan, -jnp.inf).reshape(count, count)
    least = -NEGLIGIBLE / inverse_temperature(step)
    outline = jnp.meshgrid(*(_span(axis, candidates.max(axis=other) > least) for other in (1, 0)))
    box = source_box(detector, depth, *(points.ravel() for points in outline))
    factor = inverse_temperature(jnp.maximum(box[1] - box[0], box[3] - box[2]) / (NODES - 1))

    def interpolated(x_s2: Array, y_s2: Array) -> Array:
        return factor * _cubic(scan, count, (x_s2 - axis[0]) * (1 / step), (y_s2 - axis[0]) * (1 / step))

    return posterior_map(detector, partial(nearby_s2, detector, depth), interpolated, box, NODES)


def _scan_nodes(detector: Detector) -> int:
    """How many span the diameter: two or three to each tube."""
    return max(round(2.8 * detector.tubes.n_top**0.5), LEAST_SCAN_NODES)


def _scan_step(detector: Detector) -> Scalar:
    return 2 * detector.radius / (_scan_nodes(detector) - 1)


def _span(nodes: Array, kept: Array) -> Array:
    """One node before the first that is kept, one after the last, and between them the middle and the point nearest to
    the axis. The distortion takes the edges of such a rectangle furthest at one of these."""
    step = nodes[1] - nodes[0]
    low, high = jnp.where(kept, nodes, jnp.inf).min() - step, jnp.where(kept, nodes, -jnp.inf).max() + step
    return jnp.stack([low, high, (low + high) / 2, jnp.clip(0, low, high)])


def _cubic(flat: Float[Array, " places"], side: int, i: Array, j: Array) -> Array:
    """Catmull-Rom interpolation, which is exact for a normal's logarithm, at fractional indices of a square array. In
    its outermost cells, it is the parabola through three nodes."""

    def cell_and_weights(index: Array) -> tuple[Array, list[Array]]:
        cell = jnp.clip(index.astype(jnp.int32) - 1, 0, side - 4)
        t = index - cell.astype(index.dtype) - 1
        first = t * (t - 1) / 2
        last = first * jnp.clip(t, 0, 1)
        return cell, [first - last, 1 - t * t + 3 * last, first + t - 3 * last, last]

    (row, row_weights), (column, column_weights) = cell_and_weights(i), cell_and_weights(j)
    first = row * side + column
    value = jnp.zeros_like(i)
    for a, row_weight in enumerate(row_weights):
        nodes = (flat.at[first + a * side + b].get(mode="clip", wrap_negative_indices=False) for b in range(4))
        value += row_weight * sum(weight * node for weight, node in zip(column_weights, nodes, strict=True))
    return value

"""The posterior of a dim event, whose likelihood may have any shape and extend across the disc."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.reconstruction.pattern.fit import HitPattern, log_likelihood
from jaxtpc.reconstruction.pattern.quadrature import PosteriorMap, exact_s2, nodes_between, posterior_map

NODES = 32
RESOLVED = 2.5  # the most standard deviations between nodes
NEGLIGIBLE = 11.0  # fall in the log-likelihood beyond which the posterior is dropped


def scan_nodes(detector: Detector) -> int:
    """How many nodes span the diameter: three or more to each tube."""
    return max(round(3.3 * detector.tubes.n_top**0.5), NODES)


def whole_disc_map(detector: Detector, pattern: HitPattern, depth: Scalar, least_variance: Scalar) -> PosteriorMap:
    """Scan the log-likelihood over the disc, then integrate over where it is not negligible.

    The log-likelihood varies on the scale of the light map however narrow the posterior is, so it can be
    interpolated between the nodes of the scan. A ridge or a pair of peaks too thin for the grid (`least_variance`
    is the peak's, in cm²) is widened until the grid resolves it, so its intervals err on the wide side.
    """
    count = scan_nodes(detector)
    axis = nodes_between(-detector.radius, detector.radius, count)
    step = axis[1] - axis[0]
    mesh = tuple(grid.ravel() for grid in jnp.meshgrid(axis, axis, indexing="ij"))
    scan = log_likelihood(detector, pattern, *mesh).reshape(count, count)
    padded = jnp.pad(scan - scan.max(), 1, mode="reflect", reflect_type="odd")

    def on_grid(box: tuple[Array, ...]) -> PosteriorMap:
        spacing = jnp.maximum(box[1] - box[0], box[3] - box[2]) / (NODES - 1)
        inverse_temperature = jnp.minimum(least_variance * (RESOLVED / spacing) ** 2, 1)

        def interpolated(x_s2: Array, y_s2: Array) -> Array:
            return inverse_temperature * _cubic(padded, (x_s2 - axis[0]) / step, (y_s2 - axis[0]) / step)

        return posterior_map(detector, partial(exact_s2, detector, depth), interpolated, box, NODES)

    coarse = on_grid((-detector.radius, detector.radius) * 2)
    kept = coarse.density > np.exp(-NEGLIGIBLE) * coarse.density.max()
    return on_grid((*_span(coarse.x, kept.any(axis=1)), *_span(coarse.y, kept.any(axis=0))))


def _span(nodes: Array, kept: Array) -> tuple[Array, Array]:
    """From one node before the first that is kept to one after the last."""
    step = nodes[1] - nodes[0]
    return jnp.where(kept, nodes, jnp.inf).min() - step, jnp.where(kept, nodes, -jnp.inf).max() + step


def _cubic(padded: Float[Array, "side side"], i: Array, j: Array) -> Array:
    """Catmull-Rom interpolation, which is exact for a normal's logarithm, at fractional indices."""
    side = len(padded)

    def cell_and_weights(index: Array) -> tuple[Array, list[Array]]:
        cell = jnp.clip(index.astype(jnp.int32), 0, side - 4)
        t = index - cell.astype(index.dtype)
        s = 1 - t
        return cell, [-t * s * s / 2, s * (1 + t - 1.5 * t * t), t * (1 + s - 1.5 * s * s), -s * t * t / 2]

    (row, row_weights), (column, column_weights) = cell_and_weights(i), cell_and_weights(j)
    flat, first = padded.ravel(), row * side + column
    value = jnp.zeros_like(i)
    for a, row_weight in enumerate(row_weights):
        nodes = (flat.at[first + a * side + b].get(mode="clip", wrap_negative_indices=False) for b in range(4))
        value += row_weight * sum(weight * node for weight, node in zip(column_weights, nodes, strict=True))
    return value

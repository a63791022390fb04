"""A position's posterior on a grid placed for that event, and the intervals of densities on grids."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.grid import Grid
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.roots import bracketed_root

MASS, Z_95 = 0.95, 1.959964
GRID_SIGMAS = 4.0  # standard deviations that a grid spans on either side
MOST_FALL = 40.0  # of a log-density: denormal numbers would slow every sum
BISECTIONS, SECANTS = 7, 2
CHEBYSHEV_NODES = np.polynomial.chebyshev.chebpts2(7).astype(np.float32)
TO_COEFFICIENTS = np.linalg.inv(np.vander(CHEBYSHEV_NODES))

type Nodes = Float[Array, " nodes"]


class PosteriorMap(NamedTuple):
    """An event's posterior density (any scale) over the interaction's position, on the axes `x` and `y`."""

    x: Any
    y: Any
    density: Any

    def marginals(self) -> Float[Array, "2 nodes"]:
        """Of x and of y. As a matrix product, since XLA is slow to sum along a short axis."""
        count = len(self.x)
        members = np.hstack([np.eye(count, dtype=np.float32)[index.ravel()] for index in np.indices((count, count))])
        return jnp.matmul(self.density.ravel(), members, precision="highest").reshape(2, count)


def nodes_between(low: Scalar, high: Scalar, count: int) -> Nodes:
    return low + (high - low) * np.linspace(0, 1, count, dtype=np.float32)


def mesh(x: Nodes, y: Nodes) -> tuple[Float[Array, " cells"], Float[Array, " cells"]]:
    """The flattened `meshgrid` of evenly spaced nodes, in a form that XLA vectorises."""
    u, v = np.indices((len(x), len(y)), np.float32).reshape(2, -1)
    return x[0] + (x[-1] - x[0]) * (u / u[-1]), y[0] + (y[-1] - y[0]) * (v / v[-1])


def cell_sum(terms: Float[Array, " cells"]) -> Scalar:
    """Kept apart from the making of its terms: fused with that, it takes up to ten times as long."""
    return jax.lax.optimization_barrier(terms).sum()


def posterior_map(
    detector: Detector,
    to_s2: Callable[[Array, Array], tuple[Array, Array]],
    log_likelihood: Callable[[Array, Array], Array],
    box: tuple[Array, ...],
    count: int,
) -> PosteriorMap:
    """The posterior on `count` x `count` nodes over `box`, for a uniform prior and a likelihood of the S2."""
    x, y = nodes_between(box[0], box[1], count), nodes_between(box[2], box[3], count)
    mesh_x, mesh_y = mesh(x, y)
    r = radius_of(mesh_x, mesh_y)
    # A cell that the wall cuts counts by its share inside, so that the result moves smoothly with the grid.
    inside = jnp.clip(0.5 + (detector.radius - r) / radial_width(x, y), 0, 1)
    log_density = log_likelihood(*to_s2(mesh_x, mesh_y))
    inside, log_density = jax.lax.optimization_barrier((inside, jnp.where(inside > 0, log_density, -jnp.inf)))
    fall = jax.lax.optimization_barrier(log_density.max()) - log_density
    density = inside * jnp.exp(-jnp.minimum(fall, MOST_FALL))
    return PosteriorMap(x, y, density.reshape(count, count))


def radial_width(x: Nodes, y: Nodes) -> Float[Array, " cells"]:
    """For each cell of a grid, the width of an even spread in r that has the cell's own variance in r."""
    along_x, along_y = (along**2 + 1e-12 for along in mesh(x, y))
    return jnp.sqrt((along_x * (x[1] - x[0]) ** 2 + along_y * (y[1] - y[0]) ** 2) / (along_x + along_y))


def source_box(detector: Detector, depth: Scalar, x_s2: Array, y_s2: Array) -> tuple[Array, ...]:
    """Least and greatest x, then y, of the interactions that have their S2s at these points."""
    x, y = jax.vmap(detector.from_s2, (0, 0, None))(x_s2, y_s2, depth)
    return x.min(), x.max(), y.min(), y.max()


def exact_s2(detector: Detector, depth: Scalar, x: Array, y: Array) -> tuple[Array, Array]:
    return jax.vmap(detector.to_s2, (0, 0, None))(x, y, depth)


def nearby_s2(detector: Detector, depth: Scalar, x: Array, y: Array) -> tuple[Array, Array]:
    """`exact_s2` for the points of one posterior. A table over (r, z) is slow to read, so it is read at a few
    Chebyshev nodes of the radius, and a polynomial goes through those."""
    if not (isinstance(detector.distortion, Grid) and len(detector.distortion.low) == 2):
        return exact_s2(detector, depth, x, y)
    r = radius_of(x, y)
    high = jnp.minimum(r.max(), detector.radius)
    middle, half = (high + r.min()) / 2, (high - r.min()) / 2 + 1e-6
    knots = middle + half * CHEBYSHEV_NODES
    shifts = exact_s2(detector, depth, knots, 0 * knots)[0] - knots
    shift, t = jnp.zeros_like(r), jnp.minimum((r - middle) / half, 1)
    for coefficient in (TO_COEFFICIENTS * shifts[None]).sum(axis=1):
        shift = shift * t + coefficient
    scale = jnp.maximum(1 + shift / r, 0)
    return scale * x, scale * y


def summarise(nodes: Nodes, density: Nodes) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    """Mean, standard deviation, and the ends of the 95% highest-density set, for evenly spaced nodes.

    >>> nodes = jnp.linspace(-5, 5, 101)
    >>> [round(float(value), 2) + 0 for value in summarise(nodes, jnp.exp(-(nodes**2) / 2))]
    [0.0, 1.0, -1.96, 1.96]
    """
    offset = np.arange(len(nodes), dtype=np.float32)
    step = (nodes[-1] - nodes[0]) / (len(nodes) - 1)
    total = density.sum()
    centre = (offset * density).sum() / total
    sd = jnp.sqrt(((offset - centre) ** 2 * density).sum() / total)

    # The density is taken as linear between nodes, after undoing the blur that this adds.
    edged = jnp.concatenate([density[:1], density, density[-1:]])
    density = jnp.maximum(density - (edged[2:] - 2 * density + edged[:-2]) / 12, 0)
    left, right = density[:-1], density[1:]
    upper, lower = jnp.maximum(left, right), jnp.minimum(left, right)
    inverse_slope = 1 / (upper - lower + 1e-6 * total)
    wanted = MASS * (left + right).sum()

    def share(level: Scalar) -> Array:
        """How much of each segment lies above the level."""
        return jnp.clip((upper - level) * inverse_slope, 0, 1)

    def missing_mass(level: Scalar) -> Scalar:
        return wanted - (share(level) * (upper + jnp.maximum(lower, level))).sum()

    level = bracketed_root(missing_mass, jnp.zeros_like(total), density.max(), BISECTIONS, SECANTS)
    above, start = share(level), offset[:-1]
    low = jnp.where(above > 0, jnp.where(left < right, start + 1 - above, start), len(nodes)).min()
    high = jnp.where(above > 0, jnp.where(left > right, start + above, start + 1), 0).max()
    return nodes[0] + step * centre, step * sd, nodes[0] + step * low, nodes[0] + step * high

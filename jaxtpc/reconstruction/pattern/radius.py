"""The posterior of the interaction's radius, and its share within the fiducial radius."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.pattern.quadrature import (
    GRID_SIGMAS,
    Nodes,
    PosteriorMap,
    cell_sum,
    mesh,
    nodes_between,
    radial_width,
)


class RadialMarginal(NamedTuple):
    """The density of r on evenly spaced nodes, its mean and standard deviation, and its share within the radius."""

    nodes: Nodes
    density: Nodes
    mean: Scalar
    sd: Scalar
    p_fiducial: Scalar


def radial_marginal(grid: PosteriorMap, wall: Scalar, fiducial_radius: Scalar) -> RadialMarginal:
    """Each cell's mass is spread evenly over the radii that it spans inside the wall."""
    x, y = mesh(grid.x, grid.y)
    r, mass, half = radius_of(x, y), grid.density.ravel(), radial_width(grid.x, grid.y) / 2
    inner, outer = jnp.maximum(r - half, 0), jnp.minimum(r + half, wall)
    mass, span, middle = mass * (1 / mass.sum()), jnp.maximum(outer - inner, 0), (inner + outer) / 2
    per_cm = mass / jnp.maximum(span, 1e-4 * half)

    def share_within(radius: Scalar) -> Scalar:
        return cell_sum(per_cm * jnp.minimum(jnp.maximum(radius - inner, 0), span))

    mean = cell_sum(mass * middle)
    sd = jnp.sqrt(cell_sum(mass * (middle - mean) ** 2))
    first, last = jnp.maximum(mean - GRID_SIGMAS * sd, 0), jnp.minimum(mean + GRID_SIGMAS * sd, wall)
    nodes = nodes_between(first, last, len(grid.x))
    edges = jnp.concatenate([nodes[:1], (nodes[1:] + nodes[:-1]) / 2, nodes[-1:]])
    shares = jax.lax.map(share_within, jnp.concatenate([edges, jnp.stack([fiducial_radius, wall])]))
    return RadialMarginal(nodes, jnp.diff(shares[:-2]) / jnp.diff(edges), mean, sd, shares[-2] / shares[-1])


def radial_moments(normal: Gaussian2D) -> tuple[Scalar, Scalar]:
    """The mean and variance of r under a normal, taking r² as gamma distributed. On the axis they are Rayleigh's.

    >>> [round(float(each), 1) for each in radial_moments(Gaussian2D(0.0, 0.0, 4.0, 0.0, 4.0))]
    [2.5, 1.7]
    """
    x, y, xx, xy, yy = normal
    square = x**2 + y**2 + xx + yy
    relative = (4 * normal.variance_along(x, y) + 2 * (xx**2 + 2 * xy**2 + yy**2)) / square**2
    shortfall = relative / 8 - relative**2 / 128 - 5 * relative**3 / 1024
    return jnp.sqrt(square) * (1 - shortfall), square * shortfall * (2 - shortfall)

"""What the default does to the last population: regression adjustment and smoothing, in each mode."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.inference.abc.kernels import KernelDensity, Points
from jaxtpc.inference.abc.modes import modes_of
from jaxtpc.inference.abc.particles import Population, adjusted, effective_sample_size
from jaxtpc.inference.linear import product
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.sampling import systematic_resampling

SAMPLES_PER_PARTICLE = 2.5


def refined(key: Array, particles: Population, observed: Array, prior: Prior) -> tuple[Points, Array]:
    """Distinct samples of equal weight, and the share of them whose particles do not surround the observation.

    The smoothing is a bootstrap with antithetic perturbations, shrunk to keep each mode's mean and covariance.
    """
    mode_key, row_key, centre_key, step_key = jax.random.split(key, 4)
    modes, pairs = (
        modes_of(mode_key, particles.unconstrained, particles.weights),
        len(particles.weights) * SAMPLES_PER_PARTICLE / 2,
    )
    rows = systematic_resampling(row_key, particles.weights, int(pairs))
    normal = jax.random.normal(step_key, (len(rows), particles.unconstrained.shape[1]))
    normal, rows = jnp.concatenate([normal, -normal]), jnp.tile(rows, 2)

    def refine(mode: Array, carry: tuple[Points, Array]) -> tuple[Points, Array]:
        weights = jnp.where(modes == mode, particles.weights, 0)
        share, inside = weights.sum(), (modes == mode)[rows, None]
        (points, _, weights), extrapolates = adjusted(particles._replace(weights=weights / share), observed, prior)
        density = KernelDensity.wide(centre_key, points, weights)
        widths = jnp.where(inside, _gaps(density, points, weights)[rows, None], 0)
        centre, mean_square = product(weights, points)[None], (widths**2).sum() / inside.sum(dtype=float)
        spread = (points[rows] - centre + widths * product(normal, density.factor.T)) / jnp.sqrt(1 + mean_square)
        smoothed = jnp.where(prior.is_unconstrained_integer[None], points[rows], centre + spread)
        return jnp.where(inside, prior.moved(points[rows], smoothed)[0], carry[0]), carry[1] + jnp.where(
            extrapolates, share, 0
        )

    return jax.lax.fori_loop(0, modes.max() + 1, refine, (particles.unconstrained[rows], jnp.zeros(())))


def _gaps(density: KernelDensity, points: Points, weights: Array) -> Array:
    """Each point's distance to its neighbour, in standard deviations, from that to the fewer centres."""
    sparseness = jnp.minimum(len(density.centres) / effective_sample_size(weights), 1)
    return jnp.minimum(density.spacing(points) * sparseness ** (1 / points.shape[1]), 1)

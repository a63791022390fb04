"""A population of weighted particles: its pooling with another, and its adjustment by regression."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.inference.linear import product, slopes
from jaxtpc.inference.priors import Prior

PARTICLES_PER_SUMMARY = 10  # with fewer, a regression adds more noise than it removes


class Particles(NamedTuple):
    """Parameters in the prior's free coordinates, the summaries that they gave, and weights that sum to one."""

    free: Float[Array, "count dim"]
    summary: Float[Array, "count summaries"]
    weights: Float[Array, " count"]


def effective_size(weights: Array) -> Array:
    """(Σ w)² / Σ w².

    >>> float(effective_size(jnp.array([2.0, 2.0, 0.0])))
    2.0
    """
    return weights.sum() ** 2 / jnp.maximum((weights**2).sum(), 1e-30)


def pooled(new: Particles, log_weights: Array, count: Array, old: Particles) -> Particles:
    """The first `count` of `new`, then the first of `old`. Each group weighs as much as its effective size."""
    rows = jnp.arange(len(log_weights))
    is_new = rows < count
    old = jax.tree.map(lambda field: field[jnp.maximum(rows - count, 0)], old)
    log_weights = jnp.where(is_new, log_weights, -jnp.inf)
    groups = jnp.where(is_new, jnp.exp(log_weights - log_weights.max()), 0), jnp.where(is_new, 0, old.weights)
    weights = jnp.asarray(sum(group * effective_size(group) / jnp.maximum(group.sum(), 1e-30) for group in groups))
    free, summary = (jnp.where(is_new[:, None], a, b) for a, b in zip(new[:2], old[:2], strict=True))
    return Particles(free, summary, weights / jnp.maximum(weights.sum(), 1e-30))


def adjusted(particles: Particles, observed: Array, prior: Prior) -> Particles:
    """Each particle less the part that its summary's miss explains linearly (Beaumont, Zhang and Balding, 2002).

    This removes most of the width that a tolerance adds. Integers are not moved.
    """
    free, summary, weights = particles
    if len(weights) < PARTICLES_PER_SUMMARY * len(observed):
        return particles
    miss = summary - observed[None]
    miss /= jnp.maximum(abs(miss).max(axis=0), 1e-30)[None]
    centre, root = product(weights, free)[None], jnp.sqrt(weights)[:, None]
    mean_miss = product(weights, miss)[None]
    varies = jnp.ptp(miss, axis=0) > 1e-4
    x = jnp.where(varies[None], miss - mean_miss, 0)
    slope = slopes(root * x, root * (free - centre))
    used = varies.sum() / effective_size(weights)  # the share of the scatter that the fit absorbs
    moved = centre - product(mean_miss, slope) + (free - centre - product(x, slope)) / jnp.sqrt(1 - used)
    stays = prior.is_free_integer[None] | (used > 2 / PARTICLES_PER_SUMMARY)
    return particles._replace(free=prior.moved(free, jnp.where(stays, free, moved))[0])

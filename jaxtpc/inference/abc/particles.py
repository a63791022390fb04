"""A population of weighted particles: its pooling with another, and its adjustment by regression."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.inference.linear import product, slopes, solve_gram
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


def adjusted(particles: Particles, observed: Array, prior: Prior) -> tuple[Particles, Array]:
    """Each particle less the part that its summary's miss explains linearly (Beaumont, Zhang and Balding, 2002),
    and whether the observation lies apart from the particles' summaries.

    This removes most of the width that a tolerance adds. It never extrapolates, and moves no integer.
    """
    free, summary, weights = particles
    if len(weights) < PARTICLES_PER_SUMMARY * len(observed):
        return particles, jnp.array(False)
    miss = jnp.where(weights[:, None] > 0, summary - observed[None], jnp.nan)
    miss /= jnp.maximum(jnp.nanmax(abs(miss), axis=0), 1e-30)[None]
    varies = jnp.nanmax(miss, axis=0) - jnp.nanmin(miss, axis=0) > 1e-4
    miss = jnp.where(varies[None], jnp.nan_to_num(miss), 0)
    centre, mean_miss, root = product(weights, free)[None], product(weights, miss)[None], jnp.sqrt(weights)[:, None]
    x, count = miss - mean_miss, varies.sum()
    # A typical particle's squared distance from their mean, in their covariance, is the count of summaries.
    leverage = (mean_miss[0] * solve_gram(root * x, mean_miss[0])).sum()
    slope, sd = slopes(root * x, root * (free - centre)), jnp.linalg.norm(root * (free - centre), axis=0)[None]
    shift = product(mean_miss, slope)
    apart = (leverage > 3 * count + 12) | (abs(shift) > 2 * sd).any()
    used = count / effective_size(weights)  # the share of the scatter that the fit absorbs
    moved = centre - jnp.clip(shift, -sd, sd) + (free - centre - product(x, slope)) / jnp.sqrt(1 - used)
    seen = jnp.where(weights[:, None] > 0, free, jnp.nan)
    moved = jnp.clip(moved, jnp.nanmin(seen, axis=0)[None], jnp.nanmax(seen, axis=0)[None])
    stays = prior.is_free_integer[None] | apart | (used > 2 / PARTICLES_PER_SUMMARY)
    return particles._replace(free=prior.moved(free, jnp.where(stays, free, moved))[0]), apart

"""A population of weighted particles: its pooling with another, and its adjustment by regression."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.inference.linear import product, slopes, solve_gram
from jaxtpc.inference.priors import Prior

PARTICLES_PER_SUMMARY = 10  # with fewer, a regression adds more noise than it removes


class Population(NamedTuple):
    """Parameters in unconstrained coordinates, the summaries that they gave, and weights that sum to one."""

    unconstrained: Float[Array, "count dim"]
    summary: Float[Array, "count summaries"]
    weights: Float[Array, " count"]


def effective_sample_size(weights: Array) -> Array:
    """Kish's effective sample size, (Σ w)² / Σ w².

    >>> float(effective_sample_size(jnp.array([2.0, 2.0, 0.0])))
    2.0
    """
    return weights.sum() ** 2 / jnp.maximum((weights**2).sum(), 1e-30)


def pooled(new: Population, log_weights: Array, count: Array, old: Population) -> Population:
    """The first `count` of `new`, then the first of `old`. Each group is weighted by its effective sample size."""
    rows = jnp.arange(len(log_weights), dtype=jnp.int32)
    is_new = rows < count
    old = jax.tree.map(lambda field: field[jnp.maximum(rows - count, 0)], old)
    log_weights = jnp.where(is_new, log_weights, -jnp.inf)
    groups = jnp.where(is_new, jnp.exp(log_weights - log_weights.max()), 0), jnp.where(is_new, 0, old.weights)
    weights = jnp.asarray(
        sum(group * effective_sample_size(group) / jnp.maximum(group.sum(), 1e-30) for group in groups)
    )
    unconstrained, summary = (jnp.where(is_new[:, None], a, b) for a, b in zip(new[:2], old[:2], strict=True))
    return Population(unconstrained, summary, weights / jnp.maximum(weights.sum(), 1e-30))


def adjusted(particles: Population, observed: Array, prior: Prior) -> tuple[Population, Array]:
    """Linear regression adjustment, θ* = θ - βᵀ (s - s_obs) (Beaumont, Zhang and Balding, Genetics 162, 2025); and
    whether the observation lies outside the particles' summaries.

    β is the weighted least-squares slope of the parameters θ in the summaries s. The adjustment removes most of the
    width that a tolerance adds. It is skipped where it would extrapolate, and for integer parameters.
    """
    unconstrained, summary, weights = particles
    if len(weights) < PARTICLES_PER_SUMMARY * len(observed):
        return particles, jnp.array(False)
    residual = jnp.where(weights[:, None] > 0, summary - observed[None], jnp.nan)
    residual /= jnp.maximum(jnp.nanmax(abs(residual), axis=0), 1e-30)[None]
    varies = jnp.nanmax(residual, axis=0) - jnp.nanmin(residual, axis=0) > 1e-4
    residual = jnp.where(varies[None], jnp.nan_to_num(residual), 0)
    centre, mean_residual, root = (
        product(weights, unconstrained)[None],
        product(weights, residual)[None],
        jnp.sqrt(weights)[:, None],
    )
    x, count = residual - mean_residual, varies.sum().astype(residual.dtype)
    # A typical particle's squared distance from their mean, in their covariance, is the count of summaries.
    leverage = (mean_residual[0] * solve_gram(root * x, mean_residual[0])).sum()
    slope, sd = (
        slopes(root * x, root * (unconstrained - centre)),
        jnp.linalg.norm(root * (unconstrained - centre), axis=0)[None],
    )
    used = count / effective_sample_size(weights)  # the share of the scatter that the fit absorbs by chance
    explained = ((root * product(x, slope)) ** 2).sum(axis=0, keepdims=True) / (sd**2 + 1e-30)
    significance = 1 - jnp.minimum(used * (1 + 3 * jnp.sqrt(2 / (count + 1e-30))) / (explained + 1e-30), 1) ** 2
    slope *= significance  # a slope of mere noise would smear a posterior that is thin and curved
    shift = product(mean_residual, slope)
    extrapolates = (leverage > 3 * count + 12) | (abs(shift) > 2 * sd).any()
    moved = (
        centre
        - jnp.clip(shift, -sd, sd)
        + (unconstrained - centre - product(x, slope)) / jnp.sqrt(1 - significance * used)
    )
    seen = jnp.where(weights[:, None] > 0, unconstrained, jnp.nan)
    moved = jnp.clip(moved, jnp.nanmin(seen, axis=0)[None], jnp.nanmax(seen, axis=0)[None])
    stays = prior.is_unconstrained_integer[None] | extrapolates | (used > 2 / PARTICLES_PER_SUMMARY)
    return particles._replace(
        unconstrained=prior.moved(unconstrained, jnp.where(stays, unconstrained, moved))[0]
    ), extrapolates

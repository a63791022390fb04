"""Adaptive importance sampling in a few dimensions, on fixed quasi-random points."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.inference.linear import product

COUNT, SETS = 256, 4
SCALE = 0.7  # of the logistic proposal: its standard deviation is a quarter above the target's
LEAST_SHRINKAGE = 0.25  # in one stage; about the distance between neighbouring points
MOST_STAGES = 24


class Ellipsoid(NamedTuple):
    """A mean, and a square root of a covariance."""

    centre: Float[Array, " dim"]
    factor: Float[Array, "dim dim"]


class ImportanceSample(NamedTuple):
    """Points, their weights, which sum to one, and the `moments` of the last of their independent sets."""

    points: Float[Array, "count dim"]
    weights: Float[Array, " count"]
    moments: Ellipsoid

    @property
    def ess(self) -> Array:
        """Kish's effective sample size."""
        return 1 / (self.weights**2).sum()

    @property
    def r_hat(self) -> Float[Array, " dim"]:
        """Gelman and Rubin's ratio, between the independent sets of points."""
        offsets = (self.points - self.moments.centre[None]).reshape(SETS, COUNT, -1)
        weights = self.weights.reshape(SETS, -1, 1)
        offsets -= (weights * offsets).sum(axis=(0, 1), keepdims=True)
        between = ((weights * offsets).sum(axis=1) ** 2 / (weights.sum(axis=1) + 1e-30)).sum(axis=0)
        return jax.lax.rsqrt(1 - between / (weights * offsets**2).sum(axis=(0, 1)))

    def resampled(self, count: int) -> Float[Array, "count dim"]:
        """From the last set, by systematic resampling."""
        levels = (np.arange(count, dtype=np.float32) + 0.5) / (count * SETS)
        return self.points[-COUNT:][(jnp.cumsum(self.weights[-COUNT:])[None] < levels[:, None]).sum(axis=1)]


class _Stage(NamedTuple):
    sample: ImportanceSample
    least_cost: Array
    good: Array
    number: Array


def quasi_random(count: int, dim: int) -> Float[np.ndarray, "count dim"]:
    """A Kronecker sequence in the unit cube, whose steps are powers of the generalised golden ratio."""
    ratio = np.roots([1, *[0] * (dim - 1), -1, -1]).real.max()
    return (0.5 + np.arange(count)[:, None] / ratio ** np.arange(1, dim + 1)) % 1


def importance_sample(
    log_density: Callable[[Array], tuple[Array, Array]], start: Ellipsoid, sets: Array | int = SETS
) -> tuple[ImportanceSample, Array]:
    """Each stage draws a set of points around the last one's moments, until so many `sets` in a row have a quarter of
    their size as their effective one. The target may be many thousand times narrower than the `start`.

    `log_density` also gives a cost, whose least over the last set comes second.
    """
    dim = len(start.centre)
    uniform = (quasi_random(COUNT, dim) + np.random.default_rng(0).random((SETS, 1, dim))) % 1
    units = jnp.asarray(SCALE * np.log(uniform / (1 - uniform)), float)
    log_proposals = jnp.asarray(np.log(uniform * (1 - uniform)).sum(axis=2), float)

    def stage(old: _Stage) -> _Stage:
        (centre, factor), unit = old.sample.moments, units[old.number % SETS]
        points = centre[None] + product(unit, factor.T)
        log_target, cost = jax.vmap(log_density)(points)
        weights = jax.nn.softmax(log_target - log_proposals[old.number % SETS])
        mean = product(weights, unit)
        offsets = unit - mean[None] / 2  # part of the step counts as spread, or the search would stall on a slope
        covariance = product(offsets.T * weights[None], offsets) + LEAST_SHRINKAGE**2 * jnp.eye(dim)
        root = jax.lax.linalg.cholesky(covariance, symmetrize_input=False)
        kept = (jnp.concatenate([a[COUNT:], b]) for a, b in zip(old.sample[:2], (points, weights / SETS), strict=True))
        sample = ImportanceSample._make([*kept, Ellipsoid(centre + product(factor, mean), product(factor, root))])
        good = jnp.where((product(weights, weights) < 4 / COUNT) & (product(mean, mean) < 1), old.good + 1, 0)
        return _Stage(sample, jnp.where(weights > 0, cost, jnp.inf).min(), good, old.number + 1)

    blank = ImportanceSample(jnp.zeros((SETS * COUNT, dim)), jnp.zeros(SETS * COUNT), start)
    first = _Stage(blank, jnp.zeros(()), jnp.int32(0), jnp.int32(0))
    return jax.lax.while_loop(lambda last: (last.good < sets) & (last.number < MOST_STAGES), stage, first)[:2]

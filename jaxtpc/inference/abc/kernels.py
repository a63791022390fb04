"""Normal kernels around weighted points: to propose near them, and to fill the gaps between them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import logsumexp
from jaxtyping import Array, Bool, Float

from jaxtpc.inference.linear import product, whitening
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.sampling import systematic_resampling

type Points = Float[Array, "count dim"]

MOST_PARENTS = 512
WIDE = 2**0.5  # twice the covariance (arXiv:0805.2256)

NEIGHBOURS = 20
TRIES = 6  # to propose within the support


class KernelDensity(NamedTuple):
    """Equal normals around `parents`, each with the Cholesky factor `factor` times its width."""

    parents: Points
    widths: Float[Array, " count"]
    factor: Float[Array, "dim dim"]

    @staticmethod
    def wide(key: Array, points: Points, weights: Array) -> "KernelDensity":
        parents = points[systematic_resampling(key, weights, min(len(weights), MOST_PARENTS))]
        return KernelDensity(parents, jnp.full(len(parents), WIDE), whitening(points, weights)[1])

    def narrowed(self) -> "KernelDensity":
        """Each kernel spans a few neighbours, so as to follow a curved or split posterior; but every third stays
        wide, to guard the tails."""
        local = self.spacing(self.parents) * NEIGHBOURS ** (1 / len(self.factor))
        return self._replace(widths=jnp.where(np.arange(len(local)) % 3 == 0, WIDE, jnp.minimum(local, WIDE)))

    def spacing(self, points: Points) -> Float[Array, " count"]:
        """The width of a kernel that just reaches the nearest parent other than the point itself."""
        distance2 = self._distance2(points)
        return jnp.sqrt(jnp.where(distance2 > 0, distance2, WIDE**2 * len(self.factor)).min(axis=1) / len(self.factor))

    def sample(self, key: Array, prior: Prior, count: int) -> tuple[Points, Bool[Array, " count"]]:
        """Draws, and which lie in the prior's support. A parent stands in for each of the rest."""

        def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            free, valid, tries = carry
            pick_key, move_key = jax.random.split(jax.random.fold_in(key, tries))
            rows = (jax.random.uniform(pick_key, (count,)) * len(self.parents)).astype(int)
            steps = self.widths[rows, None] * product(jax.random.normal(move_key, free.shape), self.factor.T)
            trial, inside = prior.moved(self.parents[rows], self.parents[rows] + steps)
            return jnp.where(valid[:, None], free, trial), valid | inside, tries + 1

        start = jnp.zeros((count, len(self.factor))), jnp.zeros(count, bool), jnp.int32(0)
        return jax.lax.while_loop(lambda carry: ~carry[1].all() & (carry[2] < TRIES), attempt, start)[:2]

    def log_prob(self, points: Points) -> Float[Array, " count"]:
        """Up to a constant."""
        widths = self.widths[None]
        return logsumexp(-self._distance2(points) / (2 * widths**2) - len(self.factor) * jnp.log(widths), axis=1)

    def _distance2(self, points: Points) -> Float[Array, "count parents"]:
        both = jnp.concatenate([points, self.parents]) - self.parents[:1]
        whitened = solve_triangular(self.factor, both.T, lower=True)
        return jnp.asarray(sum((axis[: len(points), None] - axis[None, len(points) :]) ** 2 for axis in whitened))


def smoothed(key: Array, points: Points, weights: Array, prior: Prior, pairs: int) -> Points:
    """Distinct draws of equal weight, with the points' mean and covariance: pairs of opposite steps from each,
    about as long as the gaps between the points."""
    parent_key, row_key, key = jax.random.split(key, 3)
    proposal, rows = KernelDensity.wide(parent_key, points, weights), systematic_resampling(row_key, weights, pairs)
    widths = jnp.minimum(proposal.spacing(points), 1)[rows, None]
    steps = widths * product(jax.random.normal(key, (pairs, points.shape[1])), proposal.factor.T)
    origins, centre = jnp.tile(points[rows], (2, 1)), product(weights, points)[None]
    spread = (origins - centre + jnp.concatenate([steps, -steps])) / jnp.sqrt(1 + (widths**2).mean())
    return prior.moved(origins, jnp.where(prior.is_free_integer[None], origins, centre + spread))[0]

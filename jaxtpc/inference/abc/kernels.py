"""Gaussian kernel density estimates of a weighted population, as ABC-PMC's proposal and to smooth its result."""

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

MAX_CENTRES = 512
GLOBAL_BANDWIDTH = 2**0.5  # twice the covariance (arXiv:0805.2256)

NEIGHBOURS = 20
TRIES = 6  # to propose within the support


class KernelDensity(NamedTuple):
    """An equal-weight Gaussian mixture q(θ) = Σ_k N(θ; c_k, h_k² L Lᵀ) / K, with the `centres` c_k, the `widths` h_k,
    and the Cholesky `factor` L of the population's covariance.
    """

    centres: Points
    widths: Float[Array, " count"]
    factor: Float[Array, "dim dim"]

    @staticmethod
    def wide(key: Array, points: Points, weights: Array, most: int = MAX_CENTRES) -> "KernelDensity":
        """The proposal of Beaumont et al. (arXiv:0805.2256), with twice the population's covariance, on at
        `most` so many resampled particles.
        """
        centres = points[systematic_resampling(key, weights, min(len(weights), most))]
        return KernelDensity(centres, jnp.full(len(centres), GLOBAL_BANDWIDTH), whitening(points, weights)[1])

    def narrowed(self) -> "KernelDensity":
        """Nearest-neighbour bandwidths, which follow a curved or multimodal posterior. Every third kernel keeps the
        global bandwidth, which bounds the importance weights in the tails.
        """
        local = self.spacing(self.centres) * NEIGHBOURS ** (1 / len(self.factor))
        return self._replace(
            widths=jnp.where(np.arange(len(local)) % 3 == 0, GLOBAL_BANDWIDTH, jnp.minimum(local, GLOBAL_BANDWIDTH))
        )

    def spacing(self, points: Points) -> Float[Array, " count"]:
        """Each point's Mahalanobis distance to the nearest centre other than itself, over √dim."""
        distance2 = self.distance2(points)
        return jnp.sqrt(
            jnp.where(distance2 > 0, distance2, GLOBAL_BANDWIDTH**2 * len(self.factor)).min(axis=1) / len(self.factor)
        )

    def sample(self, key: Array, prior: Prior, count: int) -> tuple[Points, Bool[Array, " count"]]:
        """Draws, and which of them lie in the prior's support. Each of the others is replaced by its centre."""

        def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            unconstrained, valid, tries = carry
            pick_key, move_key = jax.random.split(jax.random.fold_in(key, tries))
            rows = (jax.random.uniform(pick_key, (count,)) * len(self.centres)).astype(int)
            steps = self.widths[rows, None] * product(jax.random.normal(move_key, unconstrained.shape), self.factor.T)
            trial, inside = prior.moved(self.centres[rows], self.centres[rows] + steps)
            return jnp.where(valid[:, None], unconstrained, trial), valid | inside, tries + 1

        start = jnp.zeros((count, len(self.factor))), jnp.zeros(count, bool), jnp.int32(0)
        return jax.lax.while_loop(lambda carry: ~carry[1].all() & (carry[2] < TRIES), attempt, start)[:2]

    def log_prob(self, points: Points) -> Float[Array, " count"]:
        """log q(θ), up to a constant."""
        widths = self.widths[None]
        return logsumexp(-self.distance2(points) / (2 * widths**2) - len(self.factor) * jnp.log(widths), axis=1)

    def distance2(self, points: Points) -> Float[Array, "count centres"]:
        """Squared Mahalanobis distances."""
        both = jnp.concatenate([points, self.centres]) - self.centres[:1]
        whitened = solve_triangular(self.factor, both.T, lower=True)
        return jnp.asarray(sum((axis[: len(points), None] - axis[None, len(points) :]) ** 2 for axis in whitened))

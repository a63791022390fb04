"""The output of a mixture density network: a mixture of normals, truncated one conditional at a time."""

from math import isinf, log
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxtpc.nn.truncated import INV_SQRT_2PI, log_mass, quantile

FAR = 1e6  # standard deviations that stand in for an infinite bound
LOG_SCALE_LIMIT = 15.0  # keeps the squares and their gradients within float32


class TruncatedNormalMixture(NamedTuple):
    """In component k, theta[j] given the earlier ones is normal with mean
    means[k, j] + Σ slopes[k, j, i] (theta[i] − means[k, i]) and scale exp(log_scales[k, j]), truncated to its bounds.

    Each conditional is normalised, so the mixture is too. Without bounds, a component is a normal of any covariance.
    The methods are for one example: use `vmap` for many.

    >>> zeros = np.zeros(TruncatedNormalMixture.size(components=1, dim=2))
    >>> mixture = jax.jit(lambda vector: TruncatedNormalMixture.of(vector, components=1, dim=2))(zeros)
    >>> round(float(np.exp(jax.jit(TruncatedNormalMixture.log_prob)(mixture, np.zeros(2), 0.0, np.inf))), 3)  # 4 / 2π
    0.637
    """

    log_weights: Float[Array, " components"]
    means: Float[Array, "components dim"]
    log_scales: Float[Array, "components dim"]
    slopes: Float[Array, "components dim dim"]

    @staticmethod
    def size(components: int, dim: int) -> int:
        """The length of the vector that `of` reads."""
        return components * (1 + 2 * dim + dim * (dim - 1) // 2)

    @staticmethod
    def of(vector: Float[Array, " size"], components: int, dim: int) -> "TruncatedNormalMixture":
        """From any vector. Zeros give components of unit scale whose means differ, so that training can part them;
        a single component is then the standard normal."""
        rows = vector.reshape(-1, components)
        logits, means, log_scales, *lower = jnp.split(rows, np.cumsum([1, dim, dim, *range(dim - 1)]))
        slopes = jnp.stack([jnp.pad(row, ((0, dim - len(row)), (0, 0))) for row in lower])
        start = np.random.default_rng(0).uniform(-1, 1, (components, dim))
        return TruncatedNormalMixture(
            jax.nn.log_softmax(logits[0]),
            means.T + jnp.asarray(start - start.mean(axis=0), vector.dtype),
            jnp.clip(log_scales.T, -LOG_SCALE_LIMIT, LOG_SCALE_LIMIT),
            slopes.transpose(2, 0, 1),
        )

    def log_prob(self, theta: Float[Array, " dim"], low: ArrayLike, high: ArrayLike) -> Float[Array, ""]:
        """Minus infinity outside the bounds, which are numbers or one for each dimension."""
        centres = self.means + (self.slopes * (theta[None] - self.means)[:, None]).sum(axis=2)
        precisions = jnp.exp(-self.log_scales)
        each = log(INV_SQRT_2PI) - ((theta[None] - centres) * precisions) ** 2 / 2 - self.log_scales
        if not all(isinstance(end, float) and isinf(end) for end in (low, high)):
            ends = (_standard(jnp.broadcast_to(end, theta.shape)[None], centres, precisions) for end in (low, high))
            each -= log_mass(*ends)
        total = jax.nn.logsumexp(self.log_weights + each.sum(axis=1))
        return jnp.where(((theta < low) | (theta > high)).any(), -jnp.inf, total)

    def sample(self, key: Array, low: ArrayLike, high: ArrayLike) -> Float[Array, " dim"]:
        """One draw within the bounds."""
        dim = self.means.shape[1]
        shares = jax.random.uniform(key, (dim + 1,), self.means.dtype, minval=2.0**-25)
        component = (jnp.cumsum(jnp.exp(self.log_weights))[:-1] < shares[dim]).sum()
        _, means, log_scales, slopes = (field[component] for field in self)

        def draw(centres: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
            j, share, low, high = row
            ends = (_standard(end, centres[j], jnp.exp(-log_scales[j])) for end in (low, high))
            value = jnp.clip(centres[j] + jnp.exp(log_scales[j]) * quantile(share, *ends), low, high)
            return centres + slopes[:, j] * (value - means[j]), value

        bounds = (jnp.broadcast_to(jnp.asarray(end, means.dtype), (dim,)) for end in (low, high))
        return jax.lax.scan(draw, means, (jnp.arange(dim), shares[:dim], *bounds))[1]


def _standard(bound: Array, centre: Array, precision: Array) -> Array:
    """A bound in standard deviations. An infinite one never meets the precision, whose gradient would be NaN."""
    finite = jnp.isfinite(bound)
    return jnp.where(finite, (jnp.where(finite, bound, 0) - centre) * precision, jnp.sign(bound) * FAR)

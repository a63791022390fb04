"""BOLFI on summaries that are counts, whose noise is neither normal nor of constant variance."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.inference.evidence import Evidence

MIN_MEAN_COUNT = 0.04  # the GP cannot tell a mean count under this from none
LEAST_SHARE = 0.12  # of the simulations: fewer matches would measure less than the normal model does


class Counts(NamedTuple):
    """`which` summaries are counts, and their standardised units. A count's variance is proportional to its mean."""

    which: Array
    centre: Array
    scale: Array

    def noise(self, mean: Array) -> Array:
        """The Poisson standard deviation, in counts."""
        return jnp.sqrt(self._positive(mean))

    @property
    def least_noise(self) -> Array:
        """Relative to Poisson's, standardised. Counts may all agree at the best fit, and yet spread nearby."""
        return self.which.astype(float) * 0.3 / (self.scale * jnp.sqrt(jnp.maximum(self.centre, 1)))

    def residual(self, mean: Array, observed: Array) -> Array:
        """The mean less the observation. For a count y of mean μ it is Anscombe's residual, 3 (μ^⅔ - y^⅔) / (2
        μ^(1/6)), which is nearly normal.
        """
        rate, seen = self._positive(mean), jnp.maximum(self.centre + self.scale * observed, 0)
        anscombe = 1.5 * (jnp.cbrt(rate) ** 2 - jnp.cbrt(seen) ** 2) / jnp.sqrt(jnp.cbrt(rate))
        return jnp.where(self.which, anscombe / self.scale, mean - observed)

    def _positive(self, mean: Array) -> Array:
        return MIN_MEAN_COUNT * (
            0.1 + jax.nn.softplus(jnp.where(self.which, self.centre + self.scale * mean, 1) / MIN_MEAN_COUNT)
        )


def with_matches(
    neg_log_likelihood: Callable[[Array], Array], evidence: Evidence, observed: Array
) -> Callable[[Array], Array]:
    """If exact matches are frequent, -log P(match | θ) by Nadaraya-Watson kernel regression; otherwise
    `neg_log_likelihood`.
    """
    matched = evidence.used & (evidence.summary == observed[None]).all(axis=1)
    spread = evidence._replace(used=matched).moments(evidence.theta)[1]
    width = jnp.maximum(jnp.nan_to_num(spread), 0.02 * evidence.moments(evidence.theta)[1]) + 1e-30
    matches = matched.sum(dtype=float)
    width *= 0.7 * jnp.maximum(matches, 1) ** (-1 / (len(width) + 4))
    enough = matches >= LEAST_SHARE * evidence.used.sum(dtype=float)

    def either(theta: Array) -> Array:
        # Tails like Student's keep the gradient gentle, and a gap in the evidence from ruling anything out.
        distance2 = (((theta[None] - evidence.theta) / width[None]) ** 2).sum(axis=1)
        weights = jax.nn.softmax(jnp.where(evidence.used, -(4 + len(width)) * jnp.log1p(distance2 / 8), -jnp.inf))
        return jnp.where(
            enough, -jnp.log((weights * matched.astype(weights.dtype)).sum() + 1e-30), neg_log_likelihood(theta)
        )

    return either

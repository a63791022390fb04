"""The likelihood of discrete summaries that often equal the observation, which needs no model of their noise."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.inference.evidence import Evidence

LEAST_SHARE = 0.12  # of the simulations: fewer matches would measure less than the surrogate does


def with_matches(
    neg_log_likelihood: Callable[[Array], Array], evidence: Evidence, observed: Array
) -> tuple[Callable[[Array], Array], Array]:
    """If exact matches are frequent, -log P(match | θ) by Nadaraya-Watson kernel regression; otherwise
    `neg_log_likelihood`. And whether they are.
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

    return either, enough

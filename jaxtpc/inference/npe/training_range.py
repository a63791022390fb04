"""Out-of-distribution detection: a network is valid only where it was given simulations."""

from math import log
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.npe.standardisation import AsinhStandardiser
from jaxtpc.inference.reach import MAX_DISTANCE_RATIO

TAIL = 32  # values that measure how fast a tail falls
RARITY = 50  # in exponential tails, one in so many new records gets past the limits
LANDMARKS = 2048
LEAST_RADIUS = 0.5  # in standard deviations: discrete summaries have neighbours at no distance


class TrainingRange(NamedTuple):
    """The `low` and `high` limit of each summary; and, to see gaps and correlations, some of the simulations as
    `landmarks`, with the `radius` around them. Those two are in whitened units."""

    low: Float[Array, " summaries"]
    high: Float[Array, " summaries"]
    landmarks: Float[Array, "landmarks summaries"]
    radius: Float[Array, ""]

    @staticmethod
    def of(
        evidence: Evidence, standardiser: AsinhStandardiser, whitened: Float[Array, "capacity summaries"]
    ) -> "TrainingRange":
        """Each limit lies past the last value by a margin that follows the tail, and is nil where values pile up
        at the end. The radius is a multiple of the largest nearest-neighbour distance among the landmarks."""
        standardised = jax.vmap(standardiser.forward)(evidence.summary).T

        def limit(side: int) -> Array:
            last = jax.lax.top_k(jnp.where(evidence.used[None], side * standardised, -jnp.inf), TAIL)[0]
            excess = last - last.min(axis=1, keepdims=True)
            margin = jnp.maximum(excess.max(axis=1), log(RARITY * len(standardised)) * excess.mean(axis=1))
            value = standardiser.inverse(side * (last.max(axis=1) + margin))
            return value + side * 1e-6 * (abs(value) + abs(standardiser.centre))  # float32 resolves no less

        count = min(LANDMARKS, len(whitened))
        rows = jnp.nonzero(evidence.used, size=count, fill_value=evidence.used.argmax())[0]
        landmarks = whitened[rows]
        gaps = jax.lax.map(lambda row: _nearest(whitened[row], landmarks, rows != row), rows)
        low = jnp.where(evidence.is_count, jnp.maximum(limit(-1), 0), limit(-1))
        return TrainingRange(low, limit(1), landmarks, jnp.maximum(MAX_DISTANCE_RATIO * gaps.max(), LEAST_RADIUS))

    def holds(self, summary: Float[Array, " summaries"], whitened: Float[Array, " summaries"]) -> Bool[Array, ""]:
        within = ((self.low <= summary) & (summary <= self.high)).all()
        return within & (_nearest(whitened, self.landmarks, True) <= self.radius)


def _nearest(point: Array, others: Array, counted: Array | bool) -> Array:
    return jnp.sqrt(jnp.where(counted, ((others - point[None]) ** 2).sum(axis=1), jnp.inf).min())

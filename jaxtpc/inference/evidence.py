"""The simulations seen so far."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class Evidence(NamedTuple):
    """Fixed-size buffers, so that a step compiles once. A row is `used` if it is filled and finite."""

    theta: Float[Array, "capacity dim"]
    summary: Float[Array, "capacity summaries"]
    used: Bool[Array, " capacity"]
    filled: Int[Array, ""]

    @staticmethod
    def empty(capacity: int, dim: int, summaries: int) -> "Evidence":
        return Evidence(
            jnp.zeros((capacity, dim)), jnp.zeros((capacity, summaries)), jnp.zeros(capacity, bool), jnp.int32(0)
        )

    def add(self, theta: Array, summary: Array) -> "Evidence":
        finite = jnp.isfinite(summary).all(axis=1)
        rows = (theta, jnp.where(finite[:, None], summary, 0), finite)
        theta, summary, used = (
            jax.lax.dynamic_update_slice_in_dim(old, new, self.filled, 0)
            for old, new in zip(self[:3], rows, strict=True)
        )
        return Evidence(theta, summary, used, self.filled + len(finite))

    def thinned(self, capacity: int) -> "Evidence":
        """At most `capacity` rows, spread evenly over those filled."""
        capacity = min(capacity, len(self.used))
        rows = jnp.arange(capacity) * jnp.maximum(self.filled, capacity) // capacity
        return Evidence(self.theta[rows], self.summary[rows], self.used[rows], jnp.minimum(self.filled, capacity))

    def latest(self, count: int) -> Float[Array, "count dim"]:
        """The parameters last tried."""
        return self.theta[(self.filled - 1 - jnp.arange(count)) % self.filled]

    def average(self, values: Array) -> Array:
        """The mean of `values` (capacity, ...) over the rows used."""
        return jnp.where(self.used[:, None], values, 0).sum(axis=0) / self.used.sum()

    def moments(self, values: Array) -> tuple[Array, Array]:
        """The mean and standard deviation of each column over the rows used."""
        first = values[self.used.argmax()]  # subtracted so that a constant column comes out exactly constant
        shift = self.average(values - first[None])
        sd = jnp.sqrt(self.average((values - first[None] - shift[None]) ** 2))
        return first + shift, sd

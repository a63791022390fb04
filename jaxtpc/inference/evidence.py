"""The simulations seen so far."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class Evidence(NamedTuple):
    """Fixed-size buffers, so that a step compiles once. A row is `used` if it is filled and finite. `discrepancy`
    is that from the observation, or 0 where the method learns its own."""

    theta: Float[Array, "capacity dim"]
    summary: Float[Array, "capacity summaries"]
    discrepancy: Float[Array, " capacity"]
    used: Bool[Array, " capacity"]
    filled: Int[Array, ""]

    @staticmethod
    def empty(capacity: int, dim: int, summaries: int) -> "Evidence":
        buffers = jnp.zeros((capacity, dim)), jnp.zeros((capacity, summaries)), jnp.zeros(capacity)
        return Evidence(*buffers, jnp.zeros(capacity, bool), jnp.int32(0))

    @staticmethod
    def of(theta: Array, summary: Array, discrepancy: Array) -> "Evidence":
        used = jnp.isfinite(summary).all(axis=1) & jnp.isfinite(discrepancy)
        return Evidence(theta, jnp.where(used[:, None], summary, 0), discrepancy, used, jnp.int32(len(used)))

    def add(self, new: "Evidence") -> "Evidence":
        joined = jax.tree.map(
            lambda a, b: jax.lax.dynamic_update_slice_in_dim(a, b, self.filled, 0), self[:-1], new[:-1]
        )
        return Evidence._make([*joined, self.filled + new.filled])

    def thinned(self, capacity: int) -> "Evidence":
        """At most `capacity` rows, spread evenly over those filled."""
        capacity = min(capacity, len(self.used))
        return self._rows(jnp.arange(capacity, dtype=jnp.int32) * jnp.maximum(self.filled, capacity) // capacity)

    def latest(self, count: int) -> "Evidence":
        """The rows last filled. If there are fewer, the rest repeat them and are not used."""
        age = jnp.arange(count, dtype=jnp.int32)
        rows = self._rows((self.filled - 1 - age) % self.filled)
        return rows._replace(used=rows.used & (age < self.filled))

    @property
    def tried(self) -> Bool[Array, " capacity"]:
        """Which rows are filled, failures included."""
        return jnp.arange(len(self.used), dtype=jnp.int32) < self.filled

    @property
    def is_late(self) -> Bool[Array, " capacity"]:
        """Which rows are in the later half of those filled."""
        return self.tried & (2 * jnp.arange(len(self.used), dtype=jnp.int32) >= self.filled)

    @property
    def is_count(self) -> Bool[Array, " summaries"]:
        """Which summaries have been whole and not negative throughout."""
        return ((self.summary % 1 == 0) & (self.summary >= 0)).all(axis=0)

    def average(self, values: Array) -> Array:
        """The mean of `values` (capacity, ...) over the rows used."""
        return jnp.where(self.used[:, None], values, 0).sum(axis=0) / self.used.sum(dtype=values.dtype)

    def moments(self, values: Array) -> tuple[Array, Array]:
        """The mean and standard deviation of each column over the rows used."""
        first = values[self.used.argmax()]  # subtracted so that a constant column comes out exactly constant
        shift = self.average(values - first[None])
        sd = jnp.sqrt(self.average((values - first[None] - shift[None]) ** 2))
        return first + shift, sd

    def _rows(self, rows: Array) -> "Evidence":
        return Evidence._make([*(field[rows] for field in self[:-1]), jnp.minimum(self.filled, len(rows))])

"""A smooth map of each column to a standard scale, whatever its units, offset and tails."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

ROWS = 1024  # that suffice to propose the maps
KNEES = (0.02, 0.2, 0.7)  # quantiles of the distance from a centre, at which a map may turn logarithmic
LINEAR_KNEE = 1e3  # a knee so many ranges away leaves the column linear
MARGIN = 0.1  # the log-likelihood per row that a non-linear map must gain: it may spoil a linear relation


class AsinhStandardiser(NamedTuple):
    """(asinh((value − centre) / knee) − mean) / sd. A constant column has a `knee` of 0, and maps to 0.

    >>> values = jnp.geomspace(1e-3, 1e3, 1001)[:, None]
    >>> scaler = jax.jit(AsinhStandardiser.of)(values)
    >>> [round(float(scaler.forward(value)[0])) for value in values[::500]]
    [-2, 0, 2]
    """

    centre: Float[Array, " columns"]
    knee: Float[Array, " columns"]
    mean: Float[Array, " columns"]
    sd: Float[Array, " columns"]

    @staticmethod
    def of(values: Float[Array, "rows columns"]) -> "AsinhStandardiser":
        """The maps of highest normal likelihood: linear, or logarithmic in either tail or in both."""
        return jax.lax.map(_best, values.T)

    def forward(self, row: Float[Array, " columns"]) -> Float[Array, " columns"]:
        transformed = jnp.arcsinh((row - self.centre) / self.knee)
        return jnp.where(self.knee > 0, (transformed - self.mean) / self.sd, 0)

    def inverse(self, row: Float[Array, " columns"]) -> Float[Array, " columns"]:
        return self.centre + jnp.where(self.knee > 0, self.knee * jnp.sinh(self.mean + self.sd * row), 0)


def _best(column: Array) -> AsinhStandardiser:
    few = jnp.sort(column[:ROWS])
    centres, span = few[np.array([0, len(few) // 2, -1])], column.max() - column.min()
    distances = jnp.sort(abs(few[None] - centres[:, None]))
    ties = (distances == 0).sum(axis=1, keepdims=True)
    places = ties + (np.array([KNEES]) * (len(few) - ties).astype(float)).astype(int)
    knees = jnp.append(LINEAR_KNEE * span, jnp.take_along_axis(distances, places, axis=1, mode="clip"))
    centres = jnp.append(centres[1], jnp.repeat(centres, len(KNEES)))

    def scored(candidate: tuple[Array, Array]) -> tuple[AsinhStandardiser, Array]:
        centre, knee = candidate
        ratio = (column - centre) / knee
        transformed = jnp.arcsinh(ratio)
        log_slope = -jnp.log(knee) - jnp.log(jnp.hypot(ratio, 1)).mean()
        return AsinhStandardiser(centre, knee, transformed.mean(), transformed.std()), log_slope - jnp.log(
            transformed.std()
        )

    standardisers, scores = jax.lax.map(scored, (centres, knees))
    best = jnp.where(jnp.isfinite(scores), scores.at[0].add(MARGIN), -jnp.inf).argmax()
    return AsinhStandardiser(*(field[best] for field in standardisers))

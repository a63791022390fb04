"""Distances between an observed summary and a simulated one (arXiv:1810.09930, Eqs. 3.4, 3.5 and 4.4)."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.errors import InputError

type Summary = Float[Array, "... summaries"]
type Discrepancy = Callable[[Array, Array], Array]

ROUNDING = 1e-5  # relative; a discrepancy that is no further below zero than this is zero


def euclidean(observed: Summary, simulated: Summary) -> Float[Array, "..."]:
    """The Euclidean distance, √Σ(a - b)².

    >>> float(euclidean(jnp.array([3.0, 0.0]), jnp.array([0.0, 4.0])))
    5.0
    """
    return jnp.linalg.norm(observed - simulated, axis=-1)


def bray_curtis(observed: Summary, simulated: Summary) -> Float[Array, "..."]:
    """The Bray-Curtis dissimilarity Σ|a - b| / Σ|a + b|: 0 for equal patterns, 1 for patterns that share no tube.

    >>> float(bray_curtis(jnp.array([3.0, 1.0]), jnp.array([1.0, 3.0])))
    0.5
    """
    return abs(observed - simulated).sum(axis=-1) / jnp.maximum(abs(observed + simulated).sum(axis=-1), 1e-30)


def energy(observed: Float[Array, " summaries"], simulated: Float[Array, " summaries"]) -> Float[Array, ""]:
    """The paper's energy distance ∫(F_a - F_b)² dF_b between the empirical distributions of the values, in any order.

    >>> float(energy(jnp.array([1.0, 2.0]), jnp.array([3.0, 4.0])))
    0.125
    """
    below = [(values[None] <= simulated[:, None]).mean(axis=1) for values in (observed, simulated)]
    return ((below[0] - below[1]) ** 2).mean()


@dataclass(frozen=True)
class ShiftedDiscrepancy:
    """A user's discrepancy, counted from its value for a perfect match if that is below zero, as a negative
    log-likelihood's may be.

    >>> float(ShiftedDiscrepancy(lambda a, b: (a - b) ** 2 - 20)(jnp.array(1.0), jnp.array(3.0)))
    4.0
    """

    function: Discrepancy

    def __call__(self, observed: Array, simulated: Array) -> Array:
        origin = origin_of(self, observed)
        excess = jnp.asarray(self.function(observed, simulated)).astype(float) - origin
        return jnp.where((excess < 0) & (excess > ROUNDING * (origin - 1)), 0, excess)


def origin_of(discrepancy: Discrepancy | None, observed: Array) -> Array | float:
    """The value in the user's units from which the discrepancy is counted."""
    if not isinstance(discrepancy, ShiftedDiscrepancy):
        return 0.0
    perfect = jnp.asarray(discrepancy.function(observed, observed))
    if perfect.size != 1 or jnp.iscomplexobj(perfect):
        raise InputError(f"the discrepancy gives {perfect.dtype} of shape {perfect.shape}; it must be one number, real")
    return jnp.minimum(jnp.nan_to_num(perfect.reshape(()).astype(float), neginf=0), 0)


def distances(
    discrepancy: Discrepancy, observed: Array, rows: Float[Array, "count summaries"]
) -> Float[Array, " count"]:
    """From the observation to each row."""
    return jax.vmap(discrepancy, (None, 0))(observed, rows).reshape(len(rows)).astype(float)


DISCREPANCIES: dict[str, Discrepancy] = {"euclidean": euclidean, "bray-curtis": bray_curtis, "energy": energy}

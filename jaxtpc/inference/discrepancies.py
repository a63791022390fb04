"""Distances between an observed summary and a simulated one (arXiv:1810.09930, Eqs. 3.4, 3.5 and 4.4)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.errors import InputError

type Summary = Float[Array, "... summaries"]
type Discrepancy = Callable[[Array, Array], Array]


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


def distances(
    discrepancy: Discrepancy, observed: Array, rows: Float[Array, "count summaries"]
) -> Float[Array, " count"]:
    """From the observation to each row."""
    found = jax.vmap(discrepancy, (None, 0))(observed, rows)
    if found.size != len(rows):
        raise InputError(f"the discrepancy has shape {found.shape[1:]}; it must be one number")
    return found.reshape(len(rows)).astype(float)


DISCREPANCIES: dict[str, Discrepancy] = {"euclidean": euclidean, "bray-curtis": bray_curtis, "energy": energy}

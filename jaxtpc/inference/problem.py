"""The entrance that all methods share: the observation and the simulator's draws as checked vectors."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.errors import ConcretizationTypeError, TracerArrayConversionError, TracerIntegerConversionError
from jaxtyping import Array

from jaxtpc.errors import InputError, unknown
from jaxtpc.inference.discrepancies import DISCREPANCIES, Discrepancy
from jaxtpc.inference.posterior import Posterior, Status

Simulator = Callable[[Array, Array], Any]
Summary = Callable[[Any], Any] | None


def summarised(summary: Summary, data: Any) -> Array:
    """The summary of one data set as a flat vector. Lists and tables count as arrays."""

    def arrays(tree: Any) -> Any:
        return jax.tree.map(_array, tree, is_leaf=_is_list_of_numbers)

    leaves = jax.tree.leaves(arrays(summary(arrays(data)) if summary else data))
    return jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in leaves])


def observed_summary(summary: Summary, observed: Any) -> Array:
    """`summarised`, refusing values that are not finite."""
    vector = summarised(summary, observed)
    if not isinstance(vector, jax.core.Tracer) and not np.isfinite(vector).all():
        raise InputError(f"value {np.isfinite(vector).argmin()} of the observed summary is not finite")
    return vector


def drawn_summaries(simulator: Simulator, summary: Summary, observed: Array, key: Array, theta: Array) -> Array:
    """The summary of one simulation at each row of `theta`."""
    try:
        drawn = jax.vmap(lambda key, theta: summarised(summary, simulator(key, theta)))(
            jax.random.split(key, len(theta)), theta
        )
    except (ConcretizationTypeError, TracerArrayConversionError, TracerIntegerConversionError) as error:
        raise InputError("JAX cannot trace the simulator or the summary; for plain Python, use AskTell") from error
    return matching(drawn, observed)


def matching(drawn: Array, observed: Array) -> Array:
    """`drawn`, if its rows are as long as the observation."""
    if drawn.shape[1] != len(observed):
        raise InputError(f"the simulator gives {drawn.shape[1]} values, but the observation has {len(observed)}")
    return drawn


def distance_of(discrepancy: str | Discrepancy | None, learned: str) -> Discrepancy | None:
    """The function for a discrepancy; None for the default, which the method learns and calls `learned`."""
    if not isinstance(discrepancy, str):
        return discrepancy
    if discrepancy not in (learned, *DISCREPANCIES):
        raise unknown("discrepancy", discrepancy, [learned, *DISCREPANCIES])
    return DISCREPANCIES.get(discrepancy)


def usable(posterior: Posterior) -> Posterior:
    """Outside `jit` and `vmap`, a simulator that hardly ever works is an error rather than a status."""
    if not isinstance(posterior.code, jax.core.Tracer) and posterior.code == Status.TOO_MANY_FAILURES:
        raise InputError(
            f"{posterior.failures} of {posterior.simulations} simulations were not finite; check the simulator"
        )
    return posterior


def _is_list_of_numbers(node: Any) -> bool:
    return isinstance(node, list) and all(np.isscalar(leaf) for leaf in jax.tree.leaves(node))


def _array(leaf: Any) -> Array:
    return jnp.asarray(leaf if isinstance(leaf, jax.Array) else np.asarray(leaf))

"""Input validation for all methods: the observation and the simulator's draws as checked vectors."""

from collections.abc import Callable, Iterable
from numbers import Number
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from jaxtpc.errors import InputError, unknown
from jaxtpc.inference.discrepancies import DISCREPANCIES, Discrepancy
from jaxtpc.inference.posterior import Posterior, Status
from jaxtpc.inference.tracing import Traced, traced

type Simulator = Callable[[Array, Array], Any]
type Summary = Callable[[Any], Any] | None


def observed_summary(summary: Summary, observed: Any) -> Array:
    """The summary of the observation as a flat vector, all of it finite."""
    vector = _flat(_summarised(summary, observed))
    if not isinstance(vector, jax.core.Tracer) and not (finite := np.isfinite(np.asarray(vector))).all():
        raise InputError(f"value {finite.argmin()} of the observed summary is not finite")
    return vector


def traced_simulator(key: Array, simulator: Simulator, summary: Summary, observed: Any, dim: int) -> Traced:
    """From a key and rows of parameters to rows of summaries like the observation's."""
    wanted = _summarised(summary, observed)
    return traced(
        lambda *inputs: _like(wanted, _summarised(summary, simulator(*inputs))), key, dim, (simulator, summary)
    )


def traced_with_blank(key: Array, simulator: Simulator, summary: Summary, dim: int) -> tuple[Traced, Any]:
    """The same before there is any observation; and a summary of zeros, for `observed_like`."""

    def draw(key: Array, theta: Array) -> Any:
        return _summarised(summary, simulator(key, theta))

    simulate = traced(lambda *inputs: _flat(draw(*inputs)), key, dim, (simulator, summary))
    return simulate, jax.tree.map(lambda leaf: np.zeros(leaf.shape), jax.eval_shape(draw, key, jnp.zeros(dim)))


def observed_like(blank: Any, summary: Summary, observed: Any) -> Array:
    """The `observed_summary`, which must be laid out as the simulator's `blank` is."""
    found = _summarised(summary, observed)
    _like(found, blank)
    return observed_summary(None, found)


def summaries_of(results: Iterable[Any], summary: Summary, observed: Any) -> np.ndarray:
    """A row for each result of a plain Python simulator; NaN where it is None or NaN."""
    wanted = _summarised(summary, observed)
    failure = np.full(len(_flat(wanted)), np.nan)
    rows = [
        failure
        if result is None or (isinstance(result, float | np.floating) and np.isnan(result))
        else _like(wanted, _summarised(summary, result))
        for result in (results.to_numpy() if isinstance(results, pd.DataFrame) else results)
    ]
    return np.array(rows, float).reshape(-1, len(failure))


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


def _summarised(summary: Summary, data: Any) -> Any:
    """The summary gets the data as they are, a path perhaps; but a list of numbers as an array."""

    def is_numbers(node: Any) -> bool:
        return isinstance(node, list) and all(isinstance(leaf, Number) for leaf in jax.tree.leaves(node))

    data = jax.tree.map(lambda node: np.array(node) if is_numbers(node) else node, data, is_leaf=is_numbers)
    return summary(data) if summary else data


def _flat(tree: Any) -> Array:
    leaves = (leaf if isinstance(leaf, jax.Array) else np.asarray(leaf, float) for leaf in jax.tree.leaves(tree))
    return jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in leaves])


def _like(observed: Any, drawn: Any) -> Array:
    if isinstance(observed, dict) and isinstance(drawn, dict) and observed.keys() != drawn.keys():
        raise InputError(f"the simulator gives {sorted(drawn)}, but the observation has {sorted(observed)}")
    vector, count = _flat(drawn), sum(np.size(leaf) for leaf in jax.tree.leaves(observed))
    if len(vector) != count:
        raise InputError(f"the simulator gives {len(vector)} values, but the observation has {count}")
    return vector

"""Input validation for all methods: the observation and the simulator's draws as checked vectors."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from jaxtpc.errors import InputError, unknown
from jaxtpc.inference.discrepancies import DISCREPANCIES, Discrepancy, ShiftedDiscrepancy
from jaxtpc.inference.layout import Layout, Summary
from jaxtpc.inference.posterior import Posterior, Status
from jaxtpc.inference.simulator_checks import check_simulator
from jaxtpc.inference.tracing import Traced, traced

type Simulator = Callable[[Array, Array], Any]


def observed_summary(summary: Summary, observed: Any, layout: Layout | None = None) -> Array:
    """The summary of the observation as a flat vector, all of it finite; in its own layout, or the one given."""
    vector = (layout or Layout.of(summary, observed, is_observed=True)).vector(summary, observed)
    if not isinstance(vector, jax.core.Tracer) and not (finite := np.isfinite(vector)).all():
        raise InputError(
            f"value {finite.argmin()} of the observed summary is masked or not finite; "
            "give a summary that leaves it out of both the observation and the simulations"
        )
    return jnp.asarray(vector, float)


def traced_simulator(key: Array, simulator: Simulator, summary: Summary, layout: Layout, dim: int) -> Traced:
    """From a key and rows of parameters to rows of summaries in this layout."""

    def draw(key: Array, theta: Array) -> Array:
        return jnp.asarray(layout.vector(summary, simulator(key, theta)), float)

    simulate = traced(draw, key, dim, (simulator, summary))
    check_simulator(simulate, draw, key, dim)
    return simulate


def summaries_of(results: Iterable[Any], summary: Summary, layout: Layout) -> np.ndarray:
    """A row for each result of a plain Python simulator; NaN where it is None or NaN."""
    if isinstance(results, pd.DataFrame):
        results = results.to_numpy() if summary else (row for _, row in results.iterrows())
    rows = [np.full(layout.size, np.nan) if is_failure(each) else layout.vector(summary, each) for each in results]
    return np.array(rows, float).reshape(-1, layout.size)


def is_failure(result: Any) -> bool:
    """None, or nothing but NaN."""
    if isinstance(result, float | np.floating | np.ndarray) and (values := np.asarray(result)).dtype.kind == "f":
        return values.size > 0 and bool(np.isnan(values).all())
    return result is None


def distance_of(discrepancy: str | Discrepancy | None, learned: str) -> Discrepancy | None:
    """The function for a discrepancy; None for the default, which the method learns and calls `learned`."""
    if not isinstance(discrepancy, str):
        return None if discrepancy is None else ShiftedDiscrepancy(discrepancy)
    if discrepancy not in (learned, *DISCREPANCIES):
        raise unknown("discrepancy", discrepancy, [learned, *DISCREPANCIES])
    return DISCREPANCIES.get(discrepancy)


def failure_error(simulations: Any, failures: Any) -> InputError:
    return InputError(f"{failures} of {simulations} simulations were not finite; check the simulator")


def usable(posterior: Posterior) -> Posterior:
    """Outside `jit` and `vmap`, a simulator or a discrepancy that cannot be used is an error rather than a status."""
    code = Status.OK if isinstance(posterior.code, jax.core.Tracer) else int(posterior.code)
    if code == Status.TOO_MANY_FAILURES:
        raise failure_error(posterior.simulations, posterior.failures)
    if code == Status.NEGATIVE_DISCREPANCY:
        raise InputError(
            "the discrepancy goes below zero, and is not finite and least for a perfect match; "
            "give a distance, not a difference or a logarithm"
        )
    return posterior

"""Simulations that were run earlier, checked."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxtpc.errors import InputError
from jaxtpc.inference.layout import Layout, Summary
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.problem import is_failure, summaries_of
from jaxtpc.parallel.keys import philox_key

REFERENCE_DRAWS = 20_000
LEAST_P_VALUE, HARMLESS_DISTANCE = 1e-6, 0.02  # of the Kolmogorov-Smirnov test that theta follows the prior


def stored_summaries(x: Any, summary: Summary) -> tuple[Layout, np.ndarray]:
    """The layout of one run's summary, and a row for each run."""
    runs = _runs(x)
    if (first := next((run for run in runs if not is_failure(run)), None)) is None:
        raise InputError("x holds no run that succeeded; give one on each row")
    layout = Layout.of(summary, first, is_observed=False)
    if summary is None and type(runs) is np.ndarray and runs.dtype.kind in "biuf":
        return layout, runs.reshape(len(runs), -1).astype(float)
    return layout, summaries_of(runs, summary, layout)


def checked_parameters(theta: Any, prior: Prior, runs: int) -> np.ndarray:
    """The network learns the posterior under whatever `theta` was drawn from, so that must be the prior."""
    from scipy.stats import ks_2samp  # slow to import

    try:
        theta = np.array(theta, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"theta is not an array of numbers ({error}); give one of (runs, parameters)") from error
    theta = theta[:, None] if theta.ndim == 1 else theta
    if theta.shape != (runs, prior.dim):
        raise InputError(f"theta has shape {theta.shape}; for these runs and this prior it must be {runs, prior.dim}")
    rounded, log_prob, draws = map(np.asarray, _against_prior(prior, theta))
    if (outside := ~np.isclose(rounded, theta, rtol=1e-5, atol=0).all(axis=1) | ~(log_prob > -np.inf)).any():
        raise InputError(f"row {outside.argmax()} of theta is outside the prior; give the prior that it was drawn from")
    for column, (given, drawn) in enumerate(zip(rounded.T, draws.T, strict=True)):
        test = ks_2samp(given, drawn, method="asymp")
        if test.pvalue < LEAST_P_VALUE and test.statistic > HARMLESS_DISTANCE:
            raise InputError(
                f"column {column} of theta does not follow the prior (p = {test.pvalue:.0e}); give the prior that it "
                "was drawn from, and keep any runs that failed, with NaN or None as their data"
            )
    return theta


@jax.jit
def _against_prior(prior: Prior, theta: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    draws = prior.rounded(prior.sample(philox_key(jax.random.key(0)), REFERENCE_DRAWS))
    return prior.rounded(theta), jax.vmap(prior.log_prob)(theta), draws


def _runs(x: Any) -> Any:
    """A sequence of the runs."""
    if isinstance(x, pd.DataFrame):
        return [row for _, row in x.iterrows()]
    if isinstance(x, Mapping) or hasattr(x, "_fields"):
        columns, tree = jax.tree.flatten(dict(x) if isinstance(x, Mapping) else x, lambda node: isinstance(node, list))
        columns = [_runs(column) for column in columns]
        if len(lengths := set(map(len, columns))) != 1:
            raise InputError(f"the arrays of x have the lengths {sorted(lengths)}; give each a run on each row")
        return [jax.tree.unflatten(tree, row) for row in zip(*columns, strict=True)]
    if not np.iterable(x) or isinstance(x, str):
        raise InputError("x must be an array, a table, a dictionary of arrays or a list, with a run on each row")
    return np.asanyarray(x) if hasattr(x, "shape") else list(x)

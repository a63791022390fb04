"""Checks of any posterior: against known truths, and against the observation that it came from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtpc.errors import InputError
from jaxtpc.inference.layout import Layout, Summary
from jaxtpc.inference.posterior import Posterior
from jaxtpc.inference.problem import Simulator, observed_summary, summaries_of
from jaxtpc.parallel.keys import Key, key_of


class CalibrationCheck(NamedTuple):
    """`ranks` (runs, dim) is the posterior's mass below each truth: uniform if the posteriors are right
    (arXiv:1804.06788). `unanswered` runs are left out."""

    ranks: np.ndarray
    unanswered: int

    def coverage(self, level: float = 0.95) -> np.ndarray:
        """For each parameter, the share of the central intervals of this `level` that hold the truth."""
        if not 0 <= level <= 1:
            raise InputError(f"level is {level}; it must lie between 0 and 1, such as 0.95")
        return (abs(self.ranks - 0.5) <= level / 2).mean(axis=0)

    @property
    def p_values(self) -> np.ndarray:
        """For each parameter, of Kolmogorov and Smirnov's test that the ranks are uniform."""
        from scipy.stats import kstest  # slow to import

        return kstest(self.ranks, "uniform").pvalue


class PredictiveCheck(NamedTuple):
    """The `observed` summaries, and those `simulated` (draws, summaries) from the posterior, without its
    `failures`."""

    observed: np.ndarray
    simulated: np.ndarray
    failures: int = 0

    @property
    def p_values(self) -> np.ndarray:
        """For each summary, twice the share of the draws that are at least as far out on the same side."""
        tails = [(side * self.simulated >= side * self.observed).sum(axis=0) for side in (1, -1)]
        return np.minimum(2 * (np.minimum(*tails) + 1) / (len(self.simulated) + 1), 1)


def calibration_check(posteriors: Posterior | Sequence[Posterior], truths: Any) -> CalibrationCheck:
    """Simulation-based calibration (arXiv:1804.06788): compare posteriors, in a list or from `vmap`, with the `truths`
    (runs, dim) drawn from their prior.

    The result has `ranks`, the posterior's mass below each truth; `p_values`, of the test that those are uniform;
    `coverage(level)`; and the count of `unanswered` runs, which are left out.

    >>> posterior = Posterior(np.arange(4.0)[:, None], np.full(4, 0.25))
    >>> check = calibration_check([posterior, posterior], [[0.5], [9.0]])
    >>> check.ranks.tolist(), check.coverage(0.9).tolist()
    ([[0.25], [1.0]], [0.5])
    """
    if isinstance(posteriors, Posterior):
        runs = list(zip(np.asarray(posteriors.samples), np.asarray(posteriors.weights), strict=True))
    else:
        runs = [(np.asarray(each.samples), np.asarray(each.weights)) for each in posteriors]
    truths = np.asarray(truths)
    truths = truths[:, None] if truths.ndim == 1 else truths
    if not runs or runs[0][0].ndim != 2 or truths.shape != (len(runs), runs[0][0].shape[1]):
        raise InputError(f"the truths have shape {truths.shape}; give a posterior for each row, a parameter a column")
    ties = np.random.default_rng(0).random(truths.shape)  # spreads an integer's rank over its own mass
    ranks = np.array(
        [
            weights @ ((samples < truth) + tie * (samples == truth)) / weights.sum()
            for (samples, weights), truth, tie in zip(runs, truths, ties, strict=True)
        ]
    )
    answered = np.isfinite(ranks).all(axis=1)
    return CalibrationCheck(ranks[answered], int((~answered).sum()))


def predictive_check(
    key: Key, posterior: Posterior, simulator: Simulator, observed: Any, *, summary: Summary = None, draws: int = 500
) -> PredictiveCheck:
    """A posterior predictive check. It simulates one call at a time, so `simulator(key, theta)` may be plain Python.

    It is most sensitive with a `summary` that the inference did not use. A posterior without an answer stands for the
    parameters that came closest. The result has the `observed` and `simulated` summaries, and their `p_values`.

    >>> posterior = Posterior(np.zeros((1, 1)), np.ones(1))
    >>> def simulator(key, theta):
    ...     return theta + jax.random.normal(key, (2,))
    >>> (predictive_check(jax.random.key(0), posterior, simulator, [0.0, 9.0]).p_values < 0.01).tolist()
    [False, True]
    """
    if posterior.samples.ndim != 2:
        raise InputError("this is a batch of posteriors; take one with jax.tree.map(lambda field: field[i], batch)")
    layout = Layout.of(summary, observed, is_observed=True)
    vector, keys = observed_summary(summary, observed, layout), jax.random.split(key_of(key), draws + 1)
    theta = Posterior(posterior.samples, jnp.nan_to_num(posterior.weights, nan=1)).resample(keys[0], draws)
    simulated = summaries_of(map(simulator, keys[1:], theta), summary, layout)
    if not (finite := np.isfinite(simulated).all(axis=1)).any():
        raise InputError(f"all {draws} simulations failed; check the simulator")
    return PredictiveCheck(np.asarray(vector), simulated[finite], int((~finite).sum()))

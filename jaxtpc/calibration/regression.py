"""The regression of a line's signal on where its events are, which the S1's and the S2's maps share."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtpc.calibration.priors import Prior, covariance_of

WIDEST_LINE = 0.3  # relative spread of the signal, beyond which a source has no fixed energy
FEWEST_IN_LINE = 30
ROUNDS = 8


def in_lines(events: pd.DataFrame, signal: str) -> pd.DataFrame:
    """The events whose `signal` lies in the line of their `source`."""
    by_source = events[events[signal] > 0].groupby("source")
    return events.loc[[row for _, own in by_source for row in _line_of(own[signal], own.depth)]]


def _line_of(signal: pd.Series, depth: pd.Series) -> np.ndarray:
    """The rows within four robust standard deviations (1.4826 MAD) of the median log signal, once its trend with the
    depth is taken out. There are none if the spectrum is broad."""
    log = np.log(signal)
    high, deep = depth <= depth.quantile(1 / 3), depth >= depth.quantile(2 / 3)
    if (span := depth[deep].median() - depth[high].median()) > 0:
        log -= depth * (log[deep].median() - log[high].median()) / span
    deviation = abs(log - log.median())
    spread = 1.4826 * deviation.median()
    return signal.index[(deviation < 4 * spread) & (spread < WIDEST_LINE) & (len(log) >= FEWEST_IN_LINE)].to_numpy()


class Regression(NamedTuple):
    """`residual` is each event's signal over its expectation, less 1, and `weight` the inverse of its variance."""

    coefficients: np.ndarray
    covariance: np.ndarray
    residual: np.ndarray
    weight: np.ndarray


def regression(design: np.ndarray, signal: np.ndarray, sources: np.ndarray, prior: Prior) -> Regression:
    """A generalised linear model with a logarithmic link, so that the mean signal is unbiased. Each source has its own
    relative variance, and its column among the last of the `design`."""
    grams = np.array([design[own > 0].T @ design[own > 0] for own in sources.T])
    coefficients = np.pad(np.log(signal @ sources / sources.sum(axis=0)), (design.shape[1] - sources.shape[1], 0))
    absorbed = np.zeros(sources.shape[1])
    for _ in range(ROUNDS):
        residual = signal * np.exp(-design @ coefficients) - 1
        precision = (sources.sum(axis=0) - absorbed) / (residual**2 @ sources + 1e-12)
        covariance = covariance_of(np.tensordot(precision, grams, 1), prior.precision)
        weight, absorbed = sources @ precision, precision * np.sum(grams * covariance, axis=(1, 2))
        coefficients = coefficients + covariance @ (design.T @ (weight * residual) - prior.precision * coefficients)
        prior = prior.updated(coefficients, np.diag(covariance))
    return Regression(coefficients, covariance, signal * np.exp(-design @ coefficients) - 1, weight)

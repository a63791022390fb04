"""An unbinned test of whether two weighted samples come from one distribution.

It is Neyman's smooth test along several directions: each feature, sums over the particles, and random mixtures of all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr

from jaxtpc.nn.batches import Inputs

ORDERS = 8  # cosines of the rank
MIXTURES = 8
RANKS = 256  # ranks are rounded to these, which the cosines cannot resolve, so that a test is two passes
FEWEST = 10  # effective events for each order, below which its statistic would not be χ²


class Agreement(NamedTuple):
    """χ² over its degrees of freedom, for all directions together; and the worst one's p-value, after trials."""

    chi2: float
    p_value: float

    @property
    def within_noise(self) -> bool:
        return self.chi2 <= 1 and self.p_value > 0.05


def ranks_of(inputs: Inputs) -> np.ndarray:
    """Each row's rank along each direction: (directions, rows)."""
    columns = list(inputs.features.T)
    if inputs.counts is not None and inputs.particles is not None:
        event = np.repeat(np.arange(len(inputs.counts)), inputs.counts)
        sums = [np.bincount(event, column * inputs.share, len(inputs.counts)) for column in inputs.particles.T]
        columns += [np.log1p(inputs.counts), *sums]
    scores = _standard(columns)
    if len(scores) > 1:
        mixing = np.random.default_rng(0).normal(size=(MIXTURES, len(scores))).astype(np.float32)
        scores = np.concatenate([scores, _standard(mixing @ scores)])
    return np.minimum(RANKS * ndtr(scores), RANKS - 1).astype(np.uint8)


def agreement(ranks: np.ndarray, first: np.ndarray, second: np.ndarray) -> Agreement:
    """Between the first rows and the rest, which have these weights. Only their shapes are compared.

    >>> values = np.random.default_rng(0).normal(size=(2000, 1))
    >>> ones, tilted = np.ones(1000), np.exp(0.3 * values[1000:, 0])
    >>> [agreement(ranks_of(Inputs(values)), ones, weights).p_value < 0.001 for weights in (ones, tilted)]
    [False, True]
    """
    weights = np.concatenate([first / first.sum(), -second / second.sum()])
    squares = weights**2
    orders = np.arange(1, 1 + np.clip(1 / squares.sum() // FEWEST, 1, ORDERS))
    basis = np.cos(np.pi * np.outer(orders, np.arange(RANKS) + 0.5) / RANKS)
    chi2, freedom = np.zeros((2, len(ranks)))
    for i, rank in enumerate(ranks):
        difference, variance = np.bincount(rank, weights, RANKS), np.bincount(rank, squares, RANKS)
        centred = basis - np.average(basis, axis=1, weights=variance, keepdims=True)
        spreads, axes = np.linalg.eigh(centred * variance @ centred.T)
        used = spreads > FEWEST * squares.mean() / 4  # a feature with few values has fewer degrees of freedom
        chi2[i], freedom[i] = ((axes.T @ centred @ difference)[used] ** 2 / spreads[used]).sum(), used.sum()
    least = chdtrc(np.maximum(freedom, 1), chi2).min()
    trials = max(np.count_nonzero(freedom), 1)
    return Agreement(float(chi2.sum() / max(freedom.sum(), 1)), float(min(least * trials, 1)))


def _standard(columns: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    table = np.asarray(columns, np.float32)
    return (table - table.mean(axis=1, keepdims=True)) / np.maximum(table.std(axis=1, keepdims=True), 1e-6)

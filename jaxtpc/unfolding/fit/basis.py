"""Functions of one level's events: a row of hats (linear B-splines) along each feature, and products of features.

At particle level they are the terms of log ν. At detector level their totals are the statistics that are fitted.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxtpc.nn.batches import Inputs
from jaxtpc.unfolding.fit.design import Design

REACH, GRID = 4.5, 1024  # features are cut at so many standard deviations, and that range is tabulated in so many steps
RANK_SHARE = 0.65  # of the knots are spread by rank, for the bulk; the rest evenly, for the tails
CHANGE_SHARE, SMALL_CHANGE = 0.5, 0.02  # of the knots move to where the weights change, if that is by more than this
TAIL_EVENTS = 3  # beyond each outer knot
MOST_PAIRS = 120


def features_of(inputs: Inputs) -> np.ndarray:
    """The encoded features; and of any particles, the number and each column's mean by pT."""
    if inputs.counts is None or inputs.particles is None:
        return inputs.features
    ends = np.append(0, inputs.counts.cumsum())
    by_share = sparse.csr_array((inputs.share, np.arange(ends[-1]), ends), (len(inputs.counts), ends[-1]))
    return np.column_stack([inputs.features, np.log1p(inputs.counts, dtype=np.float32), by_share @ inputs.particles])


class Basis(NamedTuple):
    """Features are standardised by `centre` and `spread`. `places` (features, GRID + 1) then maps each onto the range
    from 0 to `cells`, where the whole numbers are the knots. `pairs` (2, products) names the features to multiply."""

    centre: np.ndarray
    spread: np.ndarray
    places: np.ndarray
    cells: int
    pairs: np.ndarray

    @staticmethod
    def learn(features: np.ndarray, cells: int) -> "Basis":
        """With no pairs yet."""
        centre, spread = features.mean(axis=0, dtype=float), np.maximum(features.std(axis=0, dtype=float), 1e-6)
        basis = Basis(centre, spread, np.zeros((len(centre), GRID + 1)), cells, np.zeros((2, 0), int))
        tail = min(TAIL_EVENTS / len(features), 0.1)
        for row, steps in zip(basis.places, basis._steps(features).T, strict=True):
            rank = np.append(0, np.bincount(steps.astype(int), minlength=GRID).cumsum()) / len(steps)
            even = np.append(0, ((rank[1:] > tail) & (rank[:-1] < 1 - tail)).cumsum())
            row[:] = cells * (RANK_SHARE * rank + (1 - RANK_SHARE) * even / even[-1])
        return basis

    def following(self, features: np.ndarray, change: np.ndarray) -> "Basis":
        """With the knots drawn together where weights that sum to 1 have changed."""
        knots, places = np.arange(self.cells + 1), []
        for row, place in zip(self.places, self._places(features).T, strict=True):
            moved = np.append(0, abs(np.bincount(place.astype(int), change, self.cells)).cumsum())
            share = CHANGE_SHARE / (moved[-1] + SMALL_CHANGE)
            places.append((1 - share * moved[-1]) * row + share * self.cells * np.interp(row, knots, moved))
        return self._replace(places=np.array(places))

    @property
    def has_too_many_pairs(self) -> bool:
        return len(self.centre) * (len(self.centre) - 1) > 2 * MOST_PAIRS

    def with_pairs(self, features: np.ndarray, contrast: np.ndarray) -> "Basis":
        """Every pair; or, of too many, those whose product has the most significant total under these weights."""
        pairs = np.array(np.triu_indices(len(self.centre), 1))
        if self.has_too_many_pairs:
            x, contrast = self.standard(features), contrast.astype(np.float32)[:, None]
            significance = (x.T @ (contrast * x)) ** 2 / ((x**2).T @ (contrast * x) ** 2 + 1e-30)
            pairs = pairs[:, np.sort(np.argsort(-significance[*pairs])[:MOST_PAIRS])]
        return self._replace(pairs=pairs)

    def standard(self, features: np.ndarray) -> np.ndarray:
        return np.clip((features - self.centre.astype(np.float32)) / self.spread.astype(np.float32), -REACH, REACH)

    def statistics(self, features: np.ndarray) -> Design:
        """The hats, then the products of the pairs."""
        x = self.standard(features)
        return Design(self._hats(features), x.take(self.pairs[0], axis=1) * x.take(self.pairs[1], axis=1))

    def terms(self, features: np.ndarray) -> Design:
        """The statistics, then each feature, its square, and 1: the log ratio of two normals needs no hat."""
        x = self.standard(features)
        return self.statistics(features).with_columns(np.column_stack([x, (x**2 - 1) / 2, np.ones_like(x[:, 0])]))

    def _steps(self, features: np.ndarray) -> np.ndarray:
        return np.minimum((self.standard(features) + REACH) * (GRID / (2 * REACH)), GRID - 1e-3)

    def _places(self, features: np.ndarray) -> np.ndarray:
        steps, table = self._steps(features), self.places.astype(np.float32).ravel()
        whole = np.floor(steps)
        index = whole.astype(np.int32) + np.arange(0, len(table), GRID + 1, dtype=np.int32)
        return np.minimum(table[index] + np.diff(table)[index] * (steps - whole), self.cells - 1e-3)

    def _hats(self, features: np.ndarray) -> sparse.csr_array:
        places, knots = self._places(features), self.cells + 1
        whole, (events, count) = np.floor(places), places.shape
        first = whole.astype(np.int32) + np.arange(0, count * knots, knots, dtype=np.int32)
        heights, columns = np.stack([1 + whole - places, places - whole], -1), np.stack([first, first + 1], -1)
        starts = np.arange(0, heights.size + 1, 2 * count, dtype=sparse.get_index_dtype(maxval=heights.size))
        return sparse.csr_array((heights.ravel(), columns.ravel(), starts), (events, count * knots))

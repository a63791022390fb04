"""Functions of one level's events: curves of hats (linear B-splines) along the features, and products of features.

At particle level they are the terms of log ν. At detector level their totals are the statistics that are fitted.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxtpc.nn.batches import Inputs, indicators_of
from jaxtpc.parallel.blocks import BLOCK, in_blocks, sum_of_blocks
from jaxtpc.unfolding.fit.design import Design, hats_at
from jaxtpc.unfolding.products import Products

REACH, GRID = 4.5, 1024  # features are cut at so many standard deviations, and that range is tabulated in so many steps
RANK_SHARE = 0.65  # of the knots are spread by rank, for the bulk; the rest evenly, for the tails
REFINED_SHARE, TAIL_KNOTS = 0.5, 0.05  # of the knots move into a cluster; and count as a tail, at either end
TAIL_EVENTS = 3  # beyond each outer knot
MOST_PAIRS = 120
LEAST_DIVERGENCE = 0.3  # in nats: what a further feature must add, to help locate a cluster
MOST_LOCAL = 3  # features that locate a cluster
ENVELOPE = 1.3  # times the cluster's width


def features_of(inputs: Inputs) -> np.ndarray:
    """The encoded features; and of any particles, the number and each column's mean by pT."""
    if inputs.counts is None or inputs.particles is None:
        return inputs.features
    counts, kinds, starts = inputs.counts, inputs.kinds, np.append(0, inputs.counts.cumsum())
    given, graded, share = inputs.features.shape[1], inputs.particles, np.asarray(inputs.share)
    found = np.zeros((len(counts), given + 1 + graded.shape[1] + inputs.indicators), np.float32)

    def fill(events: slice) -> None:
        ends = starts[events.start : events.stop + 1]
        own, size = slice(ends[0], ends[-1]), ends[-1] - ends[0]
        by_share = sparse.csr_array((share[own], np.arange(size), ends - ends[0]), (len(ends) - 1, size))
        columns = [graded[own], *([] if kinds is None else [indicators_of(kinds[own], inputs.indicators)])]
        means = [by_share @ each for each in columns]
        found[events] = np.column_stack([inputs.features[events], np.log1p(counts[events]), *means])

    in_blocks(fill, len(counts), BLOCK // 8)
    return found


def curves_for(inputs: Inputs) -> int:
    """How many of the `features_of` them get a curve. Beside features of the user's, the particles' means get none."""
    if inputs.particles is None:
        return inputs.features.shape[1]
    return 1 + (inputs.features.shape[1] or inputs.particles.shape[1] + inputs.indicators)


class Basis(NamedTuple):
    """Features are standardised by `centre` and `spread`. `pairs` (2, products) names those to multiply.

    Each curve runs `along` one feature, which `places` (curves, GRID + 1) maps onto the range from 0 to `cells`, where
    the whole numbers are the knots. The first features have a curve each. Any further one is local: it is multiplied
    by a Gaussian in other features, whose mean and precision are in `envelopes` (local curves, 2, features).
    """

    centre: np.ndarray
    spread: np.ndarray
    pairs: np.ndarray
    cells: int
    along: np.ndarray
    places: np.ndarray
    envelopes: np.ndarray

    @staticmethod
    def learn(features: np.ndarray, curves: int, cells: int) -> "Basis":
        """With `curves` along so many of the first features, and no pair and no local curve yet."""
        centre = features.mean(axis=0, dtype=float)
        squares = sum_of_blocks(lambda rows: ((features[rows] - centre) ** 2).sum(axis=0), len(features))
        spread = np.maximum(np.sqrt(squares / len(features)), 1e-6)
        tail, places = min(TAIL_EVENTS / len(features), 0.1), np.zeros((curves, GRID + 1))
        envelopes = np.zeros((0, 2, len(centre)), np.float32)
        basis = Basis(centre, spread, np.zeros((2, 0), int), cells, np.arange(curves), places, envelopes)
        for row, rank in zip(places, map(_ranks, basis.standard(features).T), strict=False):
            even = np.append(0, ((rank[1:] > tail) & (rank[:-1] < 1 - tail)).cumsum())
            row[:] = cells * (RANK_SHARE * rank + (1 - RANK_SHARE) * even / even[-1])
        return basis

    @property
    def curved(self) -> int:
        """How many features have a curve of their own."""
        return len(self.along) - len(self.envelopes)

    def with_refined_knots(self, cluster: np.ndarray, weights: np.ndarray) -> "Basis":
        """With finer knots where the features of a `cluster` of events lie, unless that is a tail, which has them."""
        x = self.standard(cluster)
        ranks = np.array([_ranks(column, weights) for column in x.T[self.along]])
        low, high = np.quantile(self._places(x) / self.cells, [0.1, 0.9], axis=0)
        share = np.where((low > TAIL_KNOTS) & (high < 1 - TAIL_KNOTS), REFINED_SHARE, 0)[:, None]
        return self._replace(places=(1 - share) * self.places + share * self.cells * ranks)

    def with_local_curves(self, features: np.ndarray, is_inside: np.ndarray) -> "Basis":
        """With local curves through a cluster of the events, if it takes several features to locate it."""
        x = self.standard(features)
        cluster, chosen = x[is_inside], _locating(x[is_inside, : self.curved], x[:, : self.curved])
        if len(chosen) == 1:
            return self
        low, centre, high = np.quantile(cluster, [0.16, 0.5, 0.84], axis=0)
        precision, basis = np.maximum(ENVELOPE * (high - low) / 2, 0.05) ** -2, self
        for feature in chosen:
            envelope = np.array([centre, precision * np.isin(range(len(centre)), [*{*chosen} - {feature}])], np.float32)
            within = _envelope(x, *envelope)
            places = self.cells * _ranks(x[:, feature], within / within.sum() + is_inside / len(cluster))
            basis = basis._replace(
                along=np.append(basis.along, feature),
                places=np.vstack([basis.places, places]),
                envelopes=np.concatenate([basis.envelopes, [envelope]]),
            )
        return basis

    def with_pairs(self, features: np.ndarray, weights: Callable[[], np.ndarray]) -> "Basis":
        """Every pair; or, of too many, those whose product has the most significant total under these `weights`."""
        pairs = np.array(np.triu_indices(self.curved, 1))
        if pairs.shape[1] > MOST_PAIRS:
            x, contrast = self.standard(features), weights().astype(np.float32)[:, None]
            significance = (x.T @ (contrast * x)) ** 2 / ((x**2).T @ (contrast * x) ** 2 + 1e-30)
            pairs = pairs[:, np.sort(np.argsort(-significance[*pairs])[:MOST_PAIRS])]
        return self._replace(pairs=pairs)

    def standard(self, features: np.ndarray) -> np.ndarray:
        x = features - self.centre.astype(np.float32)
        x /= self.spread.astype(np.float32)
        return x.clip(-REACH, REACH, out=x)

    def statistics(self, features: np.ndarray) -> Design:
        """The hats, then the products of the pairs, and the features that have no curve."""
        return self._design(features, squared=0, alone=np.arange(1 + self.curved, 1 + len(self.centre)))

    def terms(self, features: np.ndarray) -> Design:
        """The statistics, then each other feature, its square, and 1: the log ratio of two normals needs no hat."""
        curved, plain, squares = np.split(
            1 + np.arange(len(self.centre) + self.curved), [self.curved, len(self.centre)]
        )
        return self._design(features, self.curved, alone=np.concatenate([plain, curved, squares, [0]]))

    def _design(self, features: np.ndarray, squared: int, alone: np.ndarray) -> Design:
        """The dense columns' factors are 1, the features, and (x² - 1) / 2 for the first few that are `squared`. Those
        that stand `alone` follow the pairs."""
        factors = np.ones((1 + len(self.centre) + squared, len(features)), np.float32)

        def block(rows: slice) -> sparse.csr_array:
            x = self.standard(features[rows])
            sizes = np.ones((len(x), len(self.along)), np.float32)
            for curve, envelope in enumerate(self.envelopes, self.curved):
                sizes[:, curve] = _envelope(x, *envelope)
            factors[1:, rows] = np.vstack([x.T, (x.T[:squared] ** 2 - 1) / 2])
            return hats_at(self._places(x), sizes, knots)

        knots = int(self.cells) + 1
        return Design(in_blocks(block, len(features)), Products(factors, 1 + self.pairs).with_factors(alone), knots)

    def _places(self, x: np.ndarray) -> np.ndarray:
        steps, table = _steps(x.take(self.along, axis=1)), self.places.astype(np.float32).ravel()
        whole = np.floor(steps)
        index = whole.astype(np.int32) + np.arange(0, len(table), GRID + 1, dtype=np.int32)
        return np.minimum(table[index] + np.diff(table)[index] * (steps - whole), int(self.cells) - 1e-3)


def _steps(x: np.ndarray) -> np.ndarray:
    return np.minimum((x + REACH) * (GRID / (2 * REACH)), GRID - 1e-3)


def _ranks(x: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The share of the events below each point of the grid."""
    below = np.append(0, np.bincount(_steps(x).astype(int), weights, GRID).cumsum())
    return below / below[-1]


def _envelope(x: np.ndarray, centre: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """A Gaussian that ends at three standard deviations."""
    return np.maximum(np.exp(-np.minimum((x - centre) ** 2 @ precision, 3**2) / 2) - np.exp(-(3**2) / 2), 0)


def _locating(cluster: np.ndarray, everything: np.ndarray) -> list[int]:
    """Features in turn, each adding the most to the Kullback-Leibler divergence between two normal approximations."""
    shift, ridge = cluster.mean(axis=0) - everything.mean(axis=0), 0.01 * np.eye(cluster.shape[1])
    inner, outer = (np.cov(each.T) + ridge for each in (cluster, everything))

    def divergence(features: list[int]) -> float:
        own, whole = (each[np.ix_(features, features)] for each in (inner, outer))
        ratio = np.linalg.solve(whole, own)
        distance = shift[features] @ np.linalg.solve(whole, shift[features])
        return (np.trace(ratio) - len(features) - np.linalg.slogdet(ratio)[1] + distance) / 2

    chosen: list[int] = []
    while len(chosen) < min(MOST_LOCAL, len(shift)):
        best = max(([*chosen, k] for k in range(len(shift)) if k not in chosen), key=divergence)
        if chosen and divergence(best) < divergence(chosen) + LEAST_DIVERGENCE:
            break
        chosen = best
    return chosen

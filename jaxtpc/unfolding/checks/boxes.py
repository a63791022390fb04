"""A greedy search for boxes in the detector-level features where the data exceed the simulation."""

from collections.abc import Collection, Iterator, Sequence
from math import comb
from typing import NamedTuple

import numpy as np
from scipy.special import kl_div, log_ndtr

from jaxtpc.unfolding.samples import Sample
from jaxtpc.unfolding.weights import typical_weight

TAILS = np.array([0.0003, 0.001, 0.003, 0.01])
QUANTILES = np.concatenate([TAILS, np.linspace(0.025, 0.975, 39), 1 - TAILS[::-1]])
MOST_CUTS, MOST_BOXES = 3, 3
SIGMAS, LEAST_SIGMAS = 5, 4  # the least local significance: of a box that is named, and of a candidate
WINDOWS = 200  # the effective trials of one cut, as measured in noise
CANDIDATE = 0.2  # the greatest chance of a candidate


class _Cut(NamedTuple):
    low: int
    high: int
    passed: np.ndarray


class Box(NamedTuple):
    """Its cuts in words, their number, and which of the `observed` and the `simulated` events are inside. The
    `significance` is local, and `chance` is that of noise giving one like it anywhere."""

    region: str
    cuts: int
    observed: np.ndarray
    simulated: np.ndarray
    significance: float
    chance: float

    def is_significant(self, level: float) -> bool:
        return self.significance >= SIGMAS and self.chance <= level


class BoxSearch(NamedTuple):
    """For each feature, the `edges` at which it may be cut, and the `bins` of the observed rows, then the simulated."""

    edges: dict[str, np.ndarray]
    bins: dict[str, np.ndarray]

    @staticmethod
    def of(observed: Sample, sim: Sample, angles: Collection[str] = ()) -> "BoxSearch":
        edges, bins = {}, {}
        for name, seen, simulated in zip(sim.names, observed.features.T, sim.features.T, strict=True):
            if name in angles:  # the data's origin may differ
                origin = (np.nanmin(simulated) + np.nanmax(simulated)) / 2 - np.pi
                seen, simulated = ((each - origin) % (2 * np.pi) + origin for each in (seen, simulated))
            if (present := ~np.isnan(seen)).any():
                inner = np.unique(np.quantile(seen[present], QUANTILES, method="nearest"))
                edges[name] = np.concatenate([[-np.inf], inner, [np.inf, np.nan]])  # the last bin is for missing values
                above = np.searchsorted(edges[name][:-1], np.concatenate([seen, simulated]), "right")
                bins[name] = (above - 1).astype(np.uint8)
        return BoxSearch(edges, bins)

    def __call__(self, observed: np.ndarray, expected: Sequence[np.ndarray]) -> Iterator[Box]:
        """Candidates that share no event. The k-th cut is chosen against the k-th of the `expected` weights, and a box
        is judged against the last."""
        contrasts = [np.concatenate([observed, -part]) for part in expected]
        free = contrasts[-1] != 0
        for _ in range(MOST_BOXES * bool(self.bins)):
            cuts: dict[str, _Cut] = {}
            found = []
            for contrast in contrasts:
                if len(cuts) < len(self.bins):
                    cuts = self._with_best_cut(cuts, free, contrast)
                for name in list(cuts)[: len(cuts) - 1]:  # each was chosen without the later ones
                    cuts = self._with_best_cut({other: cuts[other] for other in cuts if other != name}, free, contrast)
                inside = _within(cuts, free)
                totals = _totals(contrasts[-1][inside])
                significance = float(_significance(totals, _typical(contrasts[-1][_within(cuts, free, -1)])))
                trials = comb(len(self.bins), len(cuts)) * WINDOWS ** len(cuts)
                found.append((log_ndtr(-significance) + np.log(trials), significance, cuts, inside))
            log_chance, significance, cuts, inside = min(found, key=lambda each: each[0])
            if significance < LEAST_SIGMAS or log_chance > np.log(CANDIDATE):
                return
            free &= ~inside
            cuts = {name: cut for name, cut in cuts.items() if not cut.passed.all()}
            words = (_in_words(name, *self.edges[name][list(cuts[name][:2])]) for name in self.bins if name in cuts)
            yield Box(
                " and ".join(words),
                len(cuts),
                inside[: len(observed)],
                inside[len(observed) :],
                significance,
                np.exp(log_chance),
            )

    def _with_best_cut(self, cuts: dict[str, _Cut], free: np.ndarray, contrast: np.ndarray) -> dict[str, _Cut]:
        rows = np.flatnonzero(_within(cuts, free))
        own = contrast[rows]
        is_expected, sizes, typical = own < 0, (abs(own), own**2), _typical(own)

        def best_along(name: str) -> tuple[float, str, int, int]:
            count = len(self.edges[name]) - 1
            place = (self.bins[name][rows] + np.uint8(count) * is_expected).astype(np.intp)
            sums = np.array([np.bincount(place, each, 2 * count).reshape(2, -1) for each in sizes]).reshape(4, -1)
            below, (lows, highs) = np.pad(sums.cumsum(axis=1), [(0, 0), (1, 0)]), np.triu_indices(count + 1, 1)
            significance = _significance(below[:, highs] - below[:, lows], typical)
            best = significance.argmax()
            return significance[best], name, int(lows[best]), int(highs[best])

        _, name, low, high = max(map(best_along, (name for name in self.bins if name not in cuts)))
        return cuts | {name: _Cut(low, high, (low <= self.bins[name]) & (self.bins[name] < high))}


def _within(cuts: dict[str, _Cut], free: np.ndarray, count: int | None = None) -> np.ndarray:
    return np.logical_and.reduce([free, *(cut.passed for cut in list(cuts.values())[:count])])


def _totals(contrast: np.ndarray) -> np.ndarray:
    """Of the weights on the data's side and on the simulation's, then of their squares."""
    sides = _sides(contrast)
    return np.array([(side**power).sum() for power in (1, 2) for side in sides])


def _sides(contrast: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.maximum(contrast, 0), np.maximum(-contrast, 0)


def _typical(contrast: np.ndarray) -> np.ndarray:
    """The weight on each side; that of a side with no event is 1."""
    return np.array([typical_weight(side) or 1 for side in _sides(contrast)])


def _significance(totals: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Li and Ma's (Astrophys. J. 272, 317), from the `_totals`, as effective counts.

    A box may be a gap between heavy simulated events, so each side's weight is drawn towards the `typical` one around
    the box by one such event.
    """
    on, off = np.maximum(totals[:2], 0)
    unit_on, unit_off = ((totals[2 + i] + typical[i] ** 2) / (totals[i] + typical[i]) for i in (0, 1))
    common = (on / unit_on + off / unit_off) / (1 / unit_on + 1 / unit_off)
    deviance = 2 * (kl_div(on, common) / unit_on + kl_div(off, common) / unit_off)
    return np.sign(on - off) * np.sqrt(np.maximum(deviance, 0))


def _in_words(name: str, low: float, high: float) -> str:
    """
    >>> _in_words("mass", 12.0, 16.5), _in_words("mass", -np.inf, 3.0)
    ('12 ≤ mass < 16.5', 'mass < 3')
    """
    if low == np.inf:
        return f"no {name}"
    cut = f"{low:.4g} ≤ " * bool(np.isfinite(low)) + name + f" < {high:.4g}" * bool(np.isfinite(high))
    return f"({cut} or none)" if np.isnan(high) else cut

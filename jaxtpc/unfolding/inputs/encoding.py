"""Automatic preprocessing: every column becomes standard normal by rank, whatever its units and tails."""

from collections.abc import Callable, Collection
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from jaxtpc.errors import InputError
from jaxtpc.jets import Particles
from jaxtpc.nn.batches import Inputs, indicators_of
from jaxtpc.parallel.blocks import in_blocks
from jaxtpc.unfolding.samples import Sample

KNOTS = 33
LEARN_FROM = 100_000  # values of a column
MOST_KINDS = 20  # a particle column with no more distinct values, such as the PDG id, names kinds of particle


class Scores(NamedTuple):
    """For a set of columns: the quantiles (columns, KNOTS), their normal scores, and which are angles."""

    knots: np.ndarray
    scores: np.ndarray
    periodic: np.ndarray

    @staticmethod
    def learn(columns: dict[str, np.ndarray], angles: Collection[str]) -> "Scores":
        """Knots evenly spaced in normal score, as far out as there are values. Ties share their middle rank."""
        normal, knots, scores = NormalDist(), np.empty((len(columns), KNOTS)), np.empty((len(columns), KNOTS))
        for i, (name, values) in enumerate(columns.items()):
            column = np.sort(_some(values[~missing] if (missing := np.isnan(values)).any() else values))
            if name in angles and abs(column).max() > 4 * np.pi:
                raise InputError(f"the angle {name!r} reaches {abs(column).max():.4g}; give it in radians")
            reach = normal.inv_cdf(0.5 / len(column))
            knots[i] = column[[int(normal.cdf(z) * len(column)) for z in np.linspace(reach, -reach, KNOTS)]]
            ranks = (np.searchsorted(column, knots[i], "left") + np.searchsorted(column, knots[i], "right")) / 2
            scores[i] = [normal.inv_cdf(rank / len(column)) for rank in ranks]
        return Scores(knots, scores, np.array([name in angles for name in columns], bool))

    def __call__(self, i: int, column: np.ndarray) -> list[np.ndarray]:
        if not self.periodic[i]:
            return [np.interp(column, self.knots[i], self.scores[i])]
        # The cosine and the sine, each scaled to the simulation's spread: an angle may fill a sliver of the circle.
        density = np.exp(-(self.scores[i] ** 2) / 2)
        encoded = []
        for part in (np.cos, np.sin):
            mean = np.average(part(self.knots[i]), weights=density)
            spread = np.sqrt(np.average((part(self.knots[i]) - mean) ** 2, weights=density))
            encoded.append(np.arcsinh((part(column) - mean) / max(spread, 1e-6)))
        return encoded


class Encoding(NamedTuple):
    """`optional` marks the features that get an indicator of absence. `kinds` holds the particles' (column, value)
    pairs that each become an indicator. The particles' last column is their share of the pT. With
    `collections`, each of which has a name and so many columns, those of all are numbered end to end."""

    features: Scores
    optional: np.ndarray
    particles: Scores
    kinds: np.ndarray
    collections: tuple[tuple[str, int], ...] = ()

    @staticmethod
    def learn(sample: Sample, angles: Collection[str] = ()) -> "Encoding":
        """
        >>> from jaxtpc.unfolding.samples import sample_of
        >>> sample = sample_of(np.geomspace(1, 1e6, 1001))
        >>> Encoding.learn(sample)(sample).features[[159, 500, 841], 0].round(1) + 0
        array([-1.,  0.,  1.], dtype=float32)
        """
        values = (column for each in sample.particle_sets.values() for column in _columns(each))
        columns = dict(zip(particle_column_names(sample), values, strict=True))
        widths = {name: each.values.shape[1] + 1 for name, each in sample.particle_sets.items()}
        inner = [0 < place < width - 1 for width in widths.values() for place in range(width)]
        distinct = {i: _distinct(column) for i, column in enumerate(columns.values()) if inner[i]}
        kinds = [(i, value) for i, values in distinct.items() if len(values) <= MOST_KINDS for value in values]
        return Encoding(
            Scores.learn(dict(zip(sample.names, sample.features.T, strict=True)), angles),
            np.isin(sample.names, sample.optional),
            Scores.learn(columns, angles),
            np.reshape(kinds, (-1, 2)),
            tuple(widths.items()) if sample.collections else (),
        )

    def __call__(self, sample: Sample) -> Inputs:
        def encoded(rows: slice) -> np.ndarray:
            columns = sample.features[rows].T
            parts = [part for i, column in enumerate(columns) for part in self.features(i, column)]
            return np.nan_to_num(_matrix([*parts, *np.isnan(columns[self.optional])], columns.shape[1]))

        features = _stacked(encoded, len(sample))
        if not len(self.particles.knots):
            return Inputs(features)
        sets, first = [], 0
        for name, width in self.collections or [("particles", len(self.particles.knots))]:
            if (given := sample.particle_sets.get(name)) is None or given.values.shape[1] != width - 1:
                raise InputError(f"needs {name} with {width - 1} columns, like the simulation's")
            sets.append(self._with_particles(features, given, first))
            first += width
        return _merged(sets) if self.collections else sets[0]

    def _with_particles(self, features: np.ndarray, given: Particles, first: int) -> Inputs:
        """Their columns are numbered from `first`."""
        columns = dict(enumerate(_columns(given), first))
        kinds = [(int(i), value) for i, value in self.kinds if int(i) in columns]
        coded, count = list(dict(kinds)), len(given.values)

        def graded(rows: slice) -> np.ndarray:
            parts = [part for i in columns if i not in coded for part in self.particles(i, columns[i][rows])]
            return _matrix(parts, rows.stop - rows.start)

        def numbered(rows: slice) -> np.ndarray:
            """A value that the simulation lacks has the number past the last indicator."""
            found = np.full((rows.stop - rows.start, len(coded)), len(kinds), np.min_scalar_type(len(kinds)))
            for place, i in enumerate(coded):
                numbers = np.flatnonzero([column == i for column, _ in kinds])
                known, own = np.array([kinds[number][1] for number in numbers]), columns[i][rows]
                nearest = np.searchsorted(known[:-1], own)
                found[:, place] = np.where(known[nearest] == own, numbers[nearest], len(kinds))
            return found

        share = columns[max(columns)].astype(np.float32)
        return Inputs(features, _stacked(graded, count), share, given.counts, _stacked(numbered, count), len(kinds))


def particle_column_names(sample: Sample) -> list[str]:
    return [f"{name}_{i}" for name, each in sample.particle_sets.items() for i in range(each.values.shape[1] + 1)]


def _columns(particles: Particles) -> list[np.ndarray]:
    return [*particles.values.T, particles.pt_share()]


def _distinct(column: np.ndarray) -> np.ndarray:
    """All of the values, or over `MOST_KINDS` of them."""
    early = pd.unique(column[:LEARN_FROM])
    return np.sort(early if len(early) > MOST_KINDS else pd.unique(column))


def _merged(sets: list[Inputs]) -> Inputs:
    """Several collections as one, in which each has columns of its own and one that marks it. Each one's number and
    means join the features, so that the fit has terms for every collection alike."""
    features, graded, shares, counts, kinds, indicators = zip(*sets, strict=True)
    values = list(map(np.hstack, zip(graded, map(indicators_of, kinds, indicators), strict=True)))
    summaries = []
    for own, count in zip(values, counts, strict=True):
        total = Particles(own, count).total
        summaries += [np.log1p(count), *(total(column) / np.maximum(count, 1) for column in own.T)]
    order = np.argsort(np.concatenate([np.repeat(np.arange(len(count)), count) for count in counts]), kind="stable")
    marked = linalg.block_diag(*(np.pad(own, [(0, 0), (0, 1)], constant_values=1) for own in values))
    widened = np.hstack([features[0], _matrix(summaries, len(features[0]))])
    return Inputs(widened, marked[order], np.concatenate(shares)[order], np.sum(counts, axis=0))


def _stacked(block: Callable[[slice], np.ndarray], rows: int) -> np.ndarray:
    """The blocks of a matrix, end to end."""
    empty = block(slice(0, 0))
    whole = np.empty((rows, empty.shape[1]), empty.dtype)
    in_blocks(lambda own: np.copyto(whole[own], block(own)), rows)
    return whole


def _matrix(columns: list[np.ndarray], rows: int) -> np.ndarray:
    return np.ascontiguousarray(np.array(columns, np.float32).reshape(len(columns), rows).T)


def _some(column: np.ndarray) -> np.ndarray:
    """A random choice: every k-th particle would miss whole slots of events that all have the same number."""
    if len(column) > LEARN_FROM:
        return column[np.random.default_rng(0).integers(len(column), size=LEARN_FROM)]
    return column if len(column) else np.zeros(1)

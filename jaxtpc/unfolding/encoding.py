"""Automatic preprocessing: every column becomes standard normal by rank, whatever its units and tails."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError
from jaxtpc.nn.batches import Inputs
from jaxtpc.unfolding.samples import Sample

KNOTS = 33
LEARN_FROM = 100_000  # values of a column
MOST_KINDS = 20  # a particle column with no more distinct values, such as the PDG id, names kinds of particle


class Encoding(NamedTuple):
    """Quantiles (columns, KNOTS) of the features and of the particles' columns, and the normal scores of each.

    `kinds` holds the (column, value) pairs that each become an indicator. The particles' last column is their
    share of the pT.
    """

    knots: np.ndarray
    scores: np.ndarray
    particle_knots: np.ndarray
    particle_scores: np.ndarray
    kinds: np.ndarray

    @staticmethod
    def learn(sample: Sample) -> "Encoding":
        """
        >>> sample = Sample(("pt",), np.geomspace(1, 1e6, 1001)[:, None])
        >>> Encoding.learn(sample)(sample).features[[159, 500, 841], 0].round(1) + 0
        array([-1.,  0.,  1.], dtype=float32)
        """
        columns = _particle_columns(sample)
        distinct = {i: np.sort(pd.unique(column)) for i, column in enumerate(columns[:-1]) if i}
        kinds = [(i, value) for i, values in distinct.items() if len(values) <= MOST_KINDS for value in values]
        return Encoding(*_quantiles(list(sample.features.T)), *_quantiles(columns), np.reshape(kinds, (-1, 2)))

    def __call__(self, sample: Sample) -> Inputs:
        features = np.empty(sample.features.shape, np.float32)
        for i, column in enumerate(sample.features.T):
            features[:, i] = np.interp(column, self.knots[i], self.scores[i])
        if not len(self.particle_knots):
            return Inputs(features)
        columns = _particle_columns(sample)
        if sample.particles is None or len(columns) != len(self.particle_knots):
            raise InputError(f"needs particles with {len(self.particle_knots) - 1} columns, like the simulation's")
        encoded = [
            np.interp(column, self.particle_knots[i], self.particle_scores[i])
            for i, column in enumerate(columns)
            if i not in self.kinds[:, 0]
        ]
        encoded += [columns[int(i)] == value for i, value in self.kinds]
        particles = np.ascontiguousarray(np.array(encoded, np.float32).T)
        return Inputs(features, particles, columns[-1].astype(np.float32), sample.particles.counts)


def _particle_columns(sample: Sample) -> list[np.ndarray]:
    return [] if sample.particles is None else [*sample.particles.values.T, sample.particles.pt_share()]


def _some(column: np.ndarray) -> np.ndarray:
    """A random choice: every k-th particle would miss whole slots of events that all have the same number."""
    if len(column) > LEARN_FROM:
        return column[np.random.default_rng(0).integers(len(column), size=LEARN_FROM)]
    return column if len(column) else np.zeros(1)


def _quantiles(columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Knots evenly spaced in normal score, as far out as there are values. Ties share their middle rank."""
    normal, knots, scores = NormalDist(), np.empty((len(columns), KNOTS)), np.empty((len(columns), KNOTS))
    for i, column in enumerate(np.sort(_some(column)) for column in columns):
        reach = normal.inv_cdf(0.5 / len(column))
        knots[i] = column[[int(normal.cdf(z) * len(column)) for z in np.linspace(reach, -reach, KNOTS)]]
        ranks = (np.searchsorted(column, knots[i], "left") + np.searchsorted(column, knots[i], "right")) / 2
        scores[i] = [normal.inv_cdf(rank / len(column)) for rank in ranks]
    return knots, scores

"""The detector-level statistics of the observed and the simulated events, and the noise of their difference."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg

from jaxtpc.unfolding.fit.basis import Basis
from jaxtpc.unfolding.fit.design import Design
from jaxtpc.unfolding.weights import typical_weight

MOST_BINS, FEWEST_BINS, BINS_IN_ALL = 48, 12, 320  # between the hats: along one feature, and along all
EVENTS_A_CELL = 25  # of the smaller sample, so that each statistic is nearly normal
LEAST_VARIANCE = 1.0  # in events: a count of next to none is far from normal
RIDGE = 1e-3  # each feature's hats sum to 1, so their covariance is singular


class Noise(NamedTuple):
    """The `covariance` of the statistics' residuals, and the Cholesky `root` of a slightly larger one."""

    covariance: np.ndarray
    root: np.ndarray

    def whitened(self, values: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self.root, values, lower=True, check_finite=False)

    def solved(self, values: np.ndarray) -> np.ndarray:
        return linalg.cho_solve((self.root, True), values, check_finite=False)


class Statistics(NamedTuple):
    basis: Basis
    observed: Design
    sim: Design

    @staticmethod
    def of(features: np.ndarray, curves: int, observed: np.ndarray, sim: np.ndarray) -> "Statistics":
        """The `features` are those of the observed rows, then of the simulated, which have these weights."""
        events = min(np.count_nonzero(observed), np.count_nonzero(sim))
        cells = np.clip(BINS_IN_ALL // curves, FEWEST_BINS, MOST_BINS)
        contrast = np.concatenate([observed / observed.sum(), -sim / sim.sum()])
        basis = Basis.learn(features[contrast != 0], curves, int(np.clip(events // EVENTS_A_CELL, 2, cells)))
        return Statistics.on(basis.with_pairs(features, lambda: contrast), features, len(observed))

    @staticmethod
    def on(basis: Basis, features: np.ndarray, observed_rows: int) -> "Statistics":
        return Statistics(basis, *map(basis.statistics, np.split(features, [observed_rows])))

    def with_columns(self, extra: np.ndarray) -> "Statistics":
        observed, sim = np.split(extra, [self.observed.events])
        return Statistics(self.basis, self.observed.with_columns(observed), self.sim.with_columns(sim))

    def residuals(self, observed: np.ndarray, sim: np.ndarray) -> np.ndarray:
        return self.observed.totals(observed) - self.sim.totals(sim)

    def noise(self, observed: np.ndarray, sim: np.ndarray) -> Noise:
        """Σ w² ψ ψᵀ over both samples, for the statistics ψ of each event."""
        (expected, uneven), one_event = data_variances(observed, sim), typical_weight(observed)
        covariance = self.sim.crossed(expected + sim**2, self.sim)
        if uneven.any():
            covariance += self.observed.crossed(uneven, self.observed)
        gaps = np.arange(self.sim.hat_count)
        covariance[gaps, gaps] += self._gaps(observed, sim)
        ridge = RIDGE * np.diag(covariance) + LEAST_VARIANCE * one_event**2
        return Noise(covariance, linalg.cholesky(covariance + np.diag(ridge), lower=True, check_finite=False))

    def _gaps(self, observed: np.ndarray, sim: np.ndarray) -> np.ndarray:
        """A sample's shortfall under a hat may be a gap between heavy events, whose variance Σ w² then lacks."""
        excess, least = self.observed.hat_totals(observed) - self.sim.hat_totals(sim), observed[observed > 0].min()
        of_sim = typical_weight(sim, partial(_totals_nearby, self.sim))
        heavier = np.where(excess > 0, of_sim, typical_weight(observed, partial(_totals_nearby, self.observed)))
        return abs(excess) * np.maximum(heavier - np.where(excess > 0, typical_weight(observed), least), 0)


def _totals_nearby(design: Design, weights: np.ndarray) -> np.ndarray:
    """Under each hat and the two on either side of it."""
    mirrored = np.pad(design.hat_totals(weights).reshape(-1, design.knots), [(0, 0), (2, 2)], "symmetric")
    return sliding_window_view(mirrored, 5, axis=1).sum(axis=2).ravel()


def data_variances(observed: np.ndarray, sim: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The data's variance, as a part in each simulated event and a part in each observed one.

    As in Pearson's χ², it is what the simulation expects, since a fit would otherwise favour downward fluctuations.
    Only what uneven weights add is taken from the data.
    """
    unit = observed[observed > 0].min()
    return unit * abs(sim) * abs(sim.sum()) / abs(sim).sum(), observed * (observed - unit)

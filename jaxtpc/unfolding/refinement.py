"""The fit that follows OmniFold's iterations: which terms and statistics it has, and where it starts."""

from typing import NamedTuple

import numpy as np

from jaxtpc.unfolding.checks.boxes import Box
from jaxtpc.unfolding.checks.support import THIN, excesses
from jaxtpc.unfolding.fit.basis import Basis
from jaxtpc.unfolding.fit.design import Design
from jaxtpc.unfolding.fit.posterior import Posterior, fit, regression
from jaxtpc.unfolding.fit.prior import Prior
from jaxtpc.unfolding.fit.statistics import Statistics
from jaxtpc.unfolding.histograms import effective_events
from jaxtpc.unfolding.omnifold.step import Weights
from jaxtpc.unfolding.problem import Problem, Start

MOST_CELLS, FEWEST_CELLS, CELLS_IN_ALL = 64, 4, 1024
EVENTS_A_CELL = 25
SIGNAL_CUTS = np.array([1.0, 3.0])  # in the logarithm of a signal's density over the Generation's
LAMBDA = 0.0
MOST_LOCAL = 3  # features that locate an excess


class Refinement(NamedTuple):
    """`terms` holds those of the `basis`, then a normalisation for each signal that was found."""

    basis: Basis
    terms: Design
    statistics: Statistics
    prior: Prior
    excesses: list[Box]

    @staticmethod
    def of(problem: Problem, start: Start) -> "Refinement":
        (observed, sim, gen), features = start.weights, problem.gen_features
        used, process, statistics = gen != 0, problem.study.process_of_each(), problem.statistics
        cells = np.clip(min(CELLS_IN_ALL / features.shape[1], used.sum() / EVENTS_A_CELL), FEWEST_CELLS, MOST_CELLS)
        basis = Basis.learn(features[used & (process == 0)], 2 ** int(np.log2(cells)))
        if basis.has_too_many_pairs:
            noise = statistics.noise(observed, sim)
            pull = statistics.sim.times(noise.solved(statistics.residuals(observed, sim)))  # χ²'s slope by each weight
        basis = basis.with_pairs(features, sim * pull if basis.has_too_many_pairs else sim)
        boxes, seen = excesses(problem.search, problem.features, observed, sim), statistics.basis
        # Where the simulation is thin, it cannot follow the data in so many dimensions at once.
        most = MOST_LOCAL if all(observed[box.observed].sum() < THIN * sim[box.simulated].sum() for box in boxes) else 1
        for box in boxes:
            basis = basis.around(features[used], box.simulated[used], most)
            seen = seen.around(problem.features[len(observed) :][sim != 0], box.simulated[sim != 0], most)
        statistics = Statistics.on(seen, problem.features, len(observed)) if boxes else statistics
        found = np.unique(process[used & (process > 0)])
        if problem.log_ratios is not None:
            passed = problem.log_ratios[:, found - 1, None] > SIGNAL_CUTS
            statistics = statistics.with_columns(passed.reshape(len(passed), len(found) * len(SIGNAL_CUTS)))
        terms, events = basis.terms(features).with_columns(process[:, None] == found), map(effective_events, start.weights[:2])
        prior = Prior.of(basis, abs(gen) @ terms.hats, 1 + len(found), min(events))
        return Refinement(basis, terms, statistics, prior, boxes)

    @property
    def signals(self) -> int:
        return np.count_nonzero(self.prior.group < 0) - 1

    def fitted(self, weights: Weights, offset: np.ndarray, learns: bool) -> Posterior:
        if LAMBDA and offset.any():
            flat = self.prior._replace(variances=0 * self.prior.variances + 0.003)
            offset = offset - LAMBDA * self.terms.times(regression(self.terms, flat, weights.gen*np.exp(offset), offset[:, None]))[:, 0]
        return fit(self.statistics, self.terms, weights.observed, weights.sim, offset, self.prior, learns)

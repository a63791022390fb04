"""The fit that follows OmniFold's iterations: which terms and statistics it has, and where it starts."""

from typing import NamedTuple

import numpy as np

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


class Refinement(NamedTuple):
    """`terms` holds those of the `basis`, then a normalisation for each signal that was found."""

    basis: Basis
    terms: Design
    statistics: Statistics
    prior: Prior

    @staticmethod
    def of(problem: Problem, start: Start, log_push: np.ndarray) -> "Refinement":
        """The knots, and the choice among many pairs, follow where the networks' `log_push` moved the weights."""
        (observed, sim, gen), features = start.weights, problem.gen_features
        used, process, statistics = gen != 0, problem.study.process_of_each(), problem.statistics
        cells = np.clip(min(CELLS_IN_ALL / features.shape[1], used.sum() / EVENTS_A_CELL), FEWEST_CELLS, MOST_CELLS)
        basis = Basis.learn(features[used & (process == 0)], 2 ** int(np.log2(cells)))
        basis = basis.following(features, gen * np.expm1(log_push) / gen.sum())
        if basis.has_too_many_pairs:
            noise = statistics.noise(observed, sim)
            pull = statistics.sim.times(noise.solved(statistics.residuals(observed, sim)))  # χ²'s slope by each weight
        basis = basis.with_pairs(features, sim * pull if basis.has_too_many_pairs else sim)
        found = np.unique(process[used & (process > 0)])
        if problem.log_ratios is not None:
            passed = problem.log_ratios[:, found - 1, None] > SIGNAL_CUTS
            statistics = statistics.with_columns(passed.reshape(len(passed), len(found) * len(SIGNAL_CUTS)))
        prior = Prior.of(basis, 1 + len(found), min(effective_events(observed), effective_events(sim)))
        return Refinement(basis, basis.terms(features).with_columns(process[:, None] == found), statistics, prior)

    @property
    def signals(self) -> int:
        return np.count_nonzero(self.prior.group < 0) - 1

    def fitted(self, weights: Weights, offset: np.ndarray, learns: bool) -> Posterior:
        if LAMBDA and offset.any():
            flat = self.prior._replace(variances=0 * self.prior.variances + 0.003)
            offset = offset - LAMBDA * self.terms.times(regression(self.terms, flat, weights.gen*np.exp(offset), offset[:, None]))[:, 0]
        return fit(self.statistics, self.terms, weights.observed, weights.sim, offset, self.prior, learns)

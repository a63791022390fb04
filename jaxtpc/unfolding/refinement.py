"""The fit that follows OmniFold's iterations: which terms and statistics it has, and where it starts."""

from typing import NamedTuple

import numpy as np

from jaxtpc.unfolding.checks.boxes import Box
from jaxtpc.unfolding.checks.support import excesses
from jaxtpc.unfolding.fit.basis import Basis
from jaxtpc.unfolding.fit.design import Design
from jaxtpc.unfolding.fit.posterior import Posterior, fit
from jaxtpc.unfolding.fit.prior import Prior
from jaxtpc.unfolding.fit.statistics import Statistics
from jaxtpc.unfolding.histograms import effective_events
from jaxtpc.unfolding.omnifold.step import Weights
from jaxtpc.unfolding.problem import Problem, Start

MOST_CELLS, FEWEST_CELLS, CELLS_IN_ALL = 64, 4, 1024
EVENTS_A_CELL = 25
SIGNAL_CUTS = np.array([1.0, 3.0])  # in the logarithm of a signal's density over the Generation's
FAINT = 4  # times the prior
FEWEST_INSIDE, MOST_INSIDE = 10, 0.1  # simulated events in an excess; and a share, above which it is not narrow


class Refinement(NamedTuple):
    """`terms` holds those of the `basis`, then a normalisation for each signal that was found."""

    basis: Basis
    terms: Design
    statistics: Statistics
    prior: Prior
    excesses: list[Box]

    @staticmethod
    def of(problem: Problem, start: Start, offset: np.ndarray) -> "Refinement":
        (observed, sim, gen), features = start.weights, problem.gen_features
        used, process, statistics = gen != 0, problem.study.process_of_each(), problem.statistics
        cells = np.clip(min(CELLS_IN_ALL / features.shape[1], used.sum() / EVENTS_A_CELL), FEWEST_CELLS, MOST_CELLS)
        basis = Basis.learn(features[used & (process == 0)], 2 ** int(np.log2(cells)))
        if basis.has_too_many_pairs:
            noise = statistics.noise(observed, sim)
            pull = statistics.sim.times(noise.solved(statistics.residuals(observed, sim)))  # χ²'s slope by each weight
        basis = basis.with_pairs(features, sim * pull if basis.has_too_many_pairs else sim)
        boxes, seen = excesses(problem.search, problem.features, observed, sim), statistics.basis
        narrow = [box for box in boxes if FEWEST_INSIDE <= box.simulated.sum() <= MOST_INSIDE * used.sum()]
        ratios = [observed[box.observed].sum() / abs(sim[box.simulated]).sum() for box in narrow]
        simulated, surplus = problem.features[len(observed) :], np.zeros(len(sim))
        for box, ratio in zip(narrow, ratios, strict=True):
            basis = basis.gathered(features[box.simulated], (abs(sim) * np.exp(offset))[box.simulated])
            seen = seen.gathered(problem.features[: len(observed)][box.observed], abs(observed[box.observed]))
            surplus += (ratio - 1) * abs(gen) * box.simulated * (features.shape[1] > 1)
        # Where the simulation is thin, it cannot follow the data in so many dimensions at once.
        for box in narrow if max(ratios, default=0) < FAINT else []:
            basis = basis.around(features[used], box.simulated[used])
            seen = seen.around(simulated[sim != 0], box.simulated[sim != 0])
        statistics = Statistics.on(seen, problem.features, len(observed)) if narrow else statistics
        found = np.unique(process[used & (process > 0)])
        if problem.log_ratios is not None:
            passed = problem.log_ratios[:, found - 1, None] > SIGNAL_CUTS
            statistics = statistics.with_columns(passed.reshape(len(passed), len(found) * len(SIGNAL_CUTS)))
        terms, events = basis.terms(features).with_columns(process[:, None] == found), map(effective_events, start.weights[:2])
        prior = Prior.of(basis, abs(gen) @ terms.hats, surplus @ terms.hats, 1 + len(found), min(events))
        return Refinement(basis, terms, statistics, prior, boxes)

    @property
    def signals(self) -> int:
        return np.count_nonzero(self.prior.group < 0) - 1

    def fitted(self, weights: Weights, offset: np.ndarray, learns: bool) -> Posterior:
        return fit(self.statistics, self.terms, weights.observed, weights.sim, offset, self.prior, learns)

"""The terms, the statistics and the prior of the fit that follows OmniFold's iterations."""

from typing import NamedTuple

import numpy as np

from jaxtpc.unfolding.checks.boxes import Box
from jaxtpc.unfolding.checks.support import excesses
from jaxtpc.unfolding.fit.basis import Basis
from jaxtpc.unfolding.fit.design import Design
from jaxtpc.unfolding.fit.posterior import Posterior, fit
from jaxtpc.unfolding.fit.prior import Prior
from jaxtpc.unfolding.fit.statistics import EVENTS_A_CELL, Statistics
from jaxtpc.unfolding.omnifold.step import Weights
from jaxtpc.unfolding.problem import Problem, Start
from jaxtpc.unfolding.weights import effective_events

MOST_CELLS, FEWEST_CELLS, CELLS_IN_ALL = 64, 4, 1024
SIGNAL_CUTS = np.array([1.0, 3.0])  # in the logarithm of a signal's density over the Generation's
FEWEST_INSIDE, MOST_INSIDE = 10, 0.1  # simulated events in an excess; and the share above which it is not narrow
# Of the data to the prior: above it, the simulation is too thin to follow an excess in several features at once
MOST_LOCAL_RATIO = 4


class Refinement(NamedTuple):
    """`terms` holds those of the `basis`, then a normalisation for each of so many `signals` that were found."""

    basis: Basis
    terms: Design
    signals: int
    statistics: Statistics
    prior: Prior
    excesses: list[Box]

    @staticmethod
    def of(problem: Problem, start: Start, offset: np.ndarray) -> "Refinement":
        """`offset` is the networks' log ν."""
        weights, process = start.weights, problem.study.process_of_each()
        observed, sim, gen = weights
        boxes, named = excesses(problem.search, problem.encoded, observed, sim)
        narrow = [box for box in boxes if FEWEST_INSIDE <= box.simulated.sum() <= MOST_INSIDE * np.count_nonzero(sim)]
        basis, seen = _resolving(narrow, _basis(problem, start), problem, weights, offset)
        statistics = Statistics.on(seen, problem.features, len(observed)) if narrow else problem.statistics

        found = np.unique(process[(gen != 0) & (process > 0)])
        if problem.log_ratios is not None:
            passed = problem.log_ratios[:, found - 1, None] > SIGNAL_CUTS
            statistics = statistics.with_columns(passed.reshape(len(passed), len(found) * len(SIGNAL_CUTS)))
        terms = basis.terms(problem.gen_features).with_columns(process[:, None] == found)
        events = min(effective_events(observed), effective_events(sim))
        totals = np.array(
            [terms.hat_totals(each) for each in (abs(gen), abs(gen) * (sim != 0), _surplus(boxes, weights))]
        )
        prior = Prior.of(basis, totals, 1 + len(found), events)
        return Refinement(basis, terms, len(found), statistics, prior, named)

    def fitted(self, start: Start, offset: np.ndarray, optimises_prior: bool) -> Posterior:
        noise = start.noise if self.statistics is start.statistics and not offset.any() else None
        return fit(self.statistics, self.terms, self.prior, *start.weights[:2], offset, optimises_prior, noise)


def _basis(problem: Problem, start: Start) -> Basis:
    """Of the particle level. Among too many pairs, it takes those along which the χ² falls most significantly."""
    (observed, sim, gen), statistics = start.weights, start.statistics
    features = problem.gen_features[(gen != 0) & (problem.study.process_of_each() == 0)]
    curves = problem.gen_curves
    cells = np.clip(min(CELLS_IN_ALL / curves, len(features) / EVENTS_A_CELL), FEWEST_CELLS, MOST_CELLS)

    def slopes() -> np.ndarray:
        return sim * statistics.sim.times(start.noise.solved(statistics.residuals(observed, sim)))

    return Basis.learn(features, curves, 2 ** int(np.log2(cells))).with_pairs(problem.gen_features, slopes)


def _resolving(
    boxes: list[Box], basis: Basis, problem: Problem, weights: Weights, offset: np.ndarray
) -> tuple[Basis, Basis]:
    """The bases of the particle and the detector level, made finer at these excesses."""
    (observed, sim, _), seen, features = weights, problem.statistics.basis, problem.gen_features
    of_observed, of_sim = np.split(problem.features, [len(observed)])
    used = sim != 0
    for box in boxes:
        basis = basis.with_refined_knots(features[box.simulated], (abs(sim) * np.exp(offset))[box.simulated])
        seen = seen.with_refined_knots(of_observed[box.observed], abs(observed[box.observed]))
    if all(_ratio(box, weights) < MOST_LOCAL_RATIO for box in boxes):
        for box in boxes:
            basis = basis.with_local_curves(features[used], box.simulated[used])
            seen = seen.with_local_curves(of_sim[used], box.simulated[used])
    return basis, seen


def _surplus(boxes: list[Box], weights: Weights) -> np.ndarray:
    """Each simulated event's part in the excesses that may be narrower than the resolution. A box holds less of its
    excess with each further cut."""
    (_, sim, gen), surplus = weights, np.zeros(len(weights.sim))
    for box in boxes:
        if 0 < box.simulated.sum() <= 2 * MOST_INSIDE * np.count_nonzero(sim):
            surplus += box.cuts * (_ratio(box, weights) - 1) * abs(gen) * box.simulated
    return surplus


def _ratio(box: Box, weights: Weights) -> float:
    return weights.observed[box.observed].sum() / abs(weights.sim[box.simulated]).sum()

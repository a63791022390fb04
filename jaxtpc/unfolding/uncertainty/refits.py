"""A systematic variation's result, by a fit from the nominal one, with no training and so with none of its noise.

The nominal result, seen through the nominal detector, stands in for the data. The varied simulation starts with the
nominal factor ν, and the fit finds the further factor that restores those detector-level statistics.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from jaxtpc.unfolding.fit.design import Design
from jaxtpc.unfolding.fit.posterior import FEW_EVENTS, HALVINGS, MOST_LOG, Linearised, explaining
from jaxtpc.unfolding.fit.prior import Prior
from jaxtpc.unfolding.fit.statistics import RIDGE, Statistics
from jaxtpc.unfolding.inputs.study import Process, Study, check
from jaxtpc.unfolding.nominal import Nominal
from jaxtpc.unfolding.problem import Problem
from jaxtpc.unfolding.samples import Sample

EVIDENCE_ROUNDS, MOST_ROUNDS = 5, 10
STALE = 0.3  # the change of a term's total, as a logarithm, at which the derivatives are taken anew
ROUNDING = 1e-4  # in standard deviations: a difference of the statistics that is none
CONVERGED = 1e-3  # of the first cost: a gain that ends the fit


@dataclass(frozen=True)
class Refit:
    problem: Problem
    nominal: Nominal

    @property
    def applies(self) -> bool:
        """Whether the result is the fit's, and the fit's statistics hold all that was unfolded."""
        has_particles = any(level.sample.particle_sets for level in (self.problem.sim, self.problem.gen))
        return self.nominal.recipe.fits and not has_particles and not self.problem.study.signals

    def __call__(self, varied: Study) -> np.ndarray:
        """Its result, as weights of the nominal events."""
        check(varied)
        problem, (result, recipe, _, posterior, *_) = self.problem, self.nominal
        (sim, gen), observed, (basis, terms, _, own, *_) = varied.mc, varied.observed(), recipe.refinement
        statistics = Statistics(
            own.basis,
            self._design(observed, problem.observed, own.observed),
            self._design(sim, problem.sim.sample, own.sim),
        )
        target = self._offset + _real_totals(statistics, observed.weights, varied.mc)
        factor, features = result.push_factors[-1], None
        if not _has_same_values(gen, problem.gen.sample):
            features = problem.gen.encoding(gen).features
            factor, terms = result.reweighter(replace(gen, weights=1.0 * gen.passes), None), basis.terms(features)
        total, real = target[: own.sim.knots].sum(), sim.weights * gen.passes
        factor = factor * total / (real @ factor)
        # Other events bring noise of their own, which is no reason for a wider prior.
        squares = [(each**2).sum() for each in (real * factor, result.start.observed, result.sim_weights)]
        noise = 0 if features is None else np.sqrt((squares[0] + squares[2]) / (squares[1] + squares[2]))
        matching = _Matching(posterior.linearised, posterior.first_prior, posterior.widened, self._filled)
        factor *= matching.factor(statistics.sim, terms, real * factor, target, noise)
        weights = gen.weights * factor * total / (real @ factor)
        return weights if features is None else self._carried_over(basis.statistics(features).totals(weights))

    @cached_property
    def _offset(self) -> np.ndarray:
        """The nominal result's statistics, less those of the data."""
        problem, statistics = self.problem, self.nominal.recipe.refinement.statistics
        folded = statistics.sim.totals(self.nominal.result.sim_weights)
        return folded - _real_totals(statistics, problem.observed.weights, problem.study.mc)

    @cached_property
    def _filled(self) -> np.ndarray:
        return _filled(self.nominal.recipe.refinement.terms, self.nominal.result.sim_weights)

    @cached_property
    def _particle_level(self) -> tuple[Design, "_Matching"]:
        (basis, terms, *_), weights = self.nominal.recipe.refinement, self.nominal.result.weights
        design, prior = basis.statistics(self.problem.gen_features), self.nominal.posterior.first_prior
        model = Linearised.of(design, terms, prior, weights, Statistics(basis, design, design).noise(weights, weights))
        return design, _Matching(model, prior, prior.least, _filled(terms, weights))

    def _carried_over(self, target: np.ndarray) -> np.ndarray:
        """Weights that give the nominal events these particle-level statistics."""
        (design, matching), weights = self._particle_level, self.nominal.result.weights
        total = target[: design.knots].sum()
        weights = weights * total / weights.sum()
        weights *= matching.factor(design, self.nominal.recipe.refinement.terms, weights, target, noise=1)
        return weights * total / weights.sum()

    def _design(self, sample: Sample, nominal: Sample, known: Design) -> Design:
        if _has_same_values(sample, nominal):
            return known
        return self.nominal.recipe.refinement.statistics.basis.statistics(self.problem.sim.encoding(sample).features)


@dataclass(frozen=True)
class _Matching:
    """A `model` that is linearised where the terms are so `filled`; the `prior` that the evidence starts from; and the
    `least` variances."""

    model: Linearised
    prior: Prior
    least: np.ndarray
    filled: np.ndarray

    def factor(
        self, design: Design, terms: Design, weights: np.ndarray, target: np.ndarray, noise: float
    ) -> np.ndarray:
        """On the `weights`, for their totals to be the `target`, by Gauss-Newton.

        The difference is known far better than the data. So the evidence chooses the prior as if the difference were a
        standard deviation in each statistic, at least: the data's own prior would hide a small variation.
        """
        model, linearised_at, prior, factor = self.model, self.filled, self.prior, np.ones(len(weights))
        gap = model.noise.whitened(target - design.totals(weights))
        if (size := np.sqrt(np.mean(gap**2))) < ROUNDING:
            return factor
        variances = np.maximum(self.least, explaining(model, prior, gap / max(min(size, 1), noise), EVIDENCE_ROUNDS))
        theta, root, cost = np.zeros(len(variances)), None, (first_cost := gap @ gap)
        for _ in range(MOST_ROUNDS):
            if abs((filled := _filled(terms, weights * factor)) - linearised_at).max() > STALE:
                model = Linearised.of(design, terms, prior, weights * factor, model.noise)
                linearised_at, root = filled, None
            root = model.precision_root(variances) if root is None else root
            mode, last_cost = variances * ((root @ (gap + model.jacobian @ theta)) @ root @ model.jacobian), cost
            for moved in [theta + (mode - theta) / 2**i for i in range(HALVINGS)]:
                tried = np.exp(np.minimum(terms.times(prior.to_terms(moved)), MOST_LOG), dtype=float)
                left = model.noise.whitened(target - design.totals(weights * tried))
                if (new_cost := left @ left + moved @ (moved / variances)) < cost:
                    theta, factor, gap, cost = moved, tried, left, new_cost
                    break
            if last_cost - cost < CONVERGED * min(first_cost, len(gap)):
                break
        return factor


def _filled(terms: Design, weights: np.ndarray) -> np.ndarray:
    return np.log(terms.hat_totals(abs(weights)) + FEW_EVENTS * abs(weights).mean())


def _real_totals(statistics: Statistics, observed: np.ndarray, mc: Process) -> np.ndarray:
    """The statistics of the observed events, times the simulation's share of real ones. That comes from a regression
    on the same statistics, of which only the change with a variation counts."""
    weights, is_real = mc.sim.weights, mc.gen.passes
    if not weights[~is_real].any():
        return statistics.observed.totals(observed)
    mean = weights @ is_real / weights.sum()
    gram = statistics.sim.crossed(abs(weights) * weights.sum() / abs(weights).sum(), statistics.sim)
    gram += np.diag(RIDGE * np.diag(gram) + abs(weights).mean())
    slopes = linalg.solve(gram, statistics.sim.totals(weights * (is_real - mean)), assume_a="pos")
    return statistics.observed.totals(observed * np.clip(mean + statistics.observed.times(slopes), 0, 1))


def _has_same_values(first: Sample, second: Sample) -> bool:
    return first.features is second.features or np.array_equal(first.features, second.features, equal_nan=True)

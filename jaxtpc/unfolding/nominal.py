"""The nominal unfolding: OmniFold's iterations, the fit that follows them, the checks, and the result."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from jaxtpc.parallel import Progress, cluster
from jaxtpc.unfolding.checkpoints import Checkpoints
from jaxtpc.unfolding.checks.agreement import AgreementTest
from jaxtpc.unfolding.checks.support import unsupported_regions
from jaxtpc.unfolding.fit.posterior import Posterior
from jaxtpc.unfolding.fit.statistics import Statistics
from jaxtpc.unfolding.omnifold.loop import Iterations, iterate
from jaxtpc.unfolding.omnifold.presets import PAPERS_ITERATIONS
from jaxtpc.unfolding.problem import Problem, Start
from jaxtpc.unfolding.refinement import Refinement
from jaxtpc.unfolding.result import Unfolding
from jaxtpc.unfolding.reweighter import Reweighter
from jaxtpc.unfolding.signals.rates import rate_table


class Recipe(NamedTuple):
    """What the nominal run chose, for its replicas to repeat. If it `fits`, the result is the fit's, which starts from
    the networks' weights if it `uses_networks`. One that `optimises_prior` chooses its own `refinement`."""

    iterations: int
    fits: bool
    uses_networks: bool
    refinement: Refinement
    optimises_prior: bool = False

    @property
    def trainings(self) -> int:
        """The iterations that a replica needs."""
        return self.iterations if self.uses_networks or not self.fits else 0

    def weights(self, problem: Problem, start: Start, log_push: np.ndarray) -> np.ndarray:
        """A replica's, from its networks' `log_push`, which is 0 after no training."""
        log_push = _normalised(start, log_push)
        if self.fits:
            log_push = _fitted(problem, start, log_push, None if self.optimises_prior else self.refinement)[2]
        return start.weights.gen * np.exp(log_push)


class Nominal(NamedTuple):
    """The `result`, as yet with no uncertainty, and what that is found from. `offsets` holds the networks' log ν after
    each iteration, unless the fit alone spans the particle level."""

    result: Unfolding
    recipe: Recipe
    start: Start
    posterior: Posterior
    offsets: np.ndarray


class Trained(NamedTuple):
    """OmniFold's `iterations` from the `start`, and whether the result is to be that of the fit that follows."""

    start: Start
    iterations: Iterations
    fits: bool


def trained(key: Array, problem: Problem, iterations: int | None, store: Checkpoints, progress: Progress) -> Trained:
    """A given number of `iterations`, and the paper's preset, ask for plain OmniFold. The fit then gives only the
    errors."""
    start = problem.start(key, problem.weights)
    start = replace(start, weights=cluster.leaders(start.weights))
    iterations = iterations or (PAPERS_ITERATIONS if problem.gen.preset == "paper" else None)
    count, weights = iterations or (None if _has_several(problem) else 1), problem.for_networks(start.weights)
    return Trained(start, iterate(key, problem.networks, weights, count, store, progress), fits=iterations is None)


def nominal(key: Array, problem: Problem, training: Trained) -> Nominal:
    """In a cluster every process runs this, and the training."""
    (start, found, fits), several = training, _has_several(problem)
    log_pushes = np.array([_normalised(start, row) for row in found.log_pushes])
    reweighter = _reweighter(problem, start, found, log_pushes[-1][0] - found.log_pushes[-1][0])

    uses_networks = found.informative and several
    offset = log_pushes[-1] if uses_networks else np.zeros(log_pushes.shape[1])
    refinement, posterior, fitted = _fitted(problem, start, offset)
    recipe = Recipe(len(log_pushes), fits, uses_networks, refinement._replace(prior=posterior.prior))
    offsets = log_pushes.copy() if several else log_pushes[:0]
    if fits:
        log_pushes[-1] = cluster.leaders(fitted)
        reweighter = _with_fit(reweighter, recipe, posterior, log_pushes[-1][0] - posterior.log_factor[0])

    (observed, sim, gen), pushes, signals = start.weights, np.exp(log_pushes), list(problem.study.signals)
    settings = {"iterations": len(pushes), "fitted": fits, "preset": problem.gen.preset}
    settings |= {name: np.asarray(value).item() for name, value in vars(problem.gen.training).items() if value}
    result = Unfolding(
        gen * pushes[-1],
        start.weights,
        pushes,
        np.exp([_normalised(start, row) for row in found.log_pulls]),
        found.detector_losses,
        found.particle_losses,
        _agreement(start, refinement.statistics, posterior, pushes, fits),
        unsupported_regions(problem.search, refinement.excesses, observed, sim, sim * pushes[-1]),
        rate_table(problem.mixture(problem.weights), start.rates, signals) if start.rates else pd.DataFrame(),
        reweighter,
        settings | {"key": jax.random.key_data(key).tolist()},
    )
    return Nominal(result, recipe, start, posterior, offsets)


def _has_several(problem: Problem) -> bool:
    """Features at particle level: the fit alone spans one."""
    return problem.gen_features.shape[1] > 1


def _fitted(
    problem: Problem, start: Start, offset: np.ndarray, given: Refinement | None = None
) -> tuple[Refinement, Posterior, np.ndarray]:
    """The fit from the networks' log ν, and the log ν that it gives. A `given` refinement keeps its prior."""
    refinement = given or Refinement.of(problem, start, offset)
    posterior = refinement.fitted(start, offset, optimises_prior=given is None)
    return refinement, posterior, _normalised(start, posterior.log_factor)


def _agreement(
    start: Start, statistics: Statistics, posterior: Posterior, pushes: np.ndarray, fits: bool
) -> pd.DataFrame:
    """At the start, and with each of the `pushes`, of which the last may be the fit's."""
    (observed, sim, _), noise = start.weights, posterior.linearised.noise
    tests = [AgreementTest.of(start.statistics, start.noise)]
    tests += [AgreementTest.of(statistics, noise)] * plain if (plain := len(pushes) - fits) else []
    tests += [AgreementTest.of(statistics, noise, posterior)] if fits else []
    rows = [test(observed, sim * push) for test, push in zip(tests, [1, *pushes], strict=True)]
    return pd.DataFrame(rows).rename_axis("iteration")


def _normalised(start: Start, log_factor: np.ndarray) -> np.ndarray:
    """Without the networks' spare rows, and so that it keeps the detector level's total."""
    sim, log_factor = start.weights.sim, log_factor[: len(start.weights.sim)].astype(float)
    return log_factor - np.log(sim @ np.exp(log_factor) / sim.sum())


def _reweighter(problem: Problem, start: Start, found: Iterations, log_scale: float) -> Reweighter:
    """For the networks' last factor, times exp(`log_scale`)."""
    gen, own = problem.gen, problem.study.mc.gen
    return Reweighter(
        gen.network,
        found.variables,
        np.array([[0, found.log_norm - log_scale, np.inf]]),
        gen.encoding,
        gen.sample.layout,
        gen.sample.optional,
        scale=float(start.weights.gen[: len(own)].sum() / own.weights.sum()),
        mean_prior=float(own.weights[own.passes].mean()),
        basis=None,
        coefficients=None,
    )


def _with_fit(reweighter: Reweighter, recipe: Recipe, posterior: Posterior, log_scale: float) -> Reweighter:
    """For the fit's factor on the Generation, times exp(`log_scale`)."""
    coefficients = posterior.prior.to_terms(posterior.coefficients)
    coefficients = coefficients[: len(coefficients) - recipe.refinement.signals]
    coefficients[-1] += log_scale
    offsets = reweighter.offsets[: int(recipe.uses_networks)]
    return reweighter._replace(offsets=offsets, basis=recipe.refinement.basis, coefficients=coefficients)

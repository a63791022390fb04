"""The nominal unfolding: iterate until the detector level agrees with the data, and gather the result."""

from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from jaxtpc.errors import InputError
from jaxtpc.parallel import Progress
from jaxtpc.unfolding import iteration
from jaxtpc.unfolding.agreement import Agreement, agreement, ranks_of
from jaxtpc.unfolding.problem import Problem, on_device
from jaxtpc.unfolding.rates import rate_table
from jaxtpc.unfolding.result import Unfolding
from jaxtpc.unfolding.reweighter import Reweighter
from jaxtpc.unfolding.support import unsupported_regions

MOST_ITERATIONS = 30
PATIENCE, PROGRESS = 3, 0.9  # so many iterations must bring χ² below this share of its least before them
SETTLING = 4  # iterations after the first agreement, by which a step is halved
NEAR, NEAR_PACE = 1.6, 0.5  # below this χ² a degree of freedom, steps are this much shorter
LEAST_LOSS = 0.1  # a classifier that does better than this (chance is 0.69) finds next to no overlap


def nominal(key: Array, problem: Problem, iterations: int | None, progress: Progress) -> Unfolding:
    (start, rates), ranks = problem.start(key, problem.weights), ranks_of(problem.detector_inputs)
    weights, state = on_device(start), iteration.init(key, problem.networks)
    tests, variables = [agreement(ranks, start.observed, start.sim)], [state.particle.variables]
    pushes, records, paces = [], [], []

    def factor(log_factor: Array) -> np.ndarray:
        found = np.exp(np.asarray(log_factor, float))
        return found * (start.sim.sum() / (start.sim @ found))

    while not (stopped := _reason_to_stop(tests, iterations)):
        paces.append(_pace(tests))
        state, record = iteration.step(key, problem.networks, weights, state, paces[-1])
        _check(record.detector_losses, state.log_push)
        pushes.append(factor(state.log_push))
        records.append(jax.device_get(record))
        variables.append(state.particle.variables)
        tests.append(agreement(ranks, start.observed, start.sim * pushes[-1]))
        progress(1)

    log_pulls, detector_losses, particle_losses, *offsets = map(np.array, zip(*records, strict=True))
    study, gen = problem.study, problem.gen
    own = study.mc.gen.weights
    reweighter = Reweighter(
        gen.network,
        jax.tree.map(lambda *leaves: np.stack(leaves), *variables),
        np.transpose(offsets),
        gen.encoding,
        gen.sample.layout,
        gen.sample.optional,
        scale=float(start.gen[: len(own)].sum() / own.sum()),
        mean_prior=float(own[study.mc.gen.passes].mean()),
    )
    return Unfolding(
        start.gen * pushes[-1],
        start,
        np.array(pushes),
        np.array([factor(log_pull) for log_pull in log_pulls]),
        detector_losses,
        particle_losses,
        pd.DataFrame(tests).rename_axis("iteration"),
        unsupported_regions(problem.observed, start.observed, problem.sim.sample, start.sim, start.sim * pushes[-1]),
        rate_table(problem.mixture(problem.weights), rates, list(study.signals)) if rates else pd.DataFrame(),
        reweighter,
        {"iterations": len(paces), "stopped": stopped, "paces": paces, "preset": gen.preset},
    )


def _reason_to_stop(tests: Sequence[Agreement], iterations: int | None) -> str:
    """From the tests of the start and of each iteration so far. One iteration follows the first agreement, since a
    shift can hide within noise."""
    done = len(tests) - 1
    if iterations:
        return "as asked" * (done == iterations)
    if done and tests[-2].within_noise:
        return "the detector level agrees"
    if _stalled(tests) and not tests[-1].within_noise:
        return "the detector level improves no further"
    return "the most that are run by default" * (done == MOST_ITERATIONS)


def _stalled(tests: Sequence[Agreement]) -> bool:
    chi2 = [test.chi2 for test in tests]
    return len(chi2) > PATIENCE + 1 and min(chi2[-PATIENCE:]) > PROGRESS * min(chi2[:-PATIENCE])


def _pace(tests: Sequence[Agreement]) -> float:
    """The share of a full step to take. Near agreement much of a step is the training's noise; past it, or past a
    stall, nearly all is, so the steps die away and the weights cannot drift."""
    settled = (len(tests) - 1 - i for i, test in enumerate(tests) if test.within_noise or _stalled(tests[: i + 1]))
    return (NEAR_PACE if tests[-1].chi2 < NEAR else 1) / (1 + (next(settled, 0) / SETTLING) ** 2)


def _check(detector_losses: Array, log_push: Array) -> None:
    if np.nanmin(np.asarray(detector_losses)[:, 1], initial=np.inf) < LEAST_LOSS:
        raise InputError(
            "data: the events lie outside the simulation's reach: a classifier finds next to no overlap between them. "
            "Check the features' definitions, or simulate that region"
        )
    if not np.isfinite(log_push).all():
        raise InputError(
            "training gave weights that are not finite; check the model, and that few weights are negative"
        )

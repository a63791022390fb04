"""The nominal unfolding: iterate until the detector level agrees with the data, and gather the result."""

from functools import partial

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from jaxtpc.errors import InputError
from jaxtpc.io.cache import Store
from jaxtpc.parallel import Progress
from jaxtpc.unfolding import iteration
from jaxtpc.unfolding.agreement import agreement
from jaxtpc.unfolding.pacing import pace, reason_to_stop
from jaxtpc.unfolding.problem import Problem, on_device
from jaxtpc.unfolding.rates import rate_table
from jaxtpc.unfolding.result import Unfolding
from jaxtpc.unfolding.reweighter import Reweighter
from jaxtpc.unfolding.support import unsupported_regions

LEAST_LOSS = 0.1  # a classifier that does better than this (chance is 0.69) finds next to no overlap


def nominal(key: Array, problem: Problem, iterations: int | None, store: Store | None, progress: Progress) -> Unfolding:
    (start, rates), ranks = problem.start(key, problem.weights), problem.ranks
    weights, state = on_device(start), iteration.init(key, problem.networks)
    tests, variables = [agreement(ranks, start.observed, start.sim)], [state.particle.variables]
    pushes, records, paces = [], [], []

    def factor(log_factor: Array) -> np.ndarray:
        found = np.exp(np.asarray(log_factor, float))
        return found * (start.sim.sum() / (start.sim @ found))

    while not (stopped := reason_to_stop(tests, iterations)):
        paces.append(1.0 if problem.gen.preset == "paper" else pace(tests))
        step = partial(iteration.step, key, problem.networks, weights, state, paces[-1])
        like = state, iteration.Record._make(iteration.Record._fields)
        state, record = store.resumed(f"iteration_{len(paces)}", step, like) if store else step()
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

"""The nominal unfolding: iterate until the detector level agrees with the data, and gather the result."""

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from jaxtpc.errors import InputError
from jaxtpc.parallel import Progress, cluster
from jaxtpc.parallel.networks import Team
from jaxtpc.parallel.programs import run
from jaxtpc.unfolding.checkpoints import Checkpoints
from jaxtpc.unfolding.checks.agreement import Agreement, agreement
from jaxtpc.unfolding.checks.support import unsupported_regions
from jaxtpc.unfolding.omnifold import step as iteration
from jaxtpc.unfolding.omnifold.presets import takes_plain_steps
from jaxtpc.unfolding.omnifold.reweighter import Reweighter
from jaxtpc.unfolding.omnifold.stopping import reason_to_stop, step_size
from jaxtpc.unfolding.problem import Problem
from jaxtpc.unfolding.result import Unfolding
from jaxtpc.unfolding.signals.rates import rate_table

LEAST_LOSS = 0.1  # a classifier that does better than this (chance is 0.69) finds next to no overlap


def nominal(key: Array, problem: Problem, iterations: int | None, store: Checkpoints, progress: Progress) -> Unfolding:
    """In a cluster every process runs this, and they share its batches if those are large."""

    def test(push: np.ndarray | float) -> Agreement:
        return cluster.leaders(agreement(ranks, start.observed, start.sim * push))

    (start, rates), ranks = problem.start(key, problem.weights), problem.ranks
    start, team = cluster.leaders(start), Team.for_batches_of(problem.networks.detector.batch_rows)
    networks, weights = problem.networks.split_among(team), problem.for_networks(start)
    state = team.whole(run(iteration.init, key, networks))
    tests, variables = [test(1)], [state.particle.variables]
    pushes, records, step_sizes = [], [], []

    def factor(log_factor: Array) -> np.ndarray:
        found = np.exp(np.asarray(log_factor, float)[: len(start.sim)])
        return found * (start.sim.sum() / (start.sim @ found))

    while not (stopped := reason_to_stop(tests, iterations)):
        step_sizes.append(1.0 if takes_plain_steps(problem.gen.preset) else step_size(tests))
        name, like = f"iteration_{len(step_sizes)}", (state, iteration.Record._make(iteration.Record._fields))
        stored = store.get_tree(name, like) if store else None
        resumes = cluster.everywhere(stored is not None)
        state, record = team.whole(
            stored if resumes else run(iteration.step, key, networks, weights, state, step_sizes[-1])
        )
        if store and not resumes:
            store.put_tree(name, (state, record))
        _check(record.detector_losses, state.log_push)
        pushes.append(factor(state.log_push))
        records.append(jax.device_get(record))
        variables.append(state.particle.variables)
        tests.append(test(pushes[-1]))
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
        detector_losses[:, : int(problem.networks.detector.schedule.epochs)],
        particle_losses[:, : int(problem.networks.particle.schedule.epochs)],
        pd.DataFrame(tests).rename_axis("iteration"),
        unsupported_regions(problem.observed, start.observed, problem.sim.sample, start.sim, start.sim * pushes[-1]),
        rate_table(problem.mixture(problem.weights), rates, list(study.signals)) if rates else pd.DataFrame(),
        reweighter,
        {"iterations": len(step_sizes), "stopped": stopped, "step_sizes": step_sizes, "preset": gen.preset},
    )


def _check(detector_losses: Array, log_push: Array) -> None:
    if np.nanmin(np.asarray(detector_losses)[:, 1], initial=np.inf) < LEAST_LOSS:
        raise InputError(
            "data: the events lie outside the simulation's reach: a classifier finds next to no overlap between them. "
            "Check the features' definitions, or simulate that region"
        )
    if not np.isfinite(np.asarray(log_push)).all():
        raise InputError(
            "training gave weights that are not finite; check the model, and that few weights are negative"
        )

"""OmniFold's iterations, one after another: when they end, and how a killed run resumes them."""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxtpc.errors import InputError
from jaxtpc.parallel import Progress, cluster
from jaxtpc.parallel.networks import Team
from jaxtpc.unfolding.omnifold.step import Networks, Record, State, Weights, init, step
from jaxtpc.unfolding.weights import effective_events

MOST_ITERATIONS = 10
SETTLED_RATIO = 0.7  # an iteration that changes log ν by more than this times the last one is noise, or slow
LEAST_EVIDENCE = 1.5  # the held-out log-likelihood ratio by which a classifier must beat chance
FEWEST_HELD_OUT = 20  # fewer events may be told apart by chance
LEAST_LOSS = 0.1  # a classifier that does better than this (chance is 0.69) finds next to no overlap


class Iterations(NamedTuple):
    """A row for each iteration in the first four fields. log ν is the logit with the last of the two `variables`, less
    that with the first, less `log_norm`. `informative` is whether the first classifier beat chance."""

    log_pushes: np.ndarray
    log_pulls: np.ndarray
    detector_losses: np.ndarray
    particle_losses: np.ndarray
    variables: Any
    log_norm: float
    informative: bool


def iterate(
    key: Array, networks: Networks, weights: Weights, iterations: int | None, checkpoints: Any, progress: Progress
) -> Iterations:
    """So many `iterations`; or, by default, until they settle. In a cluster, the processes share large batches."""
    team = Team.for_batches_of(networks.detector.batch_rows)
    observed, sim = (np.asarray(each, float) for each in weights[:2])
    held_out = networks.detector.plan.held_share * 4 / (1 / effective_events(observed) + 1 / effective_events(sim))
    networks = networks.split_among(team)
    first = team.whole(init(key, networks))
    log_pushes, records, changes = [np.zeros(len(sim))], [], []
    for state, record in _steps(key, networks, weights, first, team, checkpoints):
        records.append(jax.device_get(record))
        log_pushes.append(np.asarray(state.log_push, float))
        _check(records[-1].detector_losses, log_pushes[-1], held_out)
        changes.append(np.average((log_pushes[-1] - log_pushes[-2]) ** 2, weights=abs(sim)) ** 0.5)
        progress(1)
        settled = len(changes) == MOST_ITERATIONS or (len(changes) > 2 and changes[-1] > SETTLED_RATIO * changes[-2])
        if cluster.leaders(len(changes) == iterations if iterations else settled):
            break

    log_pulls, first_losses, second_losses = map(np.array, zip(*records, strict=True))
    epochs = [int(classifier.plan.schedule.epochs) for classifier in networks[:2]]
    losses = first_losses[:, : epochs[0]], second_losses[:, : epochs[1]]
    variables = jax.tree.map(lambda *leaves: np.stack(leaves), first.particle.variables, state.particle.variables)
    informative = cluster.leaders(held_out * (np.log(2) - np.nanmin(first_losses[0, :, 1])) > LEAST_EVIDENCE)
    return Iterations(np.array(log_pushes[1:]), log_pulls, *losses, variables, float(state.log_norm), informative)


def log_push_after(iterations: int, networks: Networks, job: tuple[Array, Weights]) -> Array:
    """With no record and no check, so that it can run under `vmap`."""
    key, weights = job
    state = init(key, networks)
    for _ in range(iterations):
        state, _ = step(key, networks, weights, state)
    return state.log_push


def _steps(
    key: Array, networks: Networks, weights: Weights, state: State, team: Team, checkpoints: Any
) -> Iterator[tuple[State, Record]]:
    for name in (f"iteration_{i}" for i in count(1)):
        stored = checkpoints.get_tree(name, (state, Record._make(Record._fields))) if checkpoints else None
        resumes = cluster.everywhere(stored is not None)
        state, record = team.whole(stored if resumes else step(key, networks, weights, state))
        if checkpoints and not resumes:
            checkpoints.put_tree(name, (state, record))
        yield state, record


def _check(detector_losses: np.ndarray, log_push: np.ndarray, held_out: float) -> None:
    if held_out > FEWEST_HELD_OUT and np.nanmin(detector_losses[:, 1], initial=np.inf) < LEAST_LOSS:
        raise InputError(
            "data: the events lie outside the simulation's reach: a classifier finds next to no overlap between them. "
            "Check the features' definitions, or simulate that region"
        )
    if not np.isfinite(log_push).all():
        raise InputError(
            "training gave weights that are not finite; check the model, and that few weights are negative"
        )

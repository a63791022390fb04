"""The further unfoldings that give the uncertainties: other seeds, bootstraps, and systematic variations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxtpc.errors import InputError, concerning
from jaxtpc.nn.batches import joined
from jaxtpc.parallel import Bars, cluster
from jaxtpc.parallel.devices import in_threads
from jaxtpc.parallel.networks import runs_at_once, side_by_side
from jaxtpc.unfolding.checkpoints import Checkpoints, store_for
from jaxtpc.unfolding.nominal import Nominal, Recipe
from jaxtpc.unfolding.omnifold.classifier import matching_factor
from jaxtpc.unfolding.omnifold.loop import log_push_after
from jaxtpc.unfolding.omnifold.step import Weights
from jaxtpc.unfolding.problem import Problem, random_of
from jaxtpc.unfolding.result import Unfolding
from jaxtpc.unfolding.uncertainty.refits import Refit
from jaxtpc.unfolding.uncertainty.shifts import SOURCES, linear_shifts


@dataclass(frozen=True)
class Replicas:
    """The numbers of repeated unfoldings, which replace the linear estimates of the uncertainties.

    `bootstrap` resamples the data and the simulation together. If `bootstrap_mc` is given too, that resamples the
    simulation and `bootstrap` only the data. `ensemble` is the number of training seeds to average over. Finished
    replicas and iterations are saved in the folder `checkpoints`, from which a run with the same input resumes.
    """

    bootstrap: int = 0
    bootstrap_mc: int = 0
    ensemble: int = 1
    checkpoints: str | Path | None = None

    def __post_init__(self) -> None:
        if min(self.bootstrap, self.bootstrap_mc, self.ensemble - 1) < 0:
            raise InputError("the numbers of bootstraps cannot be negative, and an ensemble needs a member")

    @property
    def retrains(self) -> bool:
        """Whether the nominal samples are unfolded again."""
        return bool(self.bootstrap or self.bootstrap_mc or self.ensemble > 1)

    def measures(self, source: str) -> bool:
        """Whether there are replicas enough for the scatter of this source of uncertainty."""
        counts = {"data": self.bootstrap, "simulation": self.bootstrap_mc or self.bootstrap, "training": self.ensemble}
        return counts.get(source, 0) > 1


class _Run(NamedTuple):
    name: str
    key: Array
    resampling_key: Array | None = None
    resample_data: bool = False
    resample_mc: bool = False


def with_replicas(
    key: Array, problem: Problem, nominal: Nominal, wanted: Replicas, model: Any, bars: Bars
) -> Unfolding:
    """The result, with all its columns of uncertainties. A source that replicas measure loses its linear estimate.

    Only the ensemble's members have seeds of their own, so that no other source holds the training's noise.
    """
    study, result = problem.study, nominal.result

    def own_key(kind: int, i: int) -> Array:
        return jax.random.fold_in(jax.random.fold_in(key, 2**20 + kind), i)

    seeds = [_Run(f"weight_seed_{i}", own_key(0, i) if i else key) for i in range(wanted.ensemble)]
    runs = [_Run(f"weight_{i}", key, own_key(1, i), True, not wanted.bootstrap_mc) for i in range(wanted.bootstrap)]
    runs += [_Run(f"weight_mc_{i}", key, own_key(2, i), resample_mc=True) for i in range(wanted.bootstrap_mc)]
    refit = Refit(problem, nominal)
    count = len(runs) + len(seeds) - 1 + len(study.variations) * (1 if refit.applies else len(seeds))
    progress = bars("replicas", count if cluster.size() == 1 else None) if count else lambda count: None

    def finished(problem: Problem, recipe: Recipe, runs: list[_Run]) -> dict[str, np.ndarray]:
        if not runs:
            return {}
        store = store_for(wanted.checkpoints, key, problem, recipe.iterations, recipe.fits, recipe.optimises_prior)
        found = {}
        for name, weights in _unfolded(problem, recipe, runs, store):
            found[name] = weights
            progress(1)
        return found

    def shifted(name: str) -> np.ndarray:
        with concerning(f"variation {name!r}"):
            if refit.applies:
                progress(1)
                return refit(study.variations[name]) + (weights - result.weights)
            other = Problem.of(key, study.variations[name], model, problem.gen.preset, problem.gen.training)
        found = finished(other, nominal.recipe._replace(optimises_prior=True), seeds)
        mean = np.mean([found[run.name] for run in seeds], axis=0)
        return _carried_over(key, other, mean, problem, weights)

    found = cluster.merged(lambda: finished(problem, nominal.recipe, cluster.own_share([*runs, *seeds[1:]])))
    members = {seeds[0].name: result.weights} | {run.name: found[run.name] for run in seeds[1:]}
    weights = np.mean(list(members.values()), axis=0)
    varied = cluster.merged(
        lambda: {
            f"weight_{name}": (shifted(name) / study.variations[name].luminosity).astype(np.float32)
            for name in cluster.own_share([*study.variations])
        }
    )
    linear = {}
    for source, shifts in linear_shifts(key, problem, nominal, [*filterfalse(wanted.measures, SOURCES)]).items():
        for i, shift in enumerate(shifts):
            linear[f"weight_{source}_hessian_{i}"] = np.add(shift, weights, out=shift, dtype=np.float32)
    columns = {run.name: found[run.name] for run in runs} | (members if len(members) > 1 else {}) | varied | linear
    return replace(result, weights=weights, replicas=columns)


def _unfolded(
    problem: Problem, recipe: Recipe, runs: list[_Run], store: Checkpoints
) -> Iterator[tuple[str, np.ndarray]]:
    def stored_as(run: _Run) -> str:
        return run.name + "_with_mc" * run.resample_mc

    left = []
    for run in runs:
        if store and (fields := store.get(stored_as(run))):
            yield run.name, fields["weight"]
        else:
            left.append(run)
    if not left:
        return
    size = runs_at_once(len(left), problem.networks.training_bytes)
    for first in range(0, len(left), size):
        group = left[first : first + size]
        for run, weights in zip(group, _group_unfolded(problem, recipe, group, size), strict=True):
            if store:
                store.put(stored_as(run), {"weight": weights})
            yield run.name, weights


def _group_unfolded(problem: Problem, recipe: Recipe, group: list[_Run], size: int) -> Iterator[np.ndarray]:
    """The runs take each stage side by side."""
    starts = list(in_threads(lambda run: problem.start(run.key, _resampled(problem, run)), group))
    jobs = [(run.key, problem.for_networks(start.weights)) for run, start in zip(group, starts, strict=True)]
    log_pushes = side_by_side(partial(log_push_after, recipe.trainings), problem.networks, jobs, size)
    for run, log_push in zip(group, log_pushes, strict=True):
        if not np.isfinite(log_push).all():
            raise InputError(f"training gave a {run.name} that is not finite; check that few weights are negative")
    pairs = list(zip(starts, log_pushes, strict=True))
    return in_threads(lambda pair: recipe.weights(problem, *pair).astype(np.float32), pairs)


def _resampled(problem: Problem, run: _Run) -> Weights:
    """Each event counts a Poisson number of times. The background is a simulation too."""
    if run.resampling_key is None:
        return problem.weights
    random, (observed, sim, gen) = random_of(run.resampling_key), problem.weights
    is_data = problem.study.is_data()
    seen = np.where(np.where(is_data, run.resample_data, run.resample_mc), random.poisson(1, len(observed)), 1)
    simulated = random.poisson(1, len(sim)) if run.resample_mc else 1
    return Weights(observed * seen, sim * simulated, gen * simulated)


def _carried_over(key: Array, other: Problem, found: np.ndarray, problem: Problem, nominal: np.ndarray) -> np.ndarray:
    """Weights for the nominal events that give them the distribution `found` on another simulation's events."""
    level, theirs = problem.gen, other.gen.sample
    if all(map(partial(np.array_equal, equal_nan=True), level.sample.arrays, theirs.arrays)):
        return found
    inputs = joined(level.encoding(level.sample), level.encoding(theirs))
    classifier = level.classifier(inputs, [level.sample, theirs], random_of(key))
    target, source = np.concatenate([0 * nominal, found]), np.concatenate([nominal, 0 * found])
    return nominal * matching_factor(key, classifier, target, source)[: len(nominal)]

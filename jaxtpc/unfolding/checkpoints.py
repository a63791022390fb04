"""Where an unfolding keeps its progress, so that only a run of the same input and settings finds it."""

from pathlib import Path
from typing import Any

import jax
from jaxtyping import Array

from jaxtpc.store.entries import Store
from jaxtpc.unfolding.problem import Problem

type Checkpoints = Store | None


def store_for(folder: str | Path | None, key: Array, problem: Problem, *settings: Any) -> Checkpoints:
    return Store.of(Path(folder), jax.tree.leaves(identity(key, problem, *settings))) if folder else None


def identity(key: Array, problem: Problem, *settings: Any) -> Any:
    """A pytree of all that decides a result."""
    study = problem.study
    samples = [
        [*each.arrays, each.weights, each.passes, repr(each.optional)]
        for each in (study.observed(), *study.simulated())
    ]
    gen = problem.gen
    described = repr((len(study.data), sorted(study.angles), gen.network, gen.preset, gen.training, settings))
    return samples, study.process_of_each(), jax.random.key_data(key), described

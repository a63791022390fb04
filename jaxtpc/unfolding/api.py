"""The entrance to unfolding."""

import gc
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array

from jaxtpc.errors import InputError, concerning
from jaxtpc.io.files import make_folder
from jaxtpc.parallel import Bars, cluster
from jaxtpc.parallel.devices import lapack_on_one_thread, single_precision
from jaxtpc.parallel.keys import Key, key_of
from jaxtpc.unfolding.checkpoints import identity, store_for
from jaxtpc.unfolding.inputs.study import Process, Study, check_variations, process_of, study_of
from jaxtpc.unfolding.inputs.variations import varied_study
from jaxtpc.unfolding.nominal import nominal, trained
from jaxtpc.unfolding.omnifold.presets import Training
from jaxtpc.unfolding.problem import Problem
from jaxtpc.unfolding.result import Unfolding
from jaxtpc.unfolding.uncertainty.replicas import Replicas, with_replicas


def omnifold(
    key: Key,
    data: Any,
    sim: Any,
    gen: Any,
    *,
    data_weights: Any = None,
    prior_weights: Any = None,
    background: Any = None,
    signals: Mapping[str, tuple[Any, Any]] | None = None,
    variations: Mapping[str, Any] | None = None,
    angles: Collection[str] = (),
    iterations: int | None = None,
    model: str | nn.Module | None = None,
    preset: str = "default",
    training: Training | None = None,
    replicas: Replicas | None = None,
) -> Unfolding:
    """Unfold `data` by OmniFold, and return weights for the particle-level simulated events, `gen`.

    Row i of `sim` and of `gen` is one event. Each sample is an array (events, features), a DataFrame, a particle set
    (`Particles`, or a zero-padded array), a pair (particles, features), a dictionary of features and of particle sets,
    or `Events` of any of these. Each of the `signals` is a pair (sim, gen), and each of the `variations` such a pair,
    other prior weights, or a `Variation`. docs/unfolding.md describes every argument.

    >>> import numpy as np
    >>> random = np.random.default_rng(0)
    >>> gen, truth = random.normal(0, 1, 5000), random.normal(0.5, 1, 5000)
    >>> sim, data = gen + random.normal(0, 0.5, 5000), truth + random.normal(0, 0.5, 5000)
    >>> result = omnifold(jax.random.key(0), data, sim, gen)
    >>> round(float(np.average(gen, weights=result.weights)), 1), round(result.weights.sum())
    (0.5, 5000)
    """
    study, mc = study_from(data, sim, gen, data_weights, prior_weights, background, angles)
    processes, varied = {}, {}
    for name, pair in (signals or {}).items():
        with concerning(f"signal {name!r}"):
            if not (isinstance(pair, tuple | list) and len(pair) == 2):
                raise InputError("must be a pair (sim, gen)")
            processes[str(name)] = process_of(pair[0], pair[1], like=mc).in_name_order()
    study = replace(study, signals=processes)
    for name, given in (variations or {}).items():
        with concerning(f"variation {name!r}"):
            varied[str(name)] = varied_study(study, mc, given)
    result = unfold(
        key_of(key),
        replace(study, variations=varied),
        iterations=iterations,
        model=model,
        preset=preset,
        training=training,
        replicas=replicas,
    )
    if mc.gen.names != study.mc.gen.names:
        result = replace(result, reweighter=result.reweighter._replace(given_order=mc.gen.names))
    if result.status != "ok":
        warnings.warn(result.verdict, stacklevel=2)
    return result


def study_from(
    data: Any,
    sim: Any,
    gen: Any,
    data_weights: Any = None,
    prior_weights: Any = None,
    background: Any = None,
    angles: Collection[str] = (),
) -> tuple[Study, Process]:
    """With its features sorted; and the simulation with them as they were given, for further samples to match."""
    mc = process_of(sim, gen, weights=prior_weights)
    study = study_of(data, mc, background, data_weights).in_name_order()
    return replace(study, angles=[angles] if isinstance(angles, str) else list(map(str, angles))), mc


@single_precision
def unfold(
    key: Array,
    study: Study,
    *,
    iterations: int | None = None,
    model: str | nn.Module | None = None,
    preset: str = "default",
    training: Training | None = None,
    replicas: Replicas | None = None,
    bars: Bars = lambda name, length: lambda count: None,
) -> Unfolding:
    if iterations is not None and iterations < 1:
        raise InputError(f"iterations is {iterations}; it must be at least 1")
    if not isinstance(replicas, Replicas | None):
        raise InputError("replicas must be a jaxtpc.Replicas, such as Replicas(bootstrap=100)")
    if not isinstance(training, Training | None):
        raise InputError("training must be a jaxtpc.Training, such as Training(epochs=20)")
    check_variations(study)
    key = jax.random.wrap_key_data(jax.device_put(np.asarray(jax.random.key_data(key))[:2]))
    problem, replicas = Problem.of(key, study, model, preset, training or Training()), replicas or Replicas()
    if cluster.size() > 1:
        cluster.check_same(
            identity(key, problem, iterations, replace(replicas, checkpoints=None), list(study.variations))
        )
    if replicas.checkpoints:
        make_folder(Path(replicas.checkpoints))
    checkpoints = store_for(replicas.checkpoints, key, problem)
    iterated = trained(key, problem, iterations, checkpoints, bars("iterations", iterations))
    if not replicas.retrains:
        problem = problem.without_networks()
        gc.collect(0)  # only then does JAX let go of the NumPy arrays that it used in place
    with lapack_on_one_thread():  # the fit's blocks of events have a core each
        return with_replicas(key, problem, nominal(key, problem, iterated), replicas, model, bars)

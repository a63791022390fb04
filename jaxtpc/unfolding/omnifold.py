"""The entrance to unfolding: check the samples, iterate, and gather the result."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array

from jaxtpc.errors import InputError, concerning
from jaxtpc.nn.batches import joined
from jaxtpc.nn.networks import MLP, PFN
from jaxtpc.parallel import Progress, single_precision
from jaxtpc.unfolding import iteration
from jaxtpc.unfolding.classifier import Classifier
from jaxtpc.unfolding.encoding import Encoding
from jaxtpc.unfolding.presets import network_for, plan_for, validation_share
from jaxtpc.unfolding.result import Reweighter, Unfolding
from jaxtpc.unfolding.samples import Sample, sample_of, weights_of

FEWEST_EVENTS = 20
# How much of the data may lie beyond the simulation's range in one feature, by a margin in units of that range.
MOST_OUTSIDE = {0.0: 0.25, 0.25: 0.02}
LEAST_LOSS = 0.1  # a classifier that does better than this (chance is 0.69) finds next to no overlap


@single_precision
def omnifold(
    key: Array,
    data: Any,
    sim: Any,
    gen: Any,
    *,
    data_weights: Any = None,
    prior_weights: Any = None,
    iterations: int = 5,
    model: str | nn.Module | None = None,
    preset: str = "default",
    progress: Progress | None = None,
) -> Unfolding:
    """Weights for the simulated events that make their particle level, `gen`, the unfolded `data`.

    Row i of `sim` and of `gen` is one event. Each sample is an array (events, features), a DataFrame, a particle
    set (`Particles`, or a zero-padded array), or a pair (particles, features). `model` is "mlp", "pfn" or a Flax
    module that gives logits; by default a level with particles gets the PFN.

    >>> random = np.random.default_rng(0)
    >>> gen, truth = random.normal(0, 1, 20_000), random.normal(0.5, 1, 20_000)
    >>> sim, data = gen + random.normal(0, 0.5, 20_000), truth + random.normal(0, 0.5, 20_000)
    >>> result = omnifold(jax.random.key(0), data, sim, gen)
    >>> round(float(np.average(gen, weights=result.weights)), 1), round(result.weights.sum())
    (0.5, 20000)
    """
    if iterations < 1:
        raise InputError(f"iterations is {iterations}; it must be at least 1")
    sim, prior, sim_network = _level("sim", sim, prior_weights, model, preset)
    gen, _, gen_network = _level("gen", gen, None, model, preset)
    if len(gen) != len(sim):
        raise InputError(f"sim has {len(sim)} events and gen {len(gen)}; each row must be the same event in both")
    with concerning("data"):
        data = sample_of(data, sim.layout)
        weights = _usable_weights(data_weights, len(data))
        _check_reach(data, weights, sim)
        sim_encoding, gen_encoding = Encoding.learn(sim), Encoding.learn(gen)
        detector_inputs = joined(sim_encoding(data), sim_encoding(sim))

    host_key, init_key, *step_keys = jax.random.split(key, iterations + 2)
    random = np.random.default_rng(np.asarray(jax.random.key_data(host_key)))
    held_data, held_sim = (random.permutation(n) < validation_share(preset, n) * n for n in (len(data), len(sim)))
    detector, particle = (
        Classifier.on(network, plan_for(preset, inputs.counts is not None, len(held)), inputs, held, random)
        for network, inputs, held in [
            (sim_network, detector_inputs, np.concatenate([held_data, held_sim])),
            (gen_network, gen_encoding(gen), held_sim),
        ]
    )
    shares = jax.device_put([(w / w.sum()).astype(np.float32) for w in (weights, prior)])
    problem = iteration.Problem(detector, particle, *shares)

    state, pushes, records = iteration.init(init_key, problem), [], []
    for step_key in step_keys:
        state, record = iteration.step(step_key, problem, state)
        pushes.append(np.asarray(state.log_push))
        records.append(jax.device_get(record))
        _check_iteration(record.detector_losses, pushes[-1])
        if progress:
            progress(1)

    scale = weights.sum() / prior.sum()

    def in_data_events(log_factors: Iterable[np.ndarray]) -> np.ndarray:
        found = prior * np.exp(np.array(log_factors, float))
        return found * (weights.sum() / found.sum(axis=1, keepdims=True))

    pulls, detector_losses, particle_losses = map(np.array, zip(*records, strict=True))
    variables, log_scale = jax.device_get(state.particle_variables), float(np.log(scale)) - float(state.log_norm)
    reweighter = Reweighter(gen_network, variables, gen.layout, gen_encoding, log_scale, float(prior.mean()))
    settings = {"iterations": iterations, "preset": preset, "key": jax.random.key_data(key).tolist()}
    return Unfolding(
        scale * prior,
        in_data_events(pushes),
        in_data_events(pulls),
        detector_losses,
        particle_losses,
        reweighter,
        settings,
    )


def _level(name: str, given: Any, weights: Any, model: Any, preset: str) -> tuple[Sample, np.ndarray, nn.Module]:
    """One level of the simulation, its weights and its network."""
    with concerning(name):
        sample = sample_of(given)
        checked = _usable_weights(weights, len(sample))
    network = network_for(model or ("mlp" if sample.particles is None else "pfn"), preset)
    if isinstance(network, PFN) and sample.particles is None:
        raise InputError(f"{name}: has no particles, which the PFN needs; give them, or use the MLP")
    if isinstance(network, MLP) and not sample.names:
        raise InputError(f"{name}: has only particles, which the MLP cannot read; give features, or use the PFN")
    return replace(sample, particles=None) if isinstance(network, MLP) else sample, checked, network


def _usable_weights(given: Any, count: int) -> np.ndarray:
    weights = weights_of(given, count)
    if (usable := np.count_nonzero(weights)) < FEWEST_EVENTS:
        raise InputError(f"has {usable} events with a weight above 0; unfolding needs at least {FEWEST_EVENTS}")
    return weights


def _check_reach(data: Sample, weights: np.ndarray, sim: Sample) -> None:
    for name, observed, simulated in zip(sim.names, data.features.T, sim.features.T, strict=True):
        low, high = simulated.min(), simulated.max()
        rounding = 1e-6 * max(abs(low), abs(high))  # the same constant may come in float32 and in float64
        beyond = np.maximum(low - observed, observed - high) - rounding
        for margin, share in MOST_OUTSIDE.items():
            if np.average(beyond > margin * (high - low), weights=weights) > share + 3 / min(len(sim), len(data)):
                raise InputError(
                    f"{np.average(beyond > 0, weights=weights):.0%} of the events lie outside the simulation's range "
                    f"of feature {name!r}, {low:.4g} to {high:.4g}. With no overlap, no weights can reach them; "
                    "check the units, cut that region from the data, or simulate it"
                )


def _check_iteration(detector_losses: Array, log_push: np.ndarray) -> None:
    if not np.isfinite(log_push).all():
        raise InputError("training gave weights that are not finite; check the model")
    if np.nanmin(np.asarray(detector_losses)[:, 1]) < LEAST_LOSS:
        raise InputError(
            "data: the events lie outside the simulation's reach: a classifier finds next to no overlap between them. "
            "Check the features' definitions, or simulate that region"
        )

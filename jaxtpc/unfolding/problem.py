"""A study made ready for training: its networks and batches, and the weights that the iteration starts from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array

from jaxtpc.errors import InputError, concerning
from jaxtpc.nn.batches import Inputs, joined, padded
from jaxtpc.nn.networks import MLP, PFN
from jaxtpc.unfolding.checks.boxes import BoxSearch
from jaxtpc.unfolding.fakes import Fakes
from jaxtpc.unfolding.fit.basis import curves_for, features_of
from jaxtpc.unfolding.fit.statistics import Noise, Statistics
from jaxtpc.unfolding.inputs.encoding import Encoding
from jaxtpc.unfolding.inputs.study import Study, check
from jaxtpc.unfolding.omnifold.classifier import Classifier
from jaxtpc.unfolding.omnifold.presets import PRIOR_SHARE, Training, network_for
from jaxtpc.unfolding.omnifold.step import Networks, Weights
from jaxtpc.unfolding.samples import Sample
from jaxtpc.unfolding.signals.process_ratios import log_ratios_of
from jaxtpc.unfolding.signals.rates import Rates, SignalMixture


@dataclass(frozen=True)
class Level:
    """The simulation at one level, with the network that reads it and that network's preprocessing."""

    sample: Sample
    network: nn.Module
    encoding: Encoding
    preset: str
    training: Training

    @staticmethod
    def of(sample: Sample, model: Any, preset: str, study: Study, training: Training = Training()) -> "Level":
        events = min(int(part.passes.sum()) for part in (study.data, sample))
        network = network_for(model or ("pfn" if sample.particle_sets else "mlp"), preset, events)
        if isinstance(network, PFN) and not sample.particle_sets:
            raise InputError("has no particles, which the PFN needs; give them, or use the MLP")
        if isinstance(network, MLP) and not sample.names:
            raise InputError("has only particles, which the MLP cannot read; give features, or use the PFN")
        sample = sample.with_particles({}) if isinstance(network, MLP) else sample
        return Level(sample, network, Encoding.learn(sample, study.angles), preset, training)

    def classifier(self, inputs: Inputs, parts: list[Sample], random: np.random.Generator) -> Classifier:
        """On the inputs of these samples, end to end."""
        rows = np.flatnonzero(np.concatenate([part.passes for part in parts]))
        return Classifier.on(self.network, self.preset, inputs, random.permutation(rows), self.training)


@dataclass(frozen=True)
class Start:
    """The `weights` in data events, with each process at its fitted rate and without the fakes."""

    weights: Weights
    rates: Rates | None
    fakes: Fakes | None
    statistics: Statistics

    @cached_property
    def noise(self) -> Noise:
        return self.statistics.noise(self.weights.observed, self.weights.sim)


@dataclass(frozen=True)
class Problem:
    """The detector level's rows are the observed events, then the simulated. `features` adds sums over any particles
    to the `encoded` features. `log_ratios` tells, where there are signals, how like each of them a row is."""

    study: Study
    observed: Sample
    sim: Level
    gen: Level
    encoded: np.ndarray
    features: np.ndarray
    gen_features: np.ndarray
    gen_curves: int
    statistics: Statistics
    search: BoxSearch
    held_networks: Networks | None
    log_ratios: np.ndarray | None

    @staticmethod
    def of(key: Array, study: Study, model: Any, preset: str, training: Training = Training()) -> "Problem":
        check(study)
        levels = []
        for name, sample in study.simulated()._asdict().items():
            with concerning(name):
                levels.append(Level.of(sample, model, preset, study, training))
        (sim, gen), observed = levels, study.observed()
        with concerning("data"):
            inputs = joined(sim.encoding(observed), sim.encoding(sim.sample))
        random, given = random_of(key), inputs.features.shape[1]
        detector, features, curves = _prepared(sim, inputs, [observed, sim.sample], random)
        del inputs  # only one level's particles are ever held twice
        particle, gen_features, gen_curves = _prepared(gen, gen.encoding(gen.sample), [gen.sample], random)
        scalars = jax.device_put((np.int32(len(observed)), np.float32(PRIOR_SHARE[preset])))
        process, log_ratios = study.process_of_each(), None
        if study.signals:
            labels = np.concatenate([np.zeros(len(observed), int), process])
            weights = np.concatenate([0 * observed.weights, abs(sim.sample.weights)])
            log_ratios = log_ratios_of(key, detector, labels, weights)
        return Problem(
            study,
            observed,
            sim,
            gen,
            features[:, :given],
            features,
            gen_features,
            gen_curves,
            Statistics.of(features, curves, observed.weights, sim.sample.weights * (process == 0)),
            BoxSearch.of(observed, sim.sample, study.angles),
            Networks(detector, particle, *scalars),
            log_ratios,
        )

    def without_networks(self) -> "Problem":
        """For when nothing more is trained: their batches are a copy of the samples."""
        return replace(self, held_networks=None)

    @property
    def networks(self) -> Networks:
        assert self.held_networks is not None
        return self.held_networks

    @property
    def weights(self) -> Weights:
        """As they were given."""
        return Weights(self.observed.weights, self.sim.sample.weights, self.gen.sample.weights)

    def mixture(self, weights: Weights) -> SignalMixture:
        assert self.log_ratios is not None
        is_data, process = self.study.is_data(), self.study.process_of_each()
        return SignalMixture(
            self.log_ratios, self.encoded, self.statistics, weights.observed, is_data, weights.sim, process
        )

    def start(self, key: Array, weights: Weights) -> Start:
        observed, sim, gen = weights
        process = self.study.process_of_each()
        rates = self.mixture(weights).rates() if self.study.signals else None
        scale = ((rates.events if rates else observed.sum()) / np.bincount(process, sim))[process]
        sim, gen = sim * scale, gen * scale
        real, fakes = np.where(self.gen.sample.passes, sim, 0), None
        if (real != sim).any():
            fakes = Fakes.of(
                key,
                self.networks.detector,
                Weights(observed, sim, gen),
                self.gen.sample.passes,
                self.features,
                self.gen_features,
            )
            observed = observed * fakes.purity
        scaled = Weights(observed, *(w * (observed.sum() / real.sum()) for w in (real, gen)))
        return Start(scaled, rates, fakes, self.statistics)

    def for_networks(self, weights: Weights) -> Weights:
        """As `step` takes them: on one scale, and filling the networks' rows."""
        rooms = self.networks.detector.rows, self.networks.particle.rows, self.networks.particle.rows
        scaled = ((w / weights.sim.sum()).astype(np.float32) for w in weights)
        return jax.device_put(Weights(*map(padded, scaled, rooms)))


def _prepared(
    level: Level, inputs: Inputs, parts: list[Sample], random: np.random.Generator
) -> tuple[Classifier, np.ndarray, int]:
    """For the network, and for the fit: its features, and how many of them get a curve."""
    return level.classifier(inputs, parts, random), features_of(inputs), curves_for(inputs)


def random_of(key: Array, *stream: int) -> np.random.Generator:
    return np.random.default_rng([*np.asarray(jax.random.key_data(key)), *stream])

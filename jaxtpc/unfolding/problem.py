"""A study made ready for training: its networks and batches, and the weights that the iteration starts from."""

from dataclasses import dataclass, replace
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array

from jaxtpc.errors import InputError, concerning
from jaxtpc.nn.batches import Inputs, joined, padded
from jaxtpc.nn.networks import MLP, PFN
from jaxtpc.unfolding.checks.agreement import ranks_of
from jaxtpc.unfolding.inputs.encoding import Encoding
from jaxtpc.unfolding.inputs.study import Study, check
from jaxtpc.unfolding.omnifold.classifier import Classifier, matching_factor
from jaxtpc.unfolding.omnifold.presets import network_for, plan_for, takes_plain_steps, validation_share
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

    @staticmethod
    def of(sample: Sample, model: Any, preset: str, study: Study) -> "Level":
        events = min(int(part.passes.sum()) for part in (study.data, sample))
        network = network_for(model or ("mlp" if sample.particles is None else "pfn"), preset, events)
        if isinstance(network, PFN) and sample.particles is None:
            raise InputError("has no particles, which the PFN needs; give them, or use the MLP")
        if isinstance(network, MLP) and not sample.names:
            raise InputError("has only particles, which the MLP cannot read; give features, or use the PFN")
        sample = replace(sample, particles=None) if isinstance(network, MLP) else sample
        return Level(sample, network, Encoding.learn(sample, study.angles), preset)

    def classifier(self, inputs: Inputs, parts: list[Sample], random: np.random.Generator) -> Classifier:
        """On the inputs of these samples, end to end. Each has its own share of validation events."""
        training, held_out, start = [], [], 0
        for part in parts:
            rows = start + random.permutation(np.flatnonzero(part.passes))
            held = int(np.ceil(validation_share(self.preset, len(rows)) * len(rows)))
            training.append(rows[held:])
            held_out.append(rows[:held])
            start += len(part)
        split = [random.permutation(np.concatenate(rows)) for rows in (training, held_out)]
        plan = plan_for(self.preset, inputs.counts is not None, sum(map(len, split)))
        return Classifier.on(self.network, plan, inputs, *split)


@dataclass(frozen=True)
class Problem:
    """`log_ratios` tells, where there are signals, how like each of them a detector-level row is."""

    study: Study
    observed: Sample
    sim: Level
    gen: Level
    features: np.ndarray
    ranks: np.ndarray
    networks: Networks
    log_ratios: np.ndarray | None

    @staticmethod
    def of(key: Array, study: Study, model: Any, preset: str) -> "Problem":
        check(study)
        levels = []
        for name, sample in study.simulated()._asdict().items():
            with concerning(name):
                levels.append(Level.of(sample, model, preset, study))
        (sim, gen), observed = levels, study.observed()
        with concerning("data"):
            inputs = joined(sim.encoding(observed), sim.encoding(sim.sample))
        random = random_of(key)
        detector = sim.classifier(inputs, [observed, sim.sample], random)
        particle = gen.classifier(gen.encoding(gen.sample), [gen.sample], random)
        matched = padded(inputs.features[:, :0] if takes_plain_steps(preset) else inputs.features, detector.rows)
        networks = Networks(detector, particle, *jax.device_put((matched, np.int32(len(observed)))))
        log_ratios = None
        if study.signals:
            labels = np.concatenate([np.zeros(len(observed), int), study.process_of_each()])
            weights = np.concatenate([0 * observed.weights, abs(sim.sample.weights)])
            log_ratios = log_ratios_of(key, networks.detector, labels, weights)
        return Problem(study, observed, sim, gen, inputs.features, ranks_of(inputs), networks, log_ratios)

    @property
    def weights(self) -> Weights:
        """As they were given."""
        return Weights(self.observed.weights, self.sim.sample.weights, self.gen.sample.weights)

    def mixture(self, weights: Weights) -> SignalMixture:
        assert self.log_ratios is not None
        is_data, process = self.study.is_data(), self.study.process_of_each()
        return SignalMixture(
            self.log_ratios, self.features, self.ranks, weights.observed, is_data, weights.sim, process
        )

    def start(self, key: Array, weights: Weights) -> tuple[Weights, Rates | None]:
        """In data events, with each process at its fitted rate, and without the fakes; and those rates."""
        observed, sim, gen = weights
        process = self.study.process_of_each()
        rates = self.mixture(weights).rates() if self.study.signals else None
        scale = ((rates.events if rates else observed.sum()) / np.bincount(process, sim))[process]
        sim, gen = sim * scale, gen * scale
        real = np.where(self.gen.sample.passes, sim, 0)
        if (real != sim).any():
            # As in arXiv:2105.04448, the share of fakes at each point of the detector level is the simulation's.
            target, source = (np.concatenate([0 * observed, w]) for w in (real, sim))
            observed = observed * matching_factor(key, self.networks.detector, target, source)[: len(observed)]
        return Weights(observed, *(w * (observed.sum() / real.sum()) for w in (real, gen))), rates

    def for_networks(self, weights: Weights) -> Weights:
        """As `iteration.step` takes them: on one scale, and filling the networks' rows."""
        rooms = self.networks.detector.rows, self.networks.particle.rows, self.networks.particle.rows
        scaled = ((w / weights.sim.sum()).astype(np.float32) for w in weights)
        return jax.device_put(Weights(*map(padded, scaled, rooms)))


def random_of(key: Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))

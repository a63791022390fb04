"""One iteration of OmniFold (arXiv:1911.09107), as a pure step.

    Step 1:  ω(x) = ν(z) p_data(x) / p_ν(x)       pull: reweight the simulation's detector level x to the data
    Step 2:  ν(z) ← ν(z) p_ω(z) / p_ν(z)          push: make that weight a function of the particle level z

Each ratio of densities is the odds of a classifier. The factors ω and ν on the prior weights are kept as logarithms.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.parallel.networks import Team
from jaxtpc.parallel.programs import run_unoptimised
from jaxtpc.unfolding.omnifold.classifier import Classifier, Losses, PerRow, TrainedNetwork

type PerEvent = Float[Array, " simulated"]

MISSED_WEIGHT = 0.02  # relative training weight of events that fail reconstruction


class Networks(NamedTuple):
    """The detector level's rows are the observed events, then from `first_simulated` the simulated ones.

    In step 2 an event's training weight is its prior weight times ν + `prior_share`. Both classes have that weight, so
    it leaves their ratio as it is, and only sets where the network is most accurate.
    """

    detector: Classifier
    particle: Classifier
    first_simulated: Any
    prior_share: Any

    @property
    def training_bytes(self) -> int:
        """What one run needs besides the samples, generously: the paper's PFN on a batch, and numbers for each row."""
        return 2**13 * self.detector.batch_rows + 2**8 * self.detector.rows

    def split_among(self, team: Team) -> "Networks":
        return self._replace(detector=self.detector.split_among(team), particle=self.particle.split_among(team))


class Weights(NamedTuple):
    """The data and, negated, the background; and the prior at both levels. The first two have the same total."""

    observed: Any
    sim: Any
    gen: Any


class State(NamedTuple):
    """log ν is the particle-level network's logit, less its first, less `log_norm`."""

    detector: TrainedNetwork
    particle: TrainedNetwork
    iteration: Float[Array, ""]
    log_push: PerEvent
    log_norm: Float[Array, ""]


class Record(NamedTuple):
    """An iteration's log ω, and the losses of its two trainings."""

    log_pull: PerEvent
    detector_losses: Losses
    particle_losses: Losses


def init(key: Array, networks: Networks) -> State:
    detector, particle = (classifier.init(key) for classifier in networks[:2])
    zero = np.zeros((), np.float32)
    return State._make([detector, particle, zero, np.zeros(networks.particle.rows, np.float32), zero])


def step(key: Array, networks: Networks, weights: Weights, state: State) -> tuple[State, Record]:
    """It is several compiled programs, so that two levels of the same shape share those that train."""
    iteration, simulated = run_unoptimised(
        _before_pull, weights, state.log_push, state.iteration, networks.first_simulated
    )
    detector, detector_losses = networks.detector.fit(key, state.detector, weights.observed, simulated, iteration)

    log_pull, pulled, before = run_unoptimised(
        _pull, weights, state.log_push, detector.logits, networks.first_simulated, networks.prior_share
    )
    particle, particle_losses = networks.particle.fit(
        key, state.particle, pulled, before, iteration, state.particle.logits
    )

    log_push, log_norm = run_unoptimised(
        _push, weights, state.log_push, state.log_norm, state.particle.logits, particle.logits
    )
    return State(detector, particle, iteration, log_push, log_norm), Record(log_pull, detector_losses, particle_losses)


def _before_pull(
    weights: Weights, log_push: PerEvent, iteration: Array, first_simulated: Array
) -> tuple[Array, PerRow]:
    """The next iteration's number, and the simulation's weights in the detector level's rows."""
    return iteration + 1, _shifted(weights.sim * jnp.exp(log_push), -first_simulated, len(weights.observed))


def _pull(
    weights: Weights, log_push: PerEvent, logits: PerRow, first_simulated: Array, prior_share: Array
) -> tuple[PerEvent, PerEvent, PerEvent]:
    """log ω, and the training weights of step 2: with this pull, and before it."""
    _, sim, gen = weights
    log_ratio = _shifted(logits, first_simulated, len(sim))
    log_ratio = jnp.where(sim == 0, 0, log_ratio - _log_mean(sim, log_push, log_ratio))
    # An event that the detector misses takes the factor of its seen neighbours; with none, it keeps its own. Each
    # event is one row with both of its weights, so it cannot be on both sides of the validation split.
    missed = MISSED_WEIGHT * gen * abs(sim).sum() / abs(gen).sum()
    before = jnp.where(sim == 0, missed, sim) * (jnp.exp(log_push) + prior_share)
    return log_push + log_ratio, before * jnp.exp(log_ratio), before


def _push(weights: Weights, log_push: PerEvent, log_norm: Array, old: PerEvent, new: PerEvent) -> tuple[Array, Array]:
    """The next `log_push` and `log_norm`, from the particle level's logits before and after its training."""
    log_mean = _log_mean(weights.sim, log_push, new - old)
    return log_push + (new - old) - log_mean, log_norm + log_mean


def _log_mean(sim: PerEvent, log_push: PerEvent, log_factor: PerEvent) -> Array:
    sizes = abs(sim) * jnp.exp(log_push)
    return jnp.log((sizes * jnp.exp(log_factor)).sum() / sizes.sum())


def _shifted(values: Array, start: Array, length: int) -> Array:
    """`length` of them from `start`, with zeros beyond either end."""
    return values.at[start + jnp.arange(length)].get(mode="fill", fill_value=0, wrap_negative_indices=False)

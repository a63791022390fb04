"""One iteration of OmniFold (arXiv:1911.09107), as a pure step.

    Step 1:  ω(x) = ν(z) p_data(x) / p_ν(x)       pull: reweight the simulation's detector level x to the data
    Step 2:  ν(z) ← ν(z) p_ω(z) / p_ν(z)          push: make that weight a function of the particle level z

Each ratio of densities is the odds of a classifier. The factors ω and ν on the prior weights are kept as logarithms.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.parallel.networks import Team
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

    def in_rows(self, simulated: PerEvent) -> PerRow:
        return _shifted(simulated, -self.first_simulated, self.detector.rows)

    def of_simulated(self, rows: PerRow) -> PerEvent:
        return _shifted(rows, self.first_simulated, self.particle.rows)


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
    detector, particle = map(Classifier.init, networks[:2], jax.random.split(key))
    zero = jnp.zeros((), jnp.float32)
    return State(detector, particle, zero, jnp.zeros_like(particle.logits), zero)


def step(key: Array, networks: Networks, weights: Weights, state: State) -> tuple[State, Record]:
    iteration = state.iteration + 1
    first_key, second_key = jax.random.split(jax.random.fold_in(key, iteration.astype(int)))
    sim, gen, push = weights.sim, weights.gen, jnp.exp(state.log_push)

    def log_mean(log_factor: PerEvent) -> Array:
        return jnp.log((abs(sim) * push * jnp.exp(log_factor)).sum() / (abs(sim) * push).sum())

    detector, detector_losses = networks.detector.fit(
        first_key, state.detector, weights.observed, networks.in_rows(sim * push), iteration
    )
    log_ratio = networks.of_simulated(detector.logits)
    log_ratio = jnp.where(sim == 0, 0, log_ratio - log_mean(log_ratio))

    # An event that the detector misses takes the factor of its seen neighbours; with none, it keeps its own. Each
    # event is one row with both of its weights, so it cannot be on both sides of the validation split.
    missed = MISSED_WEIGHT * gen * abs(sim).sum() / abs(gen).sum()
    before = jnp.where(sim == 0, missed, sim) * (push + networks.prior_share)
    particle, particle_losses = networks.particle.fit(
        second_key, state.particle, before * jnp.exp(log_ratio), before, iteration, state.particle.logits
    )
    change = particle.logits - state.particle.logits
    log_norm = log_mean(change)

    after = State(detector, particle, iteration, state.log_push + change - log_norm, state.log_norm + log_norm)
    return after, Record(state.log_push + log_ratio, detector_losses, particle_losses)


def _shifted(values: Array, start: Array, length: int) -> Array:
    """`length` of them from `start`, with zeros beyond either end."""
    return values.at[start + jnp.arange(length)].get(mode="fill", fill_value=0, wrap_negative_indices=False)

"""One iteration of OmniFold (arXiv:1911.09107), as a pure step. Factors on the weights are kept as logarithms."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.parallel.networks import Team
from jaxtpc.unfolding.omnifold.classifier import Classifier, Losses, PerRow, TrainedNetwork

type PerEvent = Float[Array, " simulated"]
type Scalar = Float[Array, ""]

MOST_GAIN = 1.6  # a step stretched by 2 would diverge wherever it needs no stretching
ANCHOR = 0.02  # the sample_weight of the events that the detector misses, against those that it sees
PLAIN_ITERATIONS = 5  # before any momentum, so that the usual counts mean what they do elsewhere
MOST_MOMENTUM = 0.9
RIDGE = 0.01


class Networks(NamedTuple):
    """The detector level's rows are the observed events, then from `first_simulated` the simulated ones. The
    moments of the `detector_features` are matched exactly."""

    detector: Classifier
    particle: Classifier
    detector_features: Float[Array, "rows features"]
    first_simulated: Any

    @property
    def training_bytes(self) -> int:
        """What one run needs besides the samples, generously: the paper's PFN on a batch, and numbers for each row."""
        return 2**13 * self.detector.batch_rows + 16 * (16 + self.detector_features.shape[1]) * self.detector.rows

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
    """`log_push` is the logarithm of the factor ν on each prior weight, and `change` its last change, of which
    `plain_change` came from the data. `momentum` is the share of it that the next iteration repeats."""

    detector: TrainedNetwork
    particle: TrainedNetwork
    iteration: Scalar
    log_push: PerEvent
    change: PerEvent
    plain_change: PerEvent
    momentum: Scalar


class Record(NamedTuple):
    """An iteration's detector-level factor ω, as a logarithm, the losses of its two trainings, and the two numbers
    that `change_of` needs."""

    log_pull: PerEvent
    detector_losses: Losses
    particle_losses: Losses
    centre: Scalar
    log_norm: Scalar


def change_of(growth: Array, iteration: Any, centre: Any, log_norm: Any = 0) -> Array:
    """The change of a logarithmic factor, from the `growth` of a logit.

    One iteration's change is limited, because a retrained network may swing widely where it has few events. That
    bounds no weight and moves no fixed point: what is still missing is taken in the next iterations.
    """
    limit = jnp.maximum(8 / iteration**1.5, 0.7)
    return jnp.clip(growth - centre, -limit, limit) - log_norm


def init(key: Array, networks: Networks) -> State:
    detector, particle = map(Classifier.init, networks[:2], jax.random.split(key))
    zero, still = jnp.zeros((), jnp.float32), jnp.zeros_like(particle.logits)
    return State(detector, particle, zero, still, still, still, zero)


def step(key: Array, networks: Networks, weights: Weights, state: State, step_size: float) -> tuple[State, Record]:
    """Reweight the simulation to the data, then make `step_size` times that a function of the particle level."""
    iteration = state.iteration + 1
    first_key, second_key = jax.random.split(jax.random.fold_in(key, iteration.astype(int)))
    observed, sim, gen = weights.observed / weights.observed.sum(), *(w / weights.sim.sum() for w in weights[1:])
    push = jnp.exp(state.log_push)
    current = sim * push
    size = abs(current) / abs(current).sum()

    detector, detector_losses = networks.detector.refit(first_key, state.detector, observed, networks.in_rows(current))
    log_ratio = networks.of_simulated(detector.logits - state.detector.logits)
    # Negative weights damp both ratios, which the gain makes up for.
    gain = jnp.minimum(abs(current).sum() * (abs(observed).sum() + abs(current).sum()) / 2, MOST_GAIN)
    stride = step_size * change_of(gain * log_ratio, iteration, 0)
    reached = networks.in_rows(current * jnp.exp(stride))
    correction = networks.of_simulated(_moment_correction(networks.detector_features, observed, reached))
    stride = change_of(stride + jnp.minimum(2 * step_size, 1) * correction, iteration, 0)
    stride = jnp.where(sim == 0, 0, stride - jnp.log((size * jnp.exp(stride)).sum()))
    repeated = jnp.where(iteration > PLAIN_ITERATIONS, step_size * state.momentum, 0) * state.change
    # An event that the detector misses takes the factor of its seen neighbours; with none, it keeps its own. Each
    # event is one row with both of its weights, so it cannot be on both sides of the validation split.
    sample_weight = jnp.where(sim == 0, ANCHOR * gen * abs(sim).sum() / abs(gen).sum(), sim) * (1 + push)
    particle, particle_losses = networks.particle.refit(
        second_key, state.particle, sample_weight * jnp.exp(stride + repeated), sample_weight
    )

    growth = particle.logits - state.particle.logits
    centre = (size * growth).sum()
    log_norm = jnp.log((current * jnp.exp(change_of(growth, iteration, centre))).sum())
    change = change_of(growth, iteration, centre, log_norm)
    # Biggs and Andrews (Appl. Opt. 36, 1766): steps that keep their direction are extrapolated, and noise is not.
    plain = change - repeated
    momentum = (size * plain * state.plain_change).sum() / jnp.maximum((size * state.plain_change**2).sum(), 1e-30)
    momentum = jnp.clip(momentum, 0, MOST_MOMENTUM)
    record = Record(state.log_push + log_ratio, detector_losses, particle_losses, centre, log_norm)
    return State(detector, particle, iteration, state.log_push + change, change, plain, momentum), record


def _moment_correction(features: Array, observed: PerRow, simulated: PerRow) -> PerRow:
    """Newton's step in log weight towards the data's mean and variance of each feature.

    The classifier gets these only to within its training's noise. Exact, they can take full steps where it cannot.
    """
    x = jnp.clip(features, -3, 3)
    terms = jnp.concatenate([x, x**2], axis=1)
    with jax.default_matmul_precision("highest"):
        simulated = simulated / simulated.sum()
        mean, seen = simulated @ terms, observed @ terms
        terms -= mean[None]
        hessian = (abs(simulated)[:, None] * terms).T @ terms / abs(simulated).sum() + RIDGE * jnp.eye(len(mean))
        return terms @ jnp.linalg.solve(hessian, seen - mean)


def _shifted(values: Array, start: Array, length: int) -> Array:
    """`length` of them from `start`, with zeros beyond either end."""
    return values.at[start + jnp.arange(length)].get(mode="fill", fill_value=0, wrap_negative_indices=False)

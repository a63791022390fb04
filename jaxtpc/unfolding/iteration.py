"""One iteration of OmniFold (arXiv:1911.09107), as a pure step. Weights are kept as logarithms."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float

from jaxtpc.unfolding.classifier import Classifier

PerEvent = Float[Array, " simulated"]


class Problem(NamedTuple):
    """The detector level's rows are the data, then the simulation. Both sets of weights sum to one."""

    detector: Classifier
    particle: Classifier
    data_weights: Float[Array, " data"]
    prior_weights: PerEvent


class State(NamedTuple):
    """Both networks, the first one's logits, and the logarithm of the factor ν on each prior weight, which is
    the second network's logit less `log_norm`."""

    detector_variables: Any
    particle_variables: Any
    detector_logits: Float[Array, " rows"]
    log_push: PerEvent
    log_norm: Float[Array, ""]


class Record(NamedTuple):
    """An iteration's detector-level factor ω, as a logarithm, and the losses of its two trainings."""

    log_pull: PerEvent
    detector_losses: Float[Array, "epochs 2"]
    particle_losses: Float[Array, "epochs 2"]


@jax.jit
def init(key: Array, problem: Problem) -> State:
    detector, particle = map(Classifier.init, problem[:2], jax.random.split(key))
    return State(
        detector, particle, problem.detector.logits(detector), 0 * problem.prior_weights, jnp.zeros((), jnp.float32)
    )


@jax.jit
def step(key: Array, problem: Problem, state: State) -> tuple[State, Record]:
    """Reweight the simulation to the data, then make those weights a function of the particle level.

    Both networks start where they ended. The first one's ratio is its logit less its last one, so it starts at
    1 and learns only what is still missing, rather than first unlearning the last correction.
    """
    first_key, second_key = jax.random.split(key)
    data, prior = problem.data_weights, problem.prior_weights

    def log_total(log_factor: PerEvent) -> Array:
        return logsumexp(log_factor, b=prior)

    upper, lower = jnp.concatenate([data, 0 * prior]), jnp.concatenate([0 * data, prior * jnp.exp(state.log_push)])
    detector, detector_losses = problem.detector.fit(
        first_key, state.detector_variables, upper, lower, state.detector_logits
    )
    detector_logits = problem.detector.logits(detector)
    log_pull = state.log_push + (detector_logits - state.detector_logits)[len(data) :]
    log_pull -= log_total(log_pull)

    # Each event is one row with both of its weights, so it cannot be on both sides of the validation split.
    particle, particle_losses = problem.particle.fit(
        second_key, state.particle_variables, prior * jnp.exp(log_pull), prior, 0 * prior
    )
    logits = problem.particle.logits(particle)
    log_norm = log_total(logits)
    state = State(detector, particle, detector_logits, logits - log_norm, log_norm)
    return state, Record(log_pull, detector_losses, particle_losses)

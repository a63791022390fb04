"""Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra, J. R. Stat. Soc. B 68, 411)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.sampling import differential_evolution, systematic_resampling

MAX_STAGES = 60
FINAL_STAGES = 2


class _Particle(NamedTuple):
    theta: Float[Array, "count dim"]
    energy: Float[Array, " count"]
    log_prior: Float[Array, " count"]


def tempered_smc(
    key: Array, energy: Callable[[Array], Array], prior: Prior, evidence: Evidence, count: int
) -> tuple[Float[Array, "count dim"], Float[Array, " count"]]:
    """`count` particles from prior × exp(-energy), all in the prior's support, and their energies.

    The targets are prior × exp(-β energy), with the inverse temperature β raised adaptively from 0 to 1. Each stage
    reweights the particles, resamples them, and applies differential-evolution Metropolis moves. An eighth start
    from the latest evidence, so that a mode once found is kept.
    """

    def evaluate(theta: Array) -> _Particle:
        return _Particle(theta, jnp.nan_to_num(energy(theta), nan=jnp.inf), prior.log_prob(theta))

    def move(particles: _Particle, draws: Array, inverse_temperature: Array) -> _Particle:
        def one(uniforms: Array, own: _Particle) -> _Particle:
            return differential_evolution(
                uniforms,
                particles.theta,
                own.theta,
                own,
                evaluate,
                lambda at: at.log_prior - inverse_temperature * at.energy,
            )

        return jax.vmap(one, (1, 0))(draws, particles)

    def stage(state: tuple[_Particle, Array, Array, Array]) -> tuple[_Particle, Array, Array, Array]:
        particles, inverse_temperature, final_stages, index = state
        resample_key, move_key = jax.random.split(jax.random.fold_in(key, index))
        draws = jax.random.uniform(move_key, (moves, 4, count))
        excess = particles.energy - particles.energy.min()
        # This keeps the effective sample size at about two thirds of the count.
        increment = jnp.minimum(1 / jnp.sort(excess)[count // 2], 1 - inverse_temperature)
        chosen = systematic_resampling(resample_key, jnp.exp(-increment * excess), count)
        particles = jax.tree.map(lambda field: field[chosen], particles)
        particles, _ = jax.lax.scan(
            lambda particles, draws: (move(particles, draws, inverse_temperature + increment), None), particles, draws
        )
        return (
            particles,
            inverse_temperature + increment,
            final_stages + (inverse_temperature + increment > 0.999).astype(jnp.int32),
            index + 1,
        )

    moves = prior.dim + 1
    key, start_key = jax.random.split(key)
    theta = jnp.concatenate([prior.sample(start_key, count - count // 8), evidence.latest(count // 8).theta])
    start = jax.vmap(evaluate)(theta), jnp.zeros(()), jnp.int32(0), jnp.int32(0)
    particles, *_ = jax.lax.while_loop(lambda s: (s[2] < FINAL_STAGES) & (s[3] < MAX_STAGES), stage, start)
    return particles.theta, particles.energy

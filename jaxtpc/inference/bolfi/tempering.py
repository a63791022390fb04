"""Particles drawn from prior × exp(-energy), however much narrower than the prior that is."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.sampling import differential_evolution, systematic_resampling

MAX_STAGES = 60
SETTLING_STAGES = 2


class _Particles(NamedTuple):
    theta: Float[Array, "count dim"]
    energy: Float[Array, " count"]
    log_prior: Float[Array, " count"]


def tempered_smc(
    key: Array, energy: Callable[[Array], Array], prior: Prior, evidence: Evidence, count: int
) -> tuple[Float[Array, "count dim"], Float[Array, " count"]]:
    """`count` particles and their energies. All lie in the prior's support.

    The energy is switched on in stages, each of which resamples the particles and moves them by Metropolis
    steps along the differences between them. A few start from the latest evidence, so a well once found is kept.
    """

    def evaluate(theta: Array) -> _Particles:
        return _Particles(theta, jnp.nan_to_num(energy(theta), nan=jnp.inf), prior.log_prob(theta))

    def move(particles: _Particles, draws: Array, power: Array) -> _Particles:
        def one(uniforms: Array, own: _Particles) -> _Particles:
            return differential_evolution(
                uniforms, particles.theta, own.theta, own, evaluate, lambda at: at.log_prior - power * at.energy
            )

        return jax.vmap(one, (1, 0))(draws, particles)

    def stage(state: tuple[_Particles, Array, Array, Array]) -> tuple[_Particles, Array, Array, Array]:
        particles, power, settled, index = state
        resample_key, move_key = jax.random.split(jax.random.fold_in(key, index))
        draws = jax.random.uniform(move_key, (moves, 4, count))
        excess = particles.energy - particles.energy.min()
        rise = jnp.minimum(1 / jnp.sort(excess)[count // 2], 1 - power)  # keeps about two thirds of them effective
        chosen = systematic_resampling(resample_key, jnp.exp(-rise * excess), count)
        particles = jax.tree.map(lambda field: field[chosen], particles)
        particles, _ = jax.lax.scan(
            lambda particles, draws: (move(particles, draws, power + rise), None), particles, draws
        )
        return particles, power + rise, settled + (power + rise > 0.999), index + 1

    moves = prior.dim + 1
    key, start_key = jax.random.split(key)
    theta = jnp.concatenate([prior.sample(start_key, count - count // 8), evidence.latest(count // 8).theta])
    start = jax.vmap(evaluate)(theta), jnp.zeros(()), jnp.int32(0), jnp.int32(0)
    particles, *_ = jax.lax.while_loop(lambda s: (s[2] < SETTLING_STAGES) & (s[3] < MAX_STAGES), stage, start)
    return particles.theta, particles.energy

"""Particles drawn from prior × exp(-energy), however much narrower than the prior that is."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.priors import Prior

MAX_STAGES = 60
SETTLING_STAGES = 2


class _Swarm(NamedTuple):
    theta: Float[Array, "count dim"]
    energy: Float[Array, " count"]
    log_prior: Float[Array, " count"]


def anneal(
    key: Array, energy: Callable[[Array], Array], prior: Prior, evidence: Evidence, count: int
) -> tuple[Float[Array, "count dim"], Float[Array, " count"]]:
    """`count` particles and their energies. All lie in the prior's support.

    The energy is switched on in stages, each of which resamples the particles and moves them by Metropolis
    steps along the differences between them. A few start from the latest evidence, so a well once found is kept.
    """

    def evaluate(theta: Array) -> _Swarm:
        return _Swarm(theta, jnp.nan_to_num(jax.vmap(energy)(theta), nan=jnp.inf), jax.vmap(prior.log_prob)(theta))

    def move(swarm: _Swarm, draws: Array, power: Array) -> _Swarm:
        first, second, length, luck = draws
        difference = swarm.theta[(first * count).astype(int)] - swarm.theta[(second * count).astype(int)]
        length = jnp.where(length > 0.75, 1, 2.3 / prior.dim**0.5 * length)  # a whole difference jumps between modes
        trial = evaluate(swarm.theta + length[:, None] * difference)
        kept = jnp.log(luck) < trial.log_prior - swarm.log_prior - power * (trial.energy - swarm.energy)
        return jax.tree.map(lambda new, old: jnp.where(kept.reshape(-1, *[1] * (new.ndim - 1)), new, old), trial, swarm)

    def stage(state: tuple[_Swarm, Array, Array, Array]) -> tuple[_Swarm, Array, Array, Array]:
        swarm, power, settled, index = state
        draws = jax.random.uniform(jax.random.fold_in(key, index), (moves + 1, 4, count))
        excess = swarm.energy - swarm.energy.min()
        rise = jnp.minimum(1 / jnp.sort(excess)[count // 2], 1 - power)  # keeps about two thirds of them effective
        reached = jnp.cumsum(jnp.exp(-rise * excess))
        chosen = jnp.searchsorted(
            reached, (jnp.arange(count) + draws[0, 0, 0]) / count * reached[-1], method="compare_all"
        )
        swarm = jax.tree.map(lambda field: field[chosen], swarm)
        swarm, _ = jax.lax.scan(lambda swarm, draws: (move(swarm, draws, power + rise), None), swarm, draws[1:])
        return swarm, power + rise, settled + (power + rise > 0.999), index + 1

    moves = prior.dim + 1
    key, start_key = jax.random.split(key)
    theta = jnp.concatenate([prior.sample(start_key, count - count // 8), evidence.latest(count // 8).theta])
    start = evaluate(theta), jnp.zeros(()), jnp.int32(0), jnp.int32(0)
    swarm, *_ = jax.lax.while_loop(lambda s: (s[2] < SETTLING_STAGES) & (s[3] < MAX_STAGES), stage, start)
    return swarm.theta, swarm.energy

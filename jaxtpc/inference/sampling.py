"""The Monte Carlo moves that BOLFI and ABC-PMC share."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def blackjax() -> Any:
    """BlackJAX, imported late and outside any trace: its import computes, which fixes JAX's devices for good."""
    with jax.core.eval_context():
        return import_module("blackjax")


def systematic_resampling(key: Array, weights: Float[Array, " rows"], count: int) -> Int[Array, " count"]:
    """`count` rows, in proportion to `weights` on any scale (Kitagawa, J. Comput. Graph. Stat. 5, 1)."""
    return blackjax().smc.resampling.systematic(key, weights / weights.sum(), count)


def differential_evolution[State](
    uniforms: Float[Array, " 4"],
    population: Float[Array, "count dim"],
    position: Float[Array, " dim"],
    state: State,
    evaluate: Callable[[Array], State],
    log_density: Callable[[State], Array],
) -> State:
    """One Metropolis move by γ times the difference of two members of the `population` (ter Braak, Stat. Comput. 16,
    239). `state` is what `evaluate` gives at the `position`.

    γ is uniform up to about 1.7 / √dim; in a quarter of the moves it is 1, which jumps between modes.
    """
    first, second, length, accept_uniform = uniforms
    count, dim = population.shape
    difference = population[(first * count).astype(int)] - population[(second * count).astype(int)]
    trial = evaluate(position + jnp.where(length > 0.75, 1, 2.3 / dim**0.5 * length) * difference)
    accepted = jnp.log(accept_uniform) < log_density(trial) - log_density(state)
    return jax.tree.map(lambda new, old: jnp.where(accepted, new, old), trial, state)

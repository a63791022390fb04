"""Parallel HMC chains through BlackJAX, started from particles that already follow the target roughly."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.inference.gp import product

ACCEPTANCE = 0.7
LONGEST_STEP = 0.7  # standard deviations: three such steps cross a normal without swinging back


class Sampler(NamedTuple):
    """`chains` that each take `warmup` and then `draws` transitions of `kernel`."""

    kernel: Callable[..., Any]
    chains: int
    warmup: int
    draws: int


SHORT_HMC = Sampler(partial(blackjax.hmc.build_kernel(), num_integration_steps=3), chains=16, warmup=15, draws=100)
ELFI_NUTS = Sampler(partial(blackjax.nuts.build_kernel(), max_num_doublings=5), chains=4, warmup=500, draws=500)


def sample(
    key: Array, sampler: Sampler, log_density: Callable[[Array], Array], particles: Float[Array, "count dim"]
) -> tuple[Float[Array, "draws dim"], Float[Array, " dim"], Float[Array, " dim"]]:
    """The draws of all chains, with each parameter's R-hat and effective sample size.

    The particles' covariance is the metric. The step size is shared by the chains and adapts during warm-up.
    """
    count, dim = particles.shape
    centre, sd = particles.mean(axis=0), particles.std(axis=0)
    sd = jnp.maximum(sd, 1e-6 * abs(centre) + 1e-30)
    scaled = (particles - centre[None]) / sd[None]
    factor = jnp.linalg.cholesky(product(scaled.T, scaled) / count + 1e-4 * jnp.eye(dim))
    starts = particles[:: count // sampler.chains][: sampler.chains]

    def position(start: Array, offset: Array) -> Array:
        return start + sd * (factor * offset[None]).sum(axis=1)

    def transition(key: Array, state: Any, start: Array, step: Array) -> tuple[Any, Array]:
        step_key, move_key = jax.random.split(key)
        step *= jax.random.uniform(step_key, minval=0.6, maxval=1.2)
        state, info = sampler.kernel(move_key, state, lambda z: log_density(position(start, z)), step, jnp.ones(dim))
        return state, jnp.nan_to_num(info.acceptance_rate)

    def advance(carry: tuple[Any, Array], index: Array) -> tuple[tuple[Any, Array], Array]:
        states, step = carry
        keys = jax.random.split(jax.random.fold_in(key, index), sampler.chains)
        states, acceptance = jax.vmap(transition, (0, 0, 0, None))(keys, states, starts, step)
        gain = jnp.where(index < sampler.warmup, 3 / jnp.sqrt(index + 4), 0)
        step = jnp.minimum(step * jnp.exp(gain * (acceptance.mean() - ACCEPTANCE)), LONGEST_STEP)
        return (states, step), jax.vmap(position)(starts, states.position)

    # Each chain moves in offsets from its own start, which is therefore exactly inside the support.
    states = jax.vmap(lambda start: blackjax.hmc.init(jnp.zeros(dim), lambda z: log_density(position(start, z))))(
        starts
    )
    _, draws = jax.lax.scan(advance, (states, jnp.full((), 0.5)), jnp.arange(sampler.warmup + sampler.draws))
    draws = draws[sampler.warmup :]
    unit = (draws - centre[None, None]) / sd[None, None]
    r_hat = blackjax.diagnostics.potential_scale_reduction(unit, chain_axis=1, sample_axis=0)
    ess = blackjax.diagnostics.effective_sample_size(unit, chain_axis=1, sample_axis=0)
    return draws.reshape(-1, dim), r_hat.reshape(dim), ess.reshape(dim)

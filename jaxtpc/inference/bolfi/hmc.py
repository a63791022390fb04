"""Parallel HMC chains through BlackJAX, started from particles that already follow the target roughly."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from jaxtpc.inference.linear import whitening
from jaxtpc.inference.sampling import blackjax, differential_evolution

TARGET_ACCEPTANCE = 0.7
MAX_STEP_SIZE = 0.7  # standard deviations: three such steps cross a normal without swinging back


class Sampler(NamedTuple):
    """`chains` that each take `warmup` and then `draws` transitions of one of BlackJAX's `algorithm`s."""

    algorithm: str
    settings: dict[str, int]
    chains: int
    warmup: int
    draws: int


SHORT_HMC = Sampler("hmc", {"num_integration_steps": 3}, chains=16, warmup=15, draws=90)
ELFI_NUTS = Sampler("nuts", {"max_num_doublings": 5}, chains=4, warmup=500, draws=500)


@jax.default_matmul_precision("highest")  # for the kinetic energy, on which acceptance depends
def sample(
    key: Array, sampler: Sampler, log_density: Callable[[Array], Array], particles: Float[Array, "count dim"]
) -> Float[Array, "draws chains dim"]:
    """The draws after warm-up, by Hamiltonian Monte Carlo (Neal, arXiv:1206.1901) or NUTS (arXiv:1111.4246).

    The particles' covariance is the inverse mass matrix. The step size is shared by the chains, and adapts to the
    target acceptance rate during warm-up. Each transition is followed by a differential-evolution Metropolis move,
    which crosses between modes.
    """
    count, dim = particles.shape
    kernel = partial(getattr(blackjax(), sampler.algorithm).build_kernel(), **sampler.settings)
    centre, factor = whitening(particles, jnp.full(count, 1 / count))
    whitened = solve_triangular(factor, (particles - centre[None]).T, lower=True).T
    starts = particles[:: count // sampler.chains][: sampler.chains]

    def position(start: Array, offset: Array) -> Array:
        return start + (factor * offset[None]).sum(axis=1)

    def transition(key: Array, draws: Array, offset: Array, start: Array, step_size: Array) -> tuple[Array, Array]:
        def target(offset: Array) -> Array:
            return log_density(position(start, offset))

        state = blackjax().hmc.init(offset, target)
        state, info = kernel(key, state, target, step_size * (0.6 + 0.6 * draws[0]), jnp.ones(dim))
        moved, _ = differential_evolution(
            draws[1:], whitened, state.position, state[:2], lambda trial: (trial, target(trial)), lambda at: at[1]
        )
        return moved, jnp.nan_to_num(info.acceptance_rate)

    def advance(carry: tuple[Array, Array], inputs: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        (offsets, step_size), (index, keys, draws) = carry, inputs
        offsets, acceptance = jax.vmap(transition, (0, 0, 0, 0, None))(keys, draws, offsets, starts, step_size)
        adaptation_rate = jnp.where(index < sampler.warmup, 3 / jnp.sqrt(index + 4), 0)
        step_size = jnp.minimum(
            step_size * jnp.exp(adaptation_rate * (acceptance.mean() - TARGET_ACCEPTANCE)), MAX_STEP_SIZE
        )
        return (offsets, step_size), jax.vmap(position)(starts, offsets)

    # Each chain moves in offsets from its own start, which is therefore exactly inside the support.
    shape = (sampler.warmup + sampler.draws, sampler.chains)
    move_key, draw_key = jax.random.split(key)
    inputs = jnp.arange(shape[0]), jax.random.split(move_key, shape), jax.random.uniform(draw_key, (*shape, 5))
    _, draws = jax.lax.scan(advance, (jnp.zeros_like(starts), jnp.full((), 0.5)), inputs)
    return draws[sampler.warmup :]


def convergence(draws: Float[Array, "draws chains dim"]) -> tuple[Float[Array, " dim"], Float[Array, " dim"]]:
    """Each parameter's R-hat (Gelman and Rubin, Stat. Sci. 7, 457) and effective sample size."""
    unit = draws - draws[:1, :1]
    unit /= jnp.maximum(abs(unit).max(axis=(0, 1), keepdims=True), 1e-30)
    r_hat = blackjax().diagnostics.potential_scale_reduction(unit, chain_axis=1, sample_axis=0)
    ess = blackjax().diagnostics.effective_sample_size(unit, chain_axis=1, sample_axis=0)
    is_fixed = (unit == 0).all(axis=(0, 1))
    return jnp.where(is_fixed, 1, r_hat.reshape(-1)), jnp.where(is_fixed, len(unit) * unit.shape[1], ess.reshape(-1))

"""JAX's default random numbers, bit for bit, from one fused kernel.

On a CPU, JAX runs the rounds of Threefry as a loop that passes over the memory many times. That is half of a light
simulator's time, and slow to compile.
"""

from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jaxtyping import Array

ROTATIONS, PARITY = ((13, 15, 26, 6), (17, 29, 16, 24)), 0x1BD11BDA
LANES = 32  # a loop over a multiple of these has no slow remainder


def fused(key: Array) -> Array:
    """A key that draws what this one does. A few samplers, such as Poisson's, refuse it."""
    is_default = jax.random.key_impl(key) == "threefry2x32"
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_FUSED) if is_default else key


def _hashed(key: Array, counts: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al., SC11), of counts under 2³²."""
    keys = key[0], key[1], key[0] ^ key[1] ^ np.uint32(PARITY)
    a, b = keys[0], keys[1] + counts
    for group in range(1, 6):
        for rotation in ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = (b << rotation | b >> (32 - rotation)) ^ a
        a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + group
    return a, b


def _counts(shape: tuple[int, ...]) -> Array:
    return jnp.arange(prod(shape), dtype=jnp.uint32).reshape(shape)


@jax.jit(static_argnums=(1, 2))
def _bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    size = prod(shape)
    a, b = _hashed(key, _counts((size + -size % LANES * (size > LANES),)))
    bits = a.astype("uint64") << 32 | b.astype("uint64") if width == 64 else (a ^ b).astype(f"uint{width}")
    # Without the barrier, each kernel that reads the bits would make them again.
    return jax.lax.optimization_barrier(bits)[:size].reshape(shape)


@jax.jit
def _fold_in(key: Array, data: Array) -> Array:
    return jax.lax.optimization_barrier(jnp.stack(_hashed(key, data.astype(jnp.uint32)), axis=-1))


_FUSED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="threefry2x32")),
    split=lambda key, shape: _fold_in(key, _counts(shape)),
    random_bits=_bits,
    fold_in=_fold_in,
    name="fused_threefry2x32",
    tag="ffry",
)

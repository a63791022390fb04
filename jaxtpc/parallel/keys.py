"""Random keys: from what users give, and of the kind that suits a CPU."""

from numbers import Integral

import jax

type Key = jax.Array | int
"""A JAX key, or a seed."""


def key_of(key: Key) -> jax.Array:
    return jax.random.key(key) if isinstance(key, Integral | int) else key


def philox_key(key: jax.Array) -> jax.Array:
    """A Philox key with the same bits. On a CPU each draw from JAX's default key is a loop of some fifty kernels,
    which is slow to compile, and to run for few numbers."""
    return jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl="philox4x32")

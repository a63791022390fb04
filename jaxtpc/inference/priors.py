"""NumPyro distributions joined into one prior over a flat vector."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Distribution

from jaxtpc.errors import InputError


class Prior(NamedTuple):
    """Independent parts, end to end. An integer is spread over the unit interval around it.

    >>> import numpyro.distributions as dist
    >>> prior = Prior.of([dist.Uniform(0, 2), dist.Poisson(3.0)])
    >>> prior.rounded(jnp.array([0.25, 2.25])).tolist(), float(jax.jit(prior.log_prob)(jnp.array([2.5, 3.0])))
    ([0.25, 2.0], -inf)
    """

    parts: tuple[Distribution, ...]

    @staticmethod
    def of(prior: Distribution | Sequence[Distribution]) -> "Prior":
        parts = tuple(prior) if isinstance(prior, Sequence) else (prior,)
        if not parts or not all(isinstance(part, Distribution) for part in parts):
            raise InputError("the prior must be a NumPyro distribution, or a list of independent ones")
        return Prior(parts)

    @property
    def is_integer(self) -> np.ndarray:
        return np.concatenate([np.full(prod(part.shape()), part.support.is_discrete) for part in self.parts])

    @property
    def dim(self) -> int:
        return len(self.is_integer)

    def rounded(self, theta: Array) -> Array:
        """`theta` as the simulator and the user see it."""
        return jnp.where(np.broadcast_to(self.is_integer, theta.shape), jnp.round(theta), theta)

    def sample(self, key: Array, count: int) -> Float[Array, "count dim"]:
        spread_key, *keys = jax.random.split(key, len(self.parts) + 1)
        draws = [part.sample(k, (count,)).reshape(count, -1) for part, k in zip(self.parts, keys, strict=True)]
        theta = jnp.concatenate(draws, axis=1).astype(float)
        if self.is_integer.any():
            theta += self.is_integer[None] * jax.random.uniform(spread_key, theta.shape, minval=-0.49, maxval=0.49)
        return theta

    def log_prob(self, theta: Float[Array, " dim"]) -> Float[Array, ""]:
        """Minus infinity outside the support, which NumPyro's own `log_prob` does not promise under `jit`."""
        total = jnp.zeros(())
        values = jnp.split(self.rounded(theta), np.cumsum([prod(part.shape()) for part in self.parts])[:-1])
        for part, flat in zip(self.parts, values, strict=True):
            value = flat.reshape(part.shape())
            inside = jnp.all(part.support(value))
            total += jnp.where(
                inside, part.log_prob(value.astype(int) if part.support.is_discrete else value).sum(), -jnp.inf
            )
        return total

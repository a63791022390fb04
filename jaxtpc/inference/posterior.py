"""A posterior as weighted samples."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.errors import InputError


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Posterior:
    """Samples whose `weights` sum to one, each parameter's `r_hat` and effective sample size, and the count of
    `simulations` run, of which `failures` gave no finite summary and were left out.

    >>> posterior = Posterior(jnp.array([[0.0], [1.0], [9.0]]), jnp.array([0.5, 0.25, 0.25]), *[jnp.zeros(1)] * 4)
    >>> posterior.mean().tolist(), posterior.hpd(0.7).tolist()
    ([2.5], [[0.0, 1.0]])
    """

    samples: Float[Array, "draws dim"]
    weights: Float[Array, " draws"]
    r_hat: Float[Array, " dim"]
    ess: Float[Array, " dim"]
    simulations: Array
    failures: Array

    def mean(self) -> Float[Array, "... dim"]:
        return self._average(self.samples)

    def sd(self) -> Float[Array, "... dim"]:
        return jnp.sqrt(self._average((self.samples - self.mean()[..., None, :]) ** 2))

    def hpd(self, mass: float = 0.95) -> Float[Array, "... dim 2"]:
        """For each parameter, the ends of the shortest interval that holds `mass`."""
        if not 0 < mass < 1:
            raise InputError(f"mass is {mass}; it must lie between 0 and 1, such as 0.95")
        shortest = jax.vmap(lambda values, weights: _shortest_interval(values, weights, mass), (1, None))
        return jnp.vectorize(shortest, signature="(n,d),(n)->(d,2)")(self.samples, self.weights)

    def _average(self, values: Array) -> Array:
        return (self.weights[..., None] * values).sum(axis=-2)


def _shortest_interval(values: Array, weights: Array, mass: float) -> Array:
    values, weights = jax.lax.sort_key_val(values, weights, is_stable=False)
    reached = jnp.cumsum(weights)
    last = jnp.searchsorted(reached, reached - weights + mass * reached[-1])
    first = jnp.where(last < len(values), values.at[last].get(mode="clip") - values, jnp.inf).argmin()
    return values.at[jnp.stack([first, last[first]])].get(mode="clip")

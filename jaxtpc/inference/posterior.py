"""A posterior as weighted samples."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.errors import InputError
from jaxtpc.inference.sampling import systematic_resampling
from jaxtpc.parallel.keys import Key, key_of

TURN = 2 * np.pi


class Status(IntEnum):
    """From best to worst. From `OUT_OF_REACH` on there is no answer."""

    OK = 0
    TOLERANCE_NOT_REACHED = 1
    CHAINS_DID_NOT_MIX = 2
    SURROGATE_FAILED = 3
    OUT_OF_REACH = 4
    TOO_MANY_FAILURES = 5
    NEGATIVE_DISCREPANCY = 6


STATUSES = (
    "ok",
    "tolerance not reached",
    "chains did not mix",
    "surrogate failed its check",
    "observation out of reach",
    "too many failures",
    "negative discrepancy",
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Posterior:
    """Weighted posterior samples. The `weights` sum to one, and `ess` is the effective sample size of each parameter.
    `simulations` counts the simulator's runs, and `failures` those with no finite summary. BOLFI adds its chains'
    `r_hat` and its simulations as `evidence`, and ABC adds the `tolerance` that it reached. Under `vmap`, each field
    gains leading axes.

    `angles` gives the column of each parameter that is an angle, and the lower end of its range. If its samples
    straddle the ends, its mean, standard deviation and interval are taken across them.

    Where `status` shows that there is no answer, the weights are NaN, and so are the mean and the intervals; the
    samples still show which parameters came closest.

    >>> posterior = Posterior(jnp.array([[0.0], [1.0], [9.0]]), jnp.array([0.5, 0.25, 0.25]))
    >>> posterior.mean().tolist(), posterior.hpd(0.7).tolist(), posterior.status
    ([2.5], [[0.0, 1.0]], 'ok')
    """

    samples: Float[Array, "*runs draws dim"]
    weights: Float[Array, "*runs draws"]
    ess: Any = None
    r_hat: Any = None
    simulations: Any = None
    failures: Any = None
    tolerance: Any = None
    evidence: Any = None
    code: Any = 0
    angles: tuple[tuple[int, float], ...] = field(default=(), metadata={"static": True})

    @property
    def status(self) -> Any:
        """The `code` in words: "ok", or what went wrong. A list under `vmap`."""
        return np.array(STATUSES)[np.asarray(self.code)].tolist()

    def mean(self) -> Float[Array, "... dim"]:
        """Each parameter's weighted mean."""
        return self._average(self.unwrapped())

    def sd(self) -> Float[Array, "... dim"]:
        """Each parameter's weighted standard deviation."""
        return jnp.sqrt(self._variance(self.unwrapped()))

    def hpd(self, mass: float = 0.95) -> Float[Array, "... dim 2"]:
        """For each parameter, the highest posterior density interval: the shortest one that holds `mass`."""
        if not 0 < mass < 1:
            raise InputError(f"mass is {mass}; it must lie between 0 and 1, such as 0.95")
        shortest = jax.vmap(lambda values, weights: _shortest_interval(values, weights, mass), (1, None))
        return jnp.vectorize(shortest, signature="(n,d),(n)->(d,2)")(self.unwrapped(), self.weights)

    def resample(self, key: Key, count: int) -> Float[Array, "count dim"]:
        """Samples of equal weight, from a single posterior, in random order and with as few repeats as can be."""
        before_key, draw_key, after_key = jax.random.split(key_of(key), 3)
        order = jax.random.permutation(before_key, len(self.weights))
        rows = order[systematic_resampling(draw_key, jnp.asarray(self.weights)[order], count)]
        return jnp.asarray(self.samples)[jax.random.permutation(after_key, rows)] + 0 * self.weights.sum()

    def unwrapped(self) -> Float[Array, "... draws dim"]:
        """The samples, with angles moved by whole turns where that halves their variance. Their mean stays in range."""
        samples = self.samples
        for column, low in self.angles:
            angle = jnp.asarray(samples[..., column, None])
            centre = jnp.arctan2(self._average(jnp.sin(angle)), self._average(jnp.cos(angle)))[..., None]
            around = angle - TURN * jnp.round((angle - centre) / TURN)
            around -= TURN * jnp.floor((self._average(around) - low) / TURN)[..., None]
            is_tighter = (2 * self._variance(around) < self._variance(angle))[..., None]
            samples = jnp.asarray(samples).at[..., column].set(jnp.where(is_tighter, around, angle)[..., 0])
        return samples

    def flagged(self, status: Status, applies: Array | bool) -> "Posterior":
        """With this status if it `applies`, unless there is a worse one."""
        code = jnp.maximum(self.code, jnp.where(applies, status, Status.OK))
        return replace(self, code=code, weights=jnp.where(code >= Status.OUT_OF_REACH, jnp.nan, self.weights))

    def _variance(self, values: Array) -> Array:
        return self._average((values - self._average(values)[..., None, :]) ** 2)

    def _average(self, values: Array) -> Array:
        first = values[..., :1, :]  # keeps the digits of a narrow posterior far from zero
        return first[..., 0, :] + (self.weights[..., None] * (values - first)).sum(axis=-2)


def _shortest_interval(values: Array, weights: Array, mass: float) -> Array:
    values, weights = jax.lax.sort_key_val(values, weights, is_stable=False)
    cumulative = jnp.cumsum(weights)
    last = jnp.searchsorted(cumulative, cumulative - weights + mass * cumulative[-1])
    first = jnp.where(last < len(values), values.at[last].get(mode="clip") - values, jnp.inf).argmin()
    return values.at[jnp.stack([first, last[first].astype(first.dtype)])].get(mode="clip") + 0 * cumulative[-1]

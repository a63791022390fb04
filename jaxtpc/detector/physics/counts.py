"""Random counts by inverse CDF, with no branch or loop.

`jax.random.poisson` and `binomial` reject and retry, which is slow under `vmap`, and the first is wrong in
float32 at high rates. Here small means sum their probabilities, and large ones use a skewed normal.
"""

from collections.abc import Iterable, Iterator
from itertools import count, islice

import jax.numpy as jnp
from jax.scipy.special import erfinv
from jaxtyping import Array

EXACT_BELOW = 6.0  # above this mean, the Cornish-Fisher CDF is within 0.002 of the exact one (0.004 for a binomial)
EXACT_TERMS = 26


def photoelectrons(uniform: Array, photons: Array, double: Array | float) -> Array:
    """The pe from Poisson(`photons`), each making two with probability `double`, from a uniform draw.

    >>> int(photoelectrons(jnp.array(0.5), jnp.array(3.0), 0.0))
    3
    """

    def pmf() -> Iterator[Array]:  # Panjer's recursion
        previous, current = jnp.zeros_like(photons), jnp.exp(-photons)
        singles, doubles = photons * (1 - double), 2 * photons * double
        for k in count(1):
            yield current
            previous, current = current, (singles * current + doubles * previous) * (1 / k)

    cumulants = (photons * (1 + (2**order - 1) * double) for order in (1, 2, 3))
    return jnp.where(photons < EXACT_BELOW, _summed_quantile(uniform, pmf()), _skewed_quantile(uniform, *cumulants))


def binomial(uniform: Array, trials: Array, chance: Array) -> Array:
    """A Binomial(`trials`, `chance`) count, from a uniform draw."""
    rare = jnp.minimum(chance, 1 - chance)

    def pmf() -> Iterator[Array]:
        term = jnp.exp(trials * jnp.log1p(-rare))
        for k in count():
            yield term
            term = term * (trials - k) / (k + 1) * rare / (1 - rare)

    variance = trials * rare * (1 - rare)
    skewed = _skewed_quantile(uniform, trials * rare, variance, variance * (1 - 2 * rare))
    drawn = jnp.minimum(jnp.where(trials * rare < EXACT_BELOW, _summed_quantile(uniform, pmf()), skewed), trials)
    return jnp.where(chance < 0.5, drawn, trials - drawn)


def normal(uniform: Array) -> Array:
    """A standard normal, from a uniform draw that may be 0."""
    return 2**0.5 * erfinv(2 * uniform - (1 - 1e-7))


def _summed_quantile(uniform: Array, pmf: Iterable[Array]) -> Array:
    left, drawn = uniform - 1e-6, jnp.zeros_like(uniform)  # in float32 the terms may sum to just under 1
    for term in islice(pmf, EXACT_TERMS):
        left = left - term
        drawn = drawn + (left > 0).astype(drawn.dtype)
    return drawn


def _skewed_quantile(uniform: Array, mean: Array, variance: Array, third_cumulant: Array) -> Array:
    """The Cornish-Fisher expansion μ + σ z + κ₃ (z² - 1) / (6 σ²) of the normal quantile z, rounded to a count."""
    z = normal(uniform)
    skew_term = third_cumulant / (6 * variance)
    spread = jnp.sqrt(variance - 1 / 12 - 2 * skew_term**2)  # rounding and the skew term add these back
    return jnp.maximum(jnp.round(mean + spread * z + skew_term * (z**2 - 1)), 0)

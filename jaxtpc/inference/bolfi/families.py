"""The two families of a summary's noise: normal, and for counts, Poisson with a dispersion.

A latent function gives the mean. The formulas are those of McCullagh and Nelder, Generalized Linear Models (1989).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.inference.bolfi.basis import Standardiser
from jaxtpc.inference.evidence import Evidence

LEAST_LATENT = -5.0  # a mean count of 5e-10


class Family(NamedTuple):
    """The latent function is in the units of `standardise`. It is the mean itself; or for a count, its square root,
    which turns into a logarithm below one so that the mean stays positive."""

    is_count: Array
    standardise: Standardiser

    @staticmethod
    def of(evidence: Evidence, is_count: Array) -> "Family":
        return Family(is_count, Standardiser.of(evidence, _stabilised(is_count[None], evidence.summary)))

    def latent_of(self, values: Array) -> Array:
        """A first guess from each value alone."""
        return self.standardise(_stabilised(jnp.broadcast_to(self.is_count, values.shape), values))

    def residual(self, latent: Array, values: Array) -> Array:
        """The deviance residual. Half its square is the negative log-likelihood at unit dispersion, less its least."""
        root, seen = self._root(latent)[0], jnp.maximum(values, 1)
        log_ratio = jnp.log(root**2 / seen)
        is_small = abs(log_ratio) < 0.1
        safe = jnp.where(is_small, 1, log_ratio)
        stretch = jnp.where(is_small, 1 + log_ratio / 3 + log_ratio**2 / 12, 2 * (jnp.expm1(safe) - safe) / safe**2)
        poisson = jnp.where(values > 0, log_ratio * jnp.sqrt(seen * stretch), 2**0.5 * root)
        return jnp.where(self.is_count, poisson, latent - self.standardise(values))

    def working(self, latent: Array, values: Array) -> tuple[Array, Array]:
        """The working response of least squares, and its precision at unit dispersion. For a count, the mean of the
        observed and the expected information keeps the step bounded."""
        root, slope = self._root(latent)
        mean, log_slope = root**2, 2 * slope / root
        response = latent + 2 * (values - mean) / (values + mean) / log_slope
        precision = log_slope**2 * (values + mean) / 2
        return jnp.where(self.is_count, response, self.standardise(values)), jnp.where(self.is_count, precision, 1)

    def squared_pearson(self, latent: Array, values: Array) -> tuple[Array, Array]:
        """An unbiased estimate of the dispersion, and its precision relative to a normal's."""
        mean = self._root(latent)[0] ** 2
        squared = jnp.where(self.is_count, (values - mean) ** 2 / mean, (latent - self.standardise(values)) ** 2)
        return squared, jnp.where(self.is_count, mean / (mean + 0.5), 1)

    def _root(self, latent: Array) -> tuple[Array, Array]:
        """The square root of a count's mean, and its slope in the latent function."""
        centre, scale = self.standardise
        twice = 2 * jnp.maximum(jnp.where(self.is_count, centre + scale * latent, 1), LEAST_LATENT)
        return jax.nn.softplus(twice) / 2, scale * jax.nn.sigmoid(twice)


def _stabilised(is_count: Array, values: Array) -> Array:
    return jnp.where(is_count, jnp.sqrt(abs(values)), values)

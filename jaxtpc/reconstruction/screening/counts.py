"""A top pattern as counts, and their likelihood when each tube's light is off by an unknown factor.

Areas over their dispersion scatter like Poisson counts. A factor of relative spread ε makes them negative binomial, and
that is taken in its saddlepoint form (Nelder and Pregibon, Biometrika 74, 221), which holds for any real count.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.reconstruction.pattern.goodness import SOFTENING, STRAY_SOFTENING, stray_area, stray_light

LEAST_ERROR, MOST_ERROR = 1e-3, 2.0
NOISE = 0.3  # pe², in every tube


class ModelError(NamedTuple):
    """A tube that expects μ counts, where the mean tube expects m, gains the variance `even`² μ² + `diffuse`² m μ. The
    second part is for scattered light, which a model gets wrong by a larger share than it does the direct light."""

    even: Scalar
    diffuse: Scalar


class Counts(NamedTuple):
    """The `seen` and the `expected` counts, both 0 where a tube is not `used`, and three variances: the `softening` of
    each tube, that of a tube under which a `stray` electron is, and that of all the stray electrons' light."""

    seen: PerTopTube
    expected: PerTopTube
    used: PerTopTube
    softening: Scalar
    stray: Scalar
    stray_total: Scalar

    @staticmethod
    def of(detector: Detector, area: PerTopTube, mean: PerTopTube, used: PerTopTube) -> "Counts":
        tubes = detector.tubes
        per_pe = used * (1 / (tubes.dispersion + tubes.afterpulse_dispersion[: len(area)]))
        squared, strays = stray_light(detector, mean.sum() / (detector.top_fraction * tubes.photon_moments()[0]))
        stray = SOFTENING + STRAY_SOFTENING * squared
        variances = NOISE + squared * strays / len(area), stray, strays * stray_area(detector) ** 2
        return Counts(per_pe * area, per_pe * mean, used, *(each / tubes.dispersion**2 for each in variances))

    @property
    def level(self) -> Scalar:
        """What the mean tube expects."""
        return self.expected.sum() / self.used.sum()

    def overdispersion(self, error: ModelError) -> Scalar:
        return 1 + error.diffuse**2 * self.level

    def variance(self, error: ModelError) -> PerTopTube:
        return self.overdispersion(error) * (self.expected + self.softening) + (error.even * self.expected) ** 2

    def deviance(self, error: ModelError, offset: Scalar) -> PerTopTube:
        """Each tube's, with the `offset` added to both counts. This form keeps the digits of a bright tube."""
        seen, mean, scale = jnp.maximum(self.seen + offset, 1e-3), self.expected + offset, self.overdispersion(error)
        shape, excess = scale / jnp.maximum(error.even, LEAST_ERROR) ** 2, seen - mean
        of_seen, of_shape = excess / (seen + shape) * (shape / mean), excess / (mean + shape)
        of_seen, of_shape = (jnp.log1p(jnp.maximum(each, -1 + 1e-6)) for each in (of_seen, of_shape))
        return 2 / scale * (seen * of_seen - shape * of_shape)

    def log_likelihood(self, error: ModelError, dof: PerTopTube) -> Array:
        """Up to a constant, restricted to each tube's residual degrees of freedom."""
        spread = jnp.log(self.overdispersion(error) + error.even**2 * jnp.maximum(self.seen + self.softening, 0))
        each = self.used * (self.deviance(error, self.softening) + dof * spread)
        return -jax.lax.optimization_barrier(each).sum() / 2  # fused with the sum, the logarithms are slow

    def refitted(self, error: ModelError, weight: PerTopTube, dof: PerTopTube) -> ModelError:
        """The error, scaled by one step of Fisher scoring. Each tube counts by its `weight`."""
        chance = self.expected + self.softening
        effect = (error.diffuse**2 * self.level) * chance + (error.even * self.expected) ** 2
        weight = weight * effect / (chance + effect) ** 2
        excess = (self.seen - self.expected) ** 2 - dof * chance
        factor = jnp.sqrt(jnp.maximum((weight * excess).sum() / ((weight * dof * effect).sum() + 1e-30), 0))
        size = jnp.hypot(*error)
        factor = jnp.clip(factor, LEAST_ERROR / size, MOST_ERROR / size)
        return ModelError(factor * error.even, factor * error.diffuse)

    def contrast(self, error: Scalar) -> tuple[Scalar, Scalar]:
        """The score estimate of γ in `seen` ∝ `expected`^(1 + γ), and its variance under this even error. A light map
        that is too narrow or too wide shows here long before it does in any one tube."""
        weight = 1 / (1 + error**2 * self.expected)
        log, information = jnp.log(self.expected + 1e-9), weight * self.expected
        log -= (information * log).sum() / information.sum()
        spread = (information * log**2).sum()
        dark = (self.used * weight * log).sum() / self.used.sum()  # where a stray electron's photons land, all together
        variance = (spread + self.stray_total * dark**2) / spread**2
        return (weight * (self.seen - self.expected) * log).sum() / spread, variance

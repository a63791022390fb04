"""The photomultipliers: where they are, and what area each records for the photons that it detects."""

import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from jaxtpc.detector.physics.counts import photoelectrons
from jaxtpc.detector.physics.optics import Scalar

type PerTube = Float[Array, " tubes"]

MAX_THRESHOLD = 3.0  # pe
ALWAYS_SEEN = 16  # this many pe pass MAX_THRESHOLD


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tubes:
    """All tubes, the `n_top` of the top array first. `gain` is in millions.

    A photon makes two pe with probability `double_pe`, and each pe's area is normal with `charge_spread`.
    Pulses pile up to a height of about area / √(number of pe), and a tube whose height stays under its
    `threshold` (pe) records nothing. Hit integration misses the tails of pulses that stand alone: a share
    `tail_loss` exp(-photons / `tail_photons`) of the area.

    Each tube's true light differs from the model's by a share `model_error`, anew in each event. Files hold a tube's
    areas times its `area_scale`, which is 1 if its gain was known; the methods below leave that factor out.
    """

    position: Float[Array, "tubes 2"]
    efficiency: PerTube
    gain: PerTube
    alive: PerTube
    threshold: PerTube
    area_scale: PerTube
    double_pe: Scalar
    charge_spread: Scalar
    tail_loss: Scalar
    tail_photons: Scalar
    model_error: Scalar
    n_top: int = field(metadata={"static": True})

    def __len__(self) -> int:
        return len(self.position)

    def photon_moments(self) -> Float[Array, " 4"]:
        """E[q], ..., E[q⁴] of one photon's area q before any loss: a tube's cumulants per expected photon."""
        n = np.array([1.0, 2.0], np.float32)
        v = n * self.charge_spread**2
        one, two = jnp.stack([n, n**2 + v, n**3 + 3 * n * v, n**4 + 6 * n**2 * v + 3 * v**2], axis=1)
        return one + self.double_pe * (two - one)

    @property
    def dispersion(self) -> Scalar:
        """Variance over mean of a tube's area (pe): the factor by which it exceeds a Poisson count's."""
        mean, square, _, _ = self.photon_moments()
        return square / mean

    def area_moments(self, photons: PerTube) -> tuple[PerTube, PerTube]:
        """Mean (pe) and variance of the areas that `draw_areas` gives for `photons` expected in each tube."""
        rate = jnp.minimum(photons, 4 * ALWAYS_SEEN)  # nothing is lost here, and beyond it the series overflows
        lost, lost_square = (jnp.exp(-rate) * _series(terms, rate) for terms in self._loss_terms())
        per_photon, square, _, _ = self.photon_moments()
        mean = photons * per_photon - lost
        variance = photons * square - lost_square + lost * (2 * mean + lost) + (self.model_error * mean) ** 2
        kept = self._integrated(photons)
        return kept * mean, kept**2 * variance

    def draw_areas(self, uniform: PerTube, normal: PerTube, photons: PerTube) -> PerTube:
        """Recorded areas (pe), from one uniform and one standard normal draw per tube."""
        pe = photoelectrons(uniform, photons, self.double_pe)
        area = self.charge(pe, normal * jnp.sqrt(1 + pe * (self.model_error / self.charge_spread) ** 2))
        return jnp.where(area > self.threshold * jnp.sqrt(pe), self._integrated(photons) * area, 0)

    def charge(self, pe: Array, normal: Array) -> Array:
        """The area of so many pe, from a standard normal draw."""
        return jnp.maximum(pe + self.charge_spread * jnp.sqrt(pe) * normal, 0)

    def _integrated(self, photons: PerTube) -> PerTube:
        return self.alive * (1 - self.tail_loss * jnp.exp(-photons / self.tail_photons))

    def _loss_terms(self) -> tuple[Array, Array]:
        """E[area] and E[area²] of what stays under each threshold, over n!, for n = 1, 2, ... photons."""
        pe = np.arange(1, ALWAYS_SEEN + 1, dtype=np.float32)[:, None]
        spread, cut = self.charge_spread * pe**0.5, self.threshold[None] * pe**0.5
        below, at = norm.cdf((cut - pe) / spread), norm.pdf((cut - pe) / spread)
        doubles, singles = np.maximum(pe.T - pe, 0), np.maximum(2 * pe - pe.T, 0)  # [photons, pe]
        ways = (singles + doubles == pe) / (_factorial(singles) * _factorial(doubles))
        chance = ways * _power(self.double_pe, doubles) * _power(1 - self.double_pe, singles)
        first, second = pe * below - spread * at, (pe**2 + spread**2) * below - spread * (pe + cut) * at
        return jnp.matmul(chance, first, precision="highest"), jnp.matmul(chance, second, precision="highest")


def _power(base: Scalar, exponents: np.ndarray) -> Array:
    """To whole `exponents`, with a finite gradient at a base of 0 too."""
    return jnp.where(exponents > 0, base ** np.maximum(exponents, 1), 1)


def _factorial(n: np.ndarray) -> np.ndarray:
    return np.vectorize(math.gamma)(n + 1).astype(np.float32)


def _series(terms: Float[Array, "order tubes"], x: PerTube) -> PerTube:
    """terms[0] x + terms[1] x² + ..."""
    total = jnp.zeros_like(x)
    for term in reversed(list(terms)):
        total = (total + term) * x
    return total

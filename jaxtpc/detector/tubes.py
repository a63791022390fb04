"""The photomultipliers: where they are, and what area each records for the photons that it detects."""

from dataclasses import dataclass, field
from itertools import islice

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from jaxtpc.detector.counts import photoelectron_pmf, photoelectrons
from jaxtpc.detector.optics import Scalar

PerTube = Float[Array, " tubes"]

MAX_THRESHOLD = 3.0  # pe
ALWAYS_SEEN = 16  # this many pe pass MAX_THRESHOLD


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tubes:
    """All tubes, the `n_top` of the top array first.

    A photon makes two pe with probability `double_pe`, and each pe's area is normal with `charge_spread`.
    Pulses pile up to a height of about area / √(number of pe), and a tube whose height stays under its
    `threshold` (pe) records nothing. Hit integration misses the tails of pulses that stand alone: a share
    `tail_loss` exp(-photons / `tail_photons`) of the area.
    """

    position: Float[Array, "tubes 2"]
    efficiency: PerTube
    alive: PerTube
    threshold: PerTube
    double_pe: Scalar
    charge_spread: Scalar
    tail_loss: Scalar
    tail_photons: Scalar
    n_top: int = field(metadata={"static": True})

    def __len__(self) -> int:
        return len(self.position)

    def photon_moments(self) -> tuple[Array, Array, Array, Array]:
        """E[q], ..., E[q⁴] of one photon's area q before any loss: the cumulants of a tube's area per photon."""

        def moments(n: int) -> tuple[Array, ...]:
            variance = n * self.charge_spread**2
            return n + 0 * variance, n**2 + variance, n**3 + 3 * n * variance, n**4 + 6 * n**2 * variance + 3 * variance**2

        a, b, c, d = (one + self.double_pe * (two - one) for one, two in zip(moments(1), moments(2), strict=True))
        return a, b, c, d

    @property
    def dispersion(self) -> Scalar:
        """Variance over mean of a tube's area (pe): the factor by which it exceeds a Poisson count's."""
        mean, square, _, _ = self.photon_moments()
        return square / mean

    def area_moments(self, photons: PerTube) -> tuple[PerTube, PerTube]:
        """Mean (pe) and variance of the areas that `draw_areas` gives for `photons` expected in each tube."""
        counts = jnp.arange(1.0, ALWAYS_SEEN + 1)[:, None]
        spread = self.charge_spread * jnp.sqrt(counts)
        cut = self.threshold[None] * jnp.sqrt(counts)
        below, at = norm.cdf((cut - counts) / spread), norm.pdf((cut - counts) / spread)
        # Partial moments of a normal under the cut: what each count of pe loses.
        first, second = counts * below - spread * at, (counts**2 + spread**2) * below - spread * (counts + cut) * at
        lost, lost_square = jnp.zeros_like(photons), jnp.zeros_like(photons)
        for k, chance in enumerate(islice(photoelectron_pmf(photons, self.double_pe), 1, ALWAYS_SEEN + 1)):
            lost, lost_square = lost + chance * first[k], lost_square + chance * second[k]
        per_photon, square, _, _ = self.photon_moments()
        mean = photons * per_photon - lost
        variance = photons * square - lost_square + lost * (2 * mean + lost)
        gain = self._gain(photons)
        return gain * mean, gain**2 * variance

    def draw_areas(self, uniform: PerTube, normal: PerTube, photons: PerTube) -> PerTube:
        """Recorded areas (pe), from one uniform and one standard normal draw per tube."""
        root = jnp.sqrt(photoelectrons(uniform, photons, self.double_pe))
        height = root + self.charge_spread * normal
        return jnp.where(height > self.threshold, self._gain(photons) * root * height, 0)

    def _gain(self, photons: PerTube) -> PerTube:
        return self.alive * (1 - self.tail_loss * jnp.exp(-photons / self.tail_photons))

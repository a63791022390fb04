"""The photomultipliers: where they are, and what area each records for the photons that it detects."""

import math
from dataclasses import dataclass, field
from typing import Any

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
LEAST_RESPONSE = 0.5  # of a saturating tube to a relative change of its light, under which it is left out


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tubes:
    """All tubes, the `n_top` of the top array first. `gain` is in millions.

    A photon makes two pe with probability `double_pe`, and each pe's area is normal with `charge_spread`.
    Pulses pile up to a height of about area / √(number of pe), and a tube whose height stays under its
    `threshold` (pe) records nothing. Hit integration misses the tails of pulses that stand alone: a share
    `tail_loss` exp(-photons / `tail_photons`) of the area.

    Afterpulses of `afterpulse_area` pe each add a share `afterpulses` to a tube's area. Each tube's true light differs
    from the model's by a share `model_error`, anew in each event.

    Areas here are in true pe, and `recorded` gives what a file holds. The fields that may be None are None if no tube
    has that flaw, which spares the work.
    """

    position: Float[Array, "tubes 2"]
    efficiency: PerTube
    gain: PerTube
    alive: PerTube
    threshold: PerTube
    area_scale: PerTube
    afterpulses: PerTube | None
    saturation_area: PerTube | None
    afterpulse_area: Scalar
    saturation_sharpness: Scalar
    saturation_error: Scalar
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

    @property
    def afterpulse_dispersion(self) -> PerTube:
        """What afterpulses add to each tube's `dispersion`."""
        if self.afterpulses is None:
            return jnp.zeros_like(self.alive)
        return afterpulse_cumulants(self.photon_moments(), self.afterpulses, self.afterpulse_area)[0] - self.dispersion

    @property
    def recorded_per_pe(self) -> PerTube:
        """What a file holds for each true pe while the tube is linear, through its `area_scale` and its afterpulses."""
        return self.area_scale if self.afterpulses is None else self.area_scale * (1 + self.afterpulses)

    def recorded(self, area: PerTube) -> PerTube:
        """a / (1 + (a / `saturation_area`)^p)^(1/p), for a = `recorded_per_pe` x area, p = `saturation_sharpness`."""
        linear = self.recorded_per_pe * area
        if self.saturation_area is None:
            return linear
        return linear * jnp.exp(-jnp.log1p(self._saturation(linear)) / self.saturation_sharpness)

    def true_area(self, recorded: PerTube) -> PerTube:
        """The inverse of `recorded`, wherever the tube `responds`, and finite beyond."""
        area = recorded * (1 / self.recorded_per_pe)
        if self.saturation_area is None:
            return area
        lost = jnp.minimum(self._saturation(recorded), 1 - LEAST_RESPONSE / 4)
        return area * jnp.exp(-jnp.log1p(-lost) / self.saturation_sharpness)

    def responds(self, recorded: PerTube) -> Array:
        """Whether each tube is alive, has a number, and is far enough below saturation to follow its light."""
        usable = ~jnp.isnan(recorded) & (self.alive > 0)
        return usable if self.saturation_area is None else usable & (self._saturation(recorded) < 1 - LEAST_RESPONSE)

    def saturated_share(self, recorded: PerTube) -> Scalar:
        """The share of an event's light that saturation has taken. A tube that no longer `responds` counts whole."""
        area = jnp.where(jnp.isnan(recorded), 0, self.alive * self.true_area(recorded))
        return 1 - jnp.where(self.responds(recorded), recorded / self.recorded_per_pe, 0).sum() / area.sum()

    def zero_chance(self, photons: PerTube) -> PerTube:
        """The chance that a working tube records nothing, for `photons` expected in it."""
        rate = jnp.minimum(photons, 4 * ALWAYS_SEEN)
        return jnp.exp(-rate) * (1 + _series(self._loss_terms()[0], rate))

    def area_moments(self, photons: PerTube) -> tuple[PerTube, PerTube]:
        """Mean (pe) and variance of the areas that `draw_areas` gives for `photons` expected in each tube."""
        rate = jnp.minimum(photons, 4 * ALWAYS_SEEN)  # nothing is lost here, and beyond it the series overflows
        lost, lost_square = (jnp.exp(-rate) * _series(terms, rate) for terms in self._loss_terms()[1:])
        per_photon, square, _, _ = self.photon_moments()
        mean = photons * per_photon - lost
        variance = photons * square - lost_square + lost * (2 * mean + lost) + (self.model_error * mean) ** 2
        kept = self._integrated(photons)
        return kept * mean, kept**2 * variance + self.afterpulse_dispersion * kept * mean

    def draw_areas(self, uniform: PerTube, normal: PerTube, photons: PerTube) -> PerTube:
        """Areas (pe) before any afterpulse, from one uniform and one standard normal draw per tube."""
        pe = photoelectrons(uniform, photons, self.double_pe)
        area = self.charge(pe, normal * jnp.sqrt(1 + pe * (self.model_error / self.charge_spread) ** 2))
        return jnp.where(area > self.threshold * jnp.sqrt(pe), self._integrated(photons) * area, 0)

    def with_afterpulses(self, key: Array, area: PerTube) -> PerTube:
        """The areas with a Poisson number of afterpulses each, in true pe, so with the same mean."""
        if self.afterpulses is None:
            return area
        uniform = jax.random.uniform(key, area.shape, jnp.float32)
        count = photoelectrons(uniform, jnp.maximum(area, 0) * self.afterpulses / self.afterpulse_area, 0.0)
        return (area + self.afterpulse_area * count) / (1 + self.afterpulses)

    def charge(self, pe: Array, normal: Array) -> Array:
        """The area of so many pe, from a standard normal draw."""
        return jnp.maximum(pe + self.charge_spread * jnp.sqrt(pe) * normal, 0)

    def _integrated(self, photons: PerTube) -> PerTube:
        return self.alive * (1 - self.tail_loss * jnp.exp(-photons / self.tail_photons))

    def _saturation(self, area: PerTube) -> PerTube:
        assert self.saturation_area is not None
        return jnp.exp(self.saturation_sharpness * jnp.log(jnp.maximum(area / self.saturation_area, 1e-20)))

    def _loss_terms(self) -> list[Array]:
        """The chance to stay under each threshold, and E[area] and E[area²] of what does, over n!, for n = 1, 2, ...
        photons."""
        pe = np.arange(1, ALWAYS_SEEN + 1, dtype=np.float32)[:, None]
        spread, cut = self.charge_spread * pe**0.5, self.threshold[None] * pe**0.5
        below, at = norm.cdf((cut - pe) / spread), norm.pdf((cut - pe) / spread)
        doubles, singles = np.maximum(pe.T - pe, 0), np.maximum(2 * pe - pe.T, 0)  # [photons, pe]
        ways = (singles + doubles == pe) / (_factorial(singles) * _factorial(doubles))
        chance = ways * _power(self.double_pe, doubles) * _power(1 - self.double_pe, singles)
        first, second = pe * below - spread * at, (pe**2 + spread**2) * below - spread * (pe + cut) * at
        return [jnp.matmul(chance, moment, precision="highest") for moment in (below, first, second)]


def afterpulse_cumulants(moments: Any, share: Any, area: Any) -> tuple[Any, Any, Any]:
    """The second to fourth cumulant of a tube's area over its mean, in true pe, from `Tubes.photon_moments`.

    Afterpulses put t + share (exp(area t) - 1) / area in place of the cumulant generating function's argument t.
    """
    second, third, fourth = moments[1:] / moments[0]
    size = area / (1 + share)
    added = size * share / (1 + share)
    return (
        second + added,
        third + added * (3 * second + size),
        fourth + added * (6 * third + second * (3 * added + 4 * size) + size**2),
    )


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

"""The mean and covariance of a simulated event's areas, over all its counts: electrons, strays, photons and pe."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar, sunflower
from jaxtpc.detector.physics.tubes import PerTube, Tubes

STRAY_POSITIONS = 1024
SECANT = 0.05  # of a tube's light, the least step over which float32 resolves the slope of its response


class StrayLight(NamedTuple):
    """One stray electron's areas as a linear function of its light on the top array, whose `covariance` comes from
    its random position. It adds as many photons wherever it is, so more light in one tube is less in the others."""

    mean: PerTube
    response: PerTube
    share: PerTopTube
    covariance: Float[Array, "top top"]

    def second_moment_times(self, vector: PerTube) -> PerTube:
        top = len(self.share)
        on_top = (self.response * vector)[:top]
        spread = jnp.matmul(self.covariance, on_top - (self.share * on_top).sum(), precision="highest")
        spread = jnp.pad(spread - self.share * spread.sum(), (0, len(vector) - top))
        return self.mean * (self.mean * vector).sum() + self.response * spread


class AreaMoments(NamedTuple):
    """In true pe. The tubes share the changes in the number of electrons, which move the areas by `drift_step`
    with the variance `drift_variance`, and a Poisson number of stray electrons."""

    mean: PerTube
    variance: PerTube
    drift_step: PerTube
    drift_variance: Scalar
    strays: Scalar
    stray: StrayLight

    def covariance_times(self, vector: PerTube) -> PerTube:
        drift = self.drift_step * (self.drift_variance * (self.drift_step * vector).sum())
        return self.variance * vector + drift + self.strays * self.stray.second_moment_times(vector)


class S1Moments(NamedTuple):
    mean: Scalar
    variance: Scalar

    def covariance_times(self, vector: Scalar) -> Scalar:
        return self.variance * vector


def event_moments(
    detector: Detector, collection: PerTopTube, photons_per_electron: Scalar, electrons: Scalar, depth: Scalar
) -> AreaMoments:
    """For an event whose model errors are drawn already, and are in its light `collection` and its photons."""
    survival, strays = detector.survival(depth), detector.stray_electrons
    efficiency = detector.tubes.efficiency[: len(collection)]
    light = efficiency * (collection + strays * detector.mean_light_collection())
    photons = photons_per_electron * detector.shares_of(light)

    (fewer, more), weight = _extracted_nodes(electrons, survival)
    step = photons * (1 + SECANT * more) + 1e-9
    expected = jnp.stack([(1 + strays) * fewer * photons, brighter := (1 + strays) * more * photons, brighter + step])
    (low, high, higher), variance = jax.vmap(_as_drawn(detector.tubes_at(depth)).area_moments)(expected)
    response = (higher - high) / step

    x, y = (detector.radius * unit for unit in sunflower(STRAY_POSITIONS))
    elsewhere = efficiency[None] * jax.vmap(detector.light_collection)(x, y)
    typical, share = elsewhere.mean(axis=0), light / light.sum()
    covariance = jnp.matmul((elsewhere - typical[None]).T, elsewhere, precision="highest") / STRAY_POSITIONS
    per_light = response * (photons_per_electron * (1 + strays) * detector.top_fraction / light.sum())
    moved = jnp.pad(typical - share * typical.sum(), (0, len(photons) - len(share)))
    return AreaMoments(
        low + weight * (high - low),
        jnp.maximum(variance[0] + weight * (variance[1] - variance[0]), 0),
        high - low,
        weight * (1 - weight),
        strays * survival * electrons,
        StrayLight(response * photons + per_light * moved, per_light, share, covariance),
    )


def s1_moments(tubes: Tubes, photons: Scalar, chance: Scalar) -> S1Moments:
    """For `photons` that are each detected with this `chance`."""
    (trials, size), (mean, square, _, _) = _trials(photons), chance * tubes.photon_moments()
    return S1Moments(size * trials * mean, size**2 * trials * (square - mean**2))


def _trials(quanta: Scalar) -> tuple[Scalar, Scalar]:
    """The number of binomial trials, and the size of each: a fraction is shared among the whole quanta. The size is
    held fixed, so that a variance has the derivative that it shows from one whole number to the next."""
    size = jax.lax.stop_gradient(jnp.maximum(quanta, 1) / jnp.maximum(jnp.round(quanta), 1))
    return jnp.where(quanta < 1, 1, quanta / size), jnp.where(quanta < 1, quanta, size)


def _extracted_nodes(electrons: Scalar, survival: Scalar) -> tuple[tuple[Scalar, Scalar], Scalar]:
    """Gauss quadrature of the binomial number of extracted electrons: two nodes, and the weight of the greater.
    They match its first three moments, so they are exact for one electron."""
    trials, size = _trials(electrons)
    skew, half = 0.5 - survival, jnp.sqrt((trials - 1) * survival * (1 - survival) + 0.25)
    middle = trials * survival + skew
    return (size * (middle - half), size * (middle + half)), (1 - skew / half) / 2


def _as_drawn(tubes: Tubes) -> Tubes:
    """`draw_areas` applies the model error to the pe that it has drawn, which widens each one's charge too."""
    pe_squared_per_pe = (1 + 3 * tubes.double_pe) / (1 + tubes.double_pe)
    return replace(tubes, charge_spread=jnp.sqrt(tubes.charge_spread**2 + pe_squared_per_pe * tubes.model_error**2))

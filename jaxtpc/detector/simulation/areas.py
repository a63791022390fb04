"""From an interaction to the area in each tube: its mean, and random events around it."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.counts import binomial, normal, photoelectrons
from jaxtpc.detector.physics.grid import Grid
from jaxtpc.detector.physics.optics import PerTopTube, Scalar, radius_of
from jaxtpc.detector.simulation.derivatives import with_moments
from jaxtpc.detector.simulation.interactions import Interaction, over_interactions, simulate_all
from jaxtpc.detector.simulation.moments import event_moments
from jaxtpc.detector.simulation.s1 import check_photons, simulate_s1
from jaxtpc.errors import InputError
from jaxtpc.parallel.events import Chunk
from jaxtpc.parallel.keys import Key

UNITS = {
    **dict.fromkeys(["x", "y", "z", "r", "x_s2", "y_s2"], "cm"),
    "electrons": "electrons",
    "photons": "photons",
    "energy": "keV",
    **dict.fromkeys(["area_per_channel", "s1_area"], "pe"),
    "sum_waveform": "pe per sample",
    **dict.fromkeys(["drift_time", "dt"], "ns"),
}
CHUNK = Chunk(128, 8)
PLACED_STRAYS = 4
ERROR_DRAWS = 5
EMISSION_DRAWS = 3 + 2 * PLACED_STRAYS + ERROR_DRAWS


class Emission(NamedTuple):
    """What both simulators start from: the extracted and stray electrons, the photons that each tube expects,
    the share of those that the strays give, and the truth. With this event's model errors, each of its electrons has
    the light `collection` and gives `photons_per_electron`."""

    extracted: Scalar
    strays: Scalar
    photons: Float[Array, " tubes"]
    stray_share: Float[Array, " tubes"]
    truth: dict[str, Array]
    collection: PerTopTube
    photons_per_electron: Scalar


def expected_signal(
    detector: Detector | str | Path, x: Any, y: Any, electrons: Any, depth: Any = 0.0
) -> Float[Array, "... tubes"]:
    """Mean area (pe) in each tube, for `electrons` made at `x`, `y` and `depth` (cm), which broadcast.

    It is differentiable in the event and in the detector.

    >>> round(float(expected_signal(Detector.load("xenon1t"), 0.0, 0.0, 1000).sum()), -2)
    29400.0
    """
    return over_interactions(expected_areas, (), CHUNK, detector, x, y, electrons, depth)


def simulate(
    key: Key, detector: Detector | str | Path, x: Any, y: Any, electrons: Any, depth: Any = 0.0, photons: Any = None
) -> dict[str, Array]:
    """Random events: `area_per_channel` (..., tubes) in pe and `drift_time` in ns, with their truth.

    With the number of `photons` made, each also has an `s1_area` in pe. The arguments broadcast. Each event's
    randomness comes from `key` and its row. Under `jax.grad`, a sample's means, variances and covariances have the
    right first derivatives, in the events and in the detector.

    >>> events = simulate(jax.random.key(0), Detector.load("xenon1t"), [0.0, 30.0], 0.0, 25)
    >>> events["area_per_channel"].shape
    (2, 248)
    """
    if photons is None:
        return simulate_all(simulate_one, CHUNK, key, detector, x, y, electrons, depth)
    check_photons(Detector.load(detector), photons)
    try:
        shape = np.broadcast_shapes(np.shape(electrons), np.shape(photons))
    except ValueError as error:
        raise InputError(f"electrons and photons must have shapes that broadcast ({error})") from error
    electrons, photons = (each + np.zeros(shape, "f") for each in (electrons, photons))
    s1 = simulate_all(simulate_s1, CHUNK, key, detector, x, y, photons, depth)
    return simulate(key, detector, x, y, electrons, depth) | s1


def simulate_one(
    key: Array, detector: Detector, x: Scalar, y: Scalar, electrons: Scalar, depth: Scalar
) -> dict[str, Array]:
    """`simulate` for a single interaction, unchecked."""
    tubes = len(detector.tubes)
    uniform = jax.random.uniform(key, (2 * tubes + EMISSION_DRAWS,), jnp.float32)
    emission = emit(uniform[2 * tubes :], detector, x, y, electrons, depth)
    areas = detector.tubes_at(depth).draw_areas(uniform[:tubes], normal(uniform[tubes : 2 * tubes]), emission.photons)
    areas = detector.tubes.with_afterpulses(jax.random.fold_in(key, 1), areas)
    areas = with_moments(
        areas, event_moments, detector, emission.collection, emission.photons_per_electron, electrons, depth
    )
    areas = jnp.where(jnp.isnan(emission.photons), jnp.nan, detector.tubes.recorded(areas))
    return emission.truth | {"area_per_channel": areas}


def emit(uniform: Array, detector: Detector, x: Scalar, y: Scalar, electrons: Scalar, depth: Scalar) -> Emission:
    """The drift and the light of one event, from `EMISSION_DRAWS` uniform draws."""
    whole = jnp.maximum(jnp.round(electrons), 1)  # a fraction is shared among them
    extracted = binomial(uniform[1], whole, detector.survival(depth)) * (electrons / whole)
    strays = photoelectrons(uniform[0], detector.stray_electrons * extracted, 0.0)
    z_yield, z_lifetime, z_x, z_y, *z_radial = normal(jnp.append(uniform[2], uniform[-ERROR_DRAWS:]))
    x_s2, y_s2 = detector.to_s2(x, y, depth)
    outward = sum(z * sd for z, sd in zip(z_radial, detector.radial_error(radius_of(x, y), depth), strict=True))
    stretch = 1 + outward / radius_of(x_s2, y_s2)
    x_s2, y_s2 = stretch * x_s2, stretch * y_s2
    truth = {"x": x, "y": y, "z": 0 - depth, "x_s2": x_s2, "y_s2": y_s2, "electrons": electrons}
    truth["drift_time"] = detector.drift_time(depth)

    stray_light = _stray_light(uniform[3:-ERROR_DRAWS].reshape(2, -1), detector, strays)
    collection = detector.light_collection(x_s2 + detector.position_error * z_x, y_s2 + detector.position_error * z_y)
    light = jnp.maximum(extracted, 1e-9) * collection + stray_light
    of_yield, of_lifetime = detector.charge_error(depth)
    each = detector.photons(x, y, depth) * jnp.maximum(1 + of_yield * z_yield + of_lifetime * z_lifetime, 0)
    photons = each * ((extracted + strays) * detector.shares_of(detector.tubes.efficiency[: len(light)] * light))
    below = jnp.full(len(photons) - len(light), strays / jnp.maximum(extracted + strays, 1e-9))
    return Emission(extracted, strays, photons, jnp.concatenate([stray_light / light, below]), truth, collection, each)


def _stray_light(uniform: Float[Array, "2 strays"], detector: Detector, strays: Scalar) -> Float[Array, " top"]:
    """The light of stray electrons, each uniform on the disc. More than `PLACED_STRAYS` are approximated by that many
    weighted point sources plus the mean pattern, with the same mean and variance.
    """
    placed = np.arange(PLACED_STRAYS, dtype=strays.dtype) < strays
    weights = placed.astype(strays.dtype) * jnp.sqrt(jnp.maximum(strays / PLACED_STRAYS, 1))
    # The positions are random, so a table needs no interpolation.
    light_at = detector.pattern.nearest if isinstance(detector.pattern, Grid) else detector.light_collection
    patterns = jax.vmap(light_at)(*detector.point_on_disc(*uniform))
    rest = (strays - weights.sum()) * detector.mean_light_collection()
    return sum((weight * light for weight, light in zip(weights, patterns, strict=True)), rest)


def expected_areas(detector: Detector, event: Interaction) -> Float[Array, " tubes"]:
    """`expected_signal` for a single interaction, unchecked."""
    x, y, electrons, depth, _ = event
    photons = electrons * detector.photons_from_depth(x, y, depth)
    photons *= detector.shares(*detector.to_s2(x, y, depth))
    return detector.tubes.recorded(detector.tubes_at(depth).area_moments(photons)[0])

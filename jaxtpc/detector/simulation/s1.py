"""The S1: from the photons that an interaction makes to their summed area."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.counts import binomial, normal
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.detector.simulation.derivatives import with_moments
from jaxtpc.detector.simulation.moments import s1_moments
from jaxtpc.errors import InputError
from jaxtpc.parallel.programs import is_traced

STREAM = 2  # folded into an event's key, so that its S2 is the same with or without an S1


def check_photons(detector: Detector, photons: Any) -> None:
    if is_traced((detector, photons)):
        return
    if not float(detector.g1) > 0:
        raise InputError("the detector has no 'g1', so it makes no S1; set that key, or calibrate with --energies")
    if (given := np.asarray(photons)).dtype.kind not in "fiu" or not np.all((given >= 0) & np.isfinite(given)):
        raise InputError("photons must be finite numbers that are not negative")


def simulate_s1(
    key: Array, detector: Detector, x: Scalar, y: Scalar, photons: Scalar, depth: Scalar
) -> dict[str, Array]:
    """One interaction's `s1_area` (pe), and its true `photons`. Each is detected or not, and makes one pe or two."""
    error, detection, doubling, spread = jax.random.uniform(jax.random.fold_in(key, STREAM), (4,), jnp.float32)
    tubes, whole = detector.tubes, jnp.maximum(jnp.round(photons), 1)  # a fraction is shared among them
    per_photon = detector.g1 * detector.relative_s1(x, y, depth) * (1 + detector.g1_error * normal(error))
    chance = jnp.clip(per_photon / (1 + tubes.double_pe), 0, 1)
    hits = binomial(detection, whole, chance)
    area = tubes.charge(hits + binomial(doubling, hits, tubes.double_pe), normal(spread))
    return {"s1_area": with_moments(area * (photons / whole), s1_moments, tubes, photons, chance), "photons": photons}

"""The photons of the S1 and the energy, W (photons + electrons), from any method's position and charge."""

import jax.numpy as jnp
import numpy as np
from jax import vmap
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.io.columns import Fields
from jaxtpc.parallel.events import Chunk, map_events
from jaxtpc.reconstruction.job import Answer, Job, interval
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.pattern.quadrature import Z_95
from jaxtpc.reconstruction.unknown_depth import spanning

CHUNK = Chunk(1024, 16)
UNCERTAINTIES = "x_sd", "y_sd", "xy_correlation", "electrons_sd"


def energy_columns(job: Job, answers: Fields) -> Fields:
    """For the job's rows; none unless the events have an `s1_area` and the detector a g1. They are NaN where there is
    no S1. A method that gives no uncertainty for the charge gives none for the energy. One that finds
    several sites gives their `total_electrons`."""
    if "s1_area" not in job.timing or not job.detector.g1 > 0:
        return {}
    answers = dict(answers) | {name.removeprefix("total_"): answers[name] for name in answers if "total_" in name}
    area, electrons = job.timing["s1_area"][job.rows], answers["electrons"]
    given = {name: answers.get(name, 0 * electrons) for name in ("x", "y", "electrons", *UNCERTAINTIES)}
    given |= {name: answers.get(name, electrons) for name in ("electrons_low", "electrons_high")}
    given |= {
        "s1_area": np.where((area > 0) & np.isfinite(area), area, np.float32(np.nan)),
        "depth": job.events.depth[job.rows],
        "has_depth": job.has_drift_time[job.rows],
    }
    columns = map_events(_energy, (job.detector,), given, np.arange(len(area)), CHUNK)
    return columns if "electrons_sd" in answers else {name: columns[name] for name in ("photons", "energy")}


def _energy(detector: Detector, event: dict[str, Array]) -> Answer:
    """Without a drift time the estimates are those at the surface, as the position is, and the intervals span every
    depth."""
    photons, *of_photons = _photons(detector, event)
    electrons = event["electrons"]
    of_electrons = event["electrons_sd"], electrons - event["electrons_low"], event["electrons_high"] - electrons
    # Lines of known energy fix the sum better than either part, so the errors of g1 and g2 partly cancel.
    shared = jnp.where(event["electrons_sd"] > 0, 2 * detector.g1_g2_covariance * photons * electrons, 0)
    of_quanta = [
        jnp.sqrt(jnp.maximum(first**2 + second**2 + sigmas**2 * shared, (first - second) ** 2))
        for first, second, sigmas in zip(of_photons, of_electrons, (1, Z_95, Z_95), strict=True)
    ]

    other = jnp.where(event["has_depth"], event["depth"], detector.drift_length)
    light_ratio = detector.relative_s1(event["x"], event["y"], event["depth"])
    light_ratio /= detector.relative_s1(event["x"], event["y"], other)
    more_photons = photons * (light_ratio - 1)
    more_electrons = electrons * (detector.survival(event["depth"]) / detector.survival(other) - 1)
    quanta = _columns(
        photons + electrons, of_quanta, jnp.stack([more_photons, more_electrons, more_photons + more_electrons])
    )
    return {
        **interval("photons", *_columns(photons, of_photons, more_photons)),
        **interval("energy", *(detector.kev_per_quantum * each for each in quanta)),
    }


def _photons(detector: Detector, event: dict[str, Array]) -> tuple[Scalar, ...]:
    """The estimate, its standard deviation, and the 95% interval's reach below and above it.

    The area over its dispersion is like a Poisson count k. Its Jeffreys interval holds the quantiles of a gamma
    distribution of shape k + 1/2, in the form of Wilson and Hilferty.
    """
    x_sd, y_sd = event["x_sd"] + 1e-3, event["y_sd"] + 1e-3
    position = Gaussian2D(event["x"], event["y"], x_sd**2, event["xy_correlation"] * x_sd * y_sd, y_sd**2)
    # Three points at √2 standard deviations have the position's mean and covariance.
    collected = detector.g1 * vmap(detector.relative_s1, (0, 0, None))(*position.contour(2**0.5, 3), event["depth"])
    per_photon = collected.mean()
    photons, dispersion = event["s1_area"] / per_photon, detector.tubes.dispersion - per_photon
    shape, per_count = event["s1_area"] / dispersion + 0.5, dispersion / per_photon
    systematic = photons * jnp.sqrt(detector.g1_error**2 + collected.var() / per_photon**2)
    low, high = (
        per_count * shape * jnp.maximum(1 - 1 / (9 * shape) + z / (3 * shape**0.5), 0) ** 3 for z in (-Z_95, Z_95)
    )
    below, above = (jnp.hypot(end - photons, Z_95 * systematic) for end in (low, high))
    return photons, jnp.hypot(per_count * shape**0.5, systematic), below, above


def _columns(value: Scalar, errors: list[Scalar], shifts: Array) -> tuple[Scalar, ...]:
    sd, below, above = errors
    value, sd, low, high = spanning((value, sd, value - below, value + above), shifts)
    return value, sd, jnp.maximum(low, 0), high

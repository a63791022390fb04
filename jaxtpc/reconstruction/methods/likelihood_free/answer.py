"""One event's columns, from the samples of its posterior."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import radius_of
from jaxtpc.inference.posterior import Posterior, Status
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Answer, interval


def answer_of(detector: Detector, event: Event, posterior: Posterior, electrons: Array) -> Answer:
    """The samples start with x and y, and each has its `electrons`."""
    x, y = posterior.samples.T[:2]
    draws = [x, y, *jax.vmap(detector.to_s2, (0, 0, None))(x, y, event.depth), electrons, r := radius_of(x, y)]
    derived = replace(posterior, samples=jnp.stack(draws, axis=1))
    mean, sd = derived.mean(), derived.sd()
    answer = {
        "xy_correlation": (posterior.weights * (x - mean[0]) * (y - mean[1])).sum() / (sd[0] * sd[1]),
        "p_fiducial": jnp.where(r <= event.fiducial_radius, posterior.weights, 0).sum() / posterior.weights.sum(),
        "ess": posterior.ess.min(),
        "out_of_reach": posterior.code == Status.OUT_OF_REACH,
    }
    for name, *values in zip(["x", "y", "x_s2", "y_s2", "electrons", "r"], mean, sd, *derived.hpd().T, strict=True):
        answer |= interval(name, *values)
    return answer if posterior.r_hat is None else answer | {"r_hat": posterior.r_hat.max()}

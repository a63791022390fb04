"""The electrons that an event's total area implies, once its position is known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.reconstruction.events import Event


class Light(NamedTuple):
    """The photons, over all tubes alive, that explain the total area, with their relative variance; and for
    each top tube the mean area per expected photon (0 if left out) and that area's variance over its mean,
    model error and afterpulses apart."""

    photons: Scalar
    relative_variance: Scalar
    response: PerTopTube
    dispersion: PerTopTube


def light_at(detector: Detector, event: Event, x_s2: Scalar, y_s2: Scalar) -> Light:
    """Invert the tubes' response to an S2 at this position.

    Thresholds make the response slightly steeper than linear; one Newton step in the logarithm undoes that.
    """
    area, live = event.seen_by(detector)
    shares = detector.shares(x_s2, y_s2)
    guess = area.sum() / (detector.tubes.photon_moments()[0] * live_share(detector, event, x_s2, y_s2))
    tubes = detector.tubes_at(event.depth)
    (mean, variance), (growth, _) = jax.jvp(tubes.area_moments, (guess * shares,), (guess * shares,))
    total, growth = (live * mean).sum(), (live * growth).sum()
    photons = guess * jnp.exp(jnp.log(area.sum() / total) * total / growth)
    response, dispersion = live * mean / (guess * shares), variance / jnp.maximum(mean, 1e-20)
    dispersion -= tubes.model_error**2 * mean + tubes.afterpulse_dispersion
    top = detector.tubes.n_top
    return Light(photons, (live * variance).sum() / growth**2 * guess / photons, response[:top], dispersion[:top])


def live_share(detector: Detector, event: Event, x_s2: Scalar, y_s2: Scalar) -> Scalar:
    """The share of an S2's photons that falls on this event's live tubes: cheaper than summing `shares`."""
    _, live = event.seen_by(detector)
    light, top = detector.top_light(x_s2, y_s2), detector.tubes.n_top
    lost_above = jnp.where(live[:top] > 0, 0, light).sum() / light.sum()
    lost_below = (1 - live[top:]).sum() / max(len(live) - top, 1)
    return 1 - detector.top_fraction * lost_above - (1 - detector.top_fraction) * lost_below


def drift_variance(detector: Detector, electrons: Scalar, depth: Scalar) -> Scalar:
    """The relative variance that losses on the way up, stray electrons and the model's errors add to the light."""
    survival, stray = detector.survival(depth), detector.stray_electrons
    errors = sum(error**2 for error in detector.charge_error(depth))
    return (1 - survival + stray / (1 + stray) ** 2) / (survival * electrons) + errors

"""The electrons that an event's total area implies, once its position is known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.detector.physics.tubes import Tubes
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
    top, above = tubes.n_top, tubes.selected(slice(tubes.n_top))
    mean, variance, growth = _moments(above, on_top := guess * shares[:top])
    below = _moments(tubes.selected(slice(top, None)), guess * shares[-1])
    total, total_variance, growth = (
        (live[:top] * upper).sum() + (live[top:] * lower).sum()
        for upper, lower in zip((mean, variance, growth), below, strict=True)
    )
    photons = guess * jnp.exp(jnp.log(area.sum() / total) * total / growth)
    dispersion = variance / jnp.maximum(mean, 1e-20) - tubes.model_error**2 * mean - above.afterpulse_dispersion
    return Light(photons, total_variance / growth**2 * guess / photons, live[:top] * mean / on_top, dispersion)


def _moments(tubes: Tubes, photons: Array) -> tuple[Array, Array, Array]:
    """Each tube's mean area, its variance, and the mean's derivative in the logarithm of the light."""
    (mean, variance), (growth, _) = jax.jvp(tubes.area_moments, (photons,), (photons,))
    return jax.lax.optimization_barrier((mean, variance, growth))  # fused into the sums, the series is slow


def live_share(detector: Detector, event: Event, x_s2: Scalar, y_s2: Scalar) -> Scalar:
    """The share of an S2's photons that falls on this event's live tubes: cheaper than summing `shares`."""
    _, live = event.seen_by(detector)
    light, top = detector.top_light(x_s2, y_s2), detector.tubes.n_top
    lost_above = jnp.where(live[:top] > 0, 0, light).sum() / light.sum()
    lost_below = (1 - live[top:]).sum() / max(len(live) - top, 1)
    return 1 - detector.top_fraction * lost_above - (1 - detector.top_fraction) * lost_below


def on_live_tubes(detector: Detector, event: Event, light: Light, x_s2: Scalar, y_s2: Scalar) -> tuple[Scalar, Scalar]:
    """The photons on this event's live tubes, and their relative variance."""
    seen = live_share(detector, event, x_s2, y_s2)
    # Stray electrons emit light elsewhere, so they are seen in full even where dead tubes hide the S2.
    strays = detector.stray_electrons * detector.photons_per_electron / light.photons * (1 / seen**2 - 1)
    return light.photons * seen, light.relative_variance + strays


def drift_variance(detector: Detector, electrons: Scalar, depth: Scalar) -> Scalar:
    """The relative variance that losses on the way up, stray electrons and the model's errors add to the light."""
    survival, stray = detector.survival(depth), detector.stray_electrons
    errors = sum(error**2 for error in detector.charge_error(depth))
    return (1 - survival + stray / (1 + stray) ** 2) / (survival * electrons) + errors

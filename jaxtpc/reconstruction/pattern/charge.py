"""The electrons that an event's total area implies, once its position is known."""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.grid import Grid
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.detector.physics.tubes import Tubes
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.pattern.quadrature import MASS


class Light(NamedTuple):
    """The photons, over all tubes alive, that explain the total area, with their relative variance; and for
    each top tube the mean area per expected photon (0 if left out) and that area's variance over its mean,
    model error and afterpulses apart."""

    photons: Scalar
    relative_variance: Scalar
    response: PerTopTube
    dispersion: PerTopTube


def light_at(detector: Detector, event: Event, x_s2: Scalar, y_s2: Scalar) -> Light:
    """`light_from` an S2 at this position."""
    return light_from(detector, event, detector.top_light(x_s2, y_s2))


def light_from(detector: Detector, event: Event, top_light: PerTopTube) -> Light:
    """Invert the tubes' response to an S2 that lights the top array in these proportions.

    Thresholds make the response slightly steeper than linear; one Newton step in the logarithm undoes that.
    """
    area, live = event.seen_by(detector)
    guess = area.sum() / (detector.tubes.photon_moments()[0] * live_share(detector, event, top_light))
    tubes = detector.tubes_at(event.depth)
    top, above = tubes.n_top, tubes.selected(slice(tubes.n_top))
    mean, variance, growth = _moments(above, on_top := top_light * (guess * detector.top_fraction / top_light.sum()))
    below = _moments(tubes.selected(slice(top, None)), guess * (1 - detector.top_fraction) / max(len(tubes) - top, 1))
    total, total_variance, growth = (
        (live[:top] * upper).sum() + (live[top:] * lower).sum()
        for upper, lower in zip((mean, variance, growth), below, strict=True)
    )
    photons = guess * jnp.exp(jnp.log(area.sum() / total) * total / growth)
    dispersion = variance / jnp.maximum(mean, 1e-20) - tubes.model_error**2 * mean - above.afterpulse_dispersion
    return Light(photons, total_variance / growth**2 * guess / photons, live[:top] * mean / on_top, dispersion)


def top_response(detector: Detector, event: Event, total: Scalar, x_s2: Scalar, y_s2: Scalar) -> tuple[Array, Array]:
    """The photons that each top tube expects if the live ones see about this `total` area, and its `Light.response`."""
    (_, live), light = event.seen_on_top(detector), detector.top_light(x_s2, y_s2)
    tubes = detector.tubes_at(event.depth).selected(slice(len(live)))
    photons = light * (total / (tubes.photon_moments()[0] * (live * light).sum()))
    return photons, live * jax.lax.optimization_barrier(tubes.area_moments(photons)[0]) / photons


def _moments(tubes: Tubes, photons: Array) -> tuple[Array, Array, Array]:
    """Each tube's mean area, its variance, and the mean's derivative in the logarithm of the light."""
    (mean, variance), (growth, _) = jax.jvp(tubes.area_moments, (photons,), (photons,))
    return jax.lax.optimization_barrier((mean, variance, growth))  # fused into the sums, the series is slow


def live_share(detector: Detector, event: Event, top_light: PerTopTube) -> Scalar:
    """The share of an S2's photons that falls on this event's live tubes: cheaper than summing `shares`."""
    (_, live), top = event.seen_by(detector), len(top_light)
    lost_above = jnp.where(live[:top] > 0, 0, top_light).sum() / top_light.sum()
    lost_below = (1 - live[top:]).sum() / max(len(live) - top, 1)
    return 1 - detector.top_fraction * lost_above - (1 - detector.top_fraction) * lost_below


def on_live_tubes(detector: Detector, event: Event, light: Light, top_light: PerTopTube) -> tuple[Scalar, Scalar]:
    """The photons on this event's live tubes, and their relative variance."""
    seen = live_share(detector, event, top_light)
    # Stray electrons emit light elsewhere, so they are seen in full even where dead tubes hide the S2.
    strays = detector.stray_electrons * detector.photons_per_electron / light.photons * (1 / seen**2 - 1)
    return light.photons * seen, light.relative_variance + strays


def drift_variance(detector: Detector, electrons: Scalar, depth: Scalar) -> Scalar:
    """The relative variance that losses on the way up, stray electrons and the model's errors add to the light."""
    survival, stray = detector.survival(depth), detector.stray_electrons
    errors = sum(error**2 for error in detector.charge_error(depth))
    return (1 - survival + stray / (1 + stray) ** 2) / (survival * electrons) + errors


def gamma_interval(mean: Scalar, relative_variance: Scalar) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    """Mean, standard deviation and HPD interval of a gamma distribution: the posterior of a Poisson rate.

    >>> [round(float(value), 1) for value in gamma_interval(jnp.array(10.0), jnp.array(0.25))]
    [10.0, 5.0, 1.8, 19.9]
    """
    sd = jnp.sqrt(relative_variance)
    low, high = jax.tree.map(jnp.asarray, _gamma_ends())(sd)
    return mean, mean * sd, mean * jnp.maximum(1 + sd * low, 0), mean * (1 + sd * high)


@cache
def _gamma_ends() -> Grid:
    """The ends of the shortest interval, in standard deviations from the mean, over the relative standard deviation."""
    from scipy.special import gammaincinv  # needed only to compile

    sd, tail = np.linspace(0.01, 2, 50)[:, None], (1 - MASS) * np.linspace(0, 0.5, 100)
    ends = (gammaincinv(sd**-2, np.stack([tail, tail + MASS])[:, None]) * sd**2 - 1) / sd
    return Grid.of(ends[:, np.arange(len(sd)), (ends[1] - ends[0]).argmin(axis=1)].T, sd[0], sd[-1])

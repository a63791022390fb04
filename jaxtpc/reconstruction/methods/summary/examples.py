"""Simulated events of every kind that a method may meet: any place, charge, depth, misfit and dead tubes."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.detector.simulation.sources import SIMULATORS
from jaxtpc.parallel.keys import philox_key
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.misfit import MOST_MISFIT, Misfit

MISFITTING, SATURATING, MOST_SATURATION_ERROR = 0.4, 0.1, 0.15  # shares of the events; and of the light


def random_event(
    key: Array, detector: Detector, row: Array, electrons: tuple[float, float], simulator: str = "areas"
) -> tuple[Event, dict[str, Array]]:
    """An event, log-uniform between these numbers of `electrons`, and its truth. `detector` has no dead tube."""
    draw_key, signal_key, dead_key = jax.random.split(jax.random.fold_in(philox_key(key), row), 3)
    area, turn, charge, down, *misfit_draws = jax.random.uniform(draw_key, (8,))
    x, y = detector.point_on_disc(area, turn)
    count = electrons[0] * jnp.exp(charge * np.log(electrons[1] / electrons[0]))
    depth = detector.drift_length * jnp.maximum(1.25 * down - 0.25, 0)  # a fifth are at the surface
    misfit = _random_misfit(detector, *misfit_draws)
    drawn = SIMULATORS[simulator](signal_key, misfit.widened(detector, depth), x, y, count, depth)
    return Event(
        jnp.where(random_dead(dead_key, detector), jnp.nan, drawn["area_per_channel"]), depth, row, misfit
    ), drawn


def _random_misfit(detector: Detector, size: Scalar, pattern: Scalar, position: Scalar, saturation: Scalar) -> Misfit:
    """From four uniform draws."""
    size = MOST_MISFIT * jnp.maximum(1 - size / MISFITTING, 0) ** 1.5
    lost = MOST_SATURATION_ERROR * jnp.maximum(1 - saturation / SATURATING, 0)
    return Misfit(size, size * jnp.minimum(1.3 * pattern, 1), size * position**3 * detector.pitch, lost)


def random_dead(key: Array, detector: Detector, most_dead: float = 0.4, widest_patch: float = 0.7) -> Array:
    """Up to a share of the tubes at random; and in half of the events, a patch of up to this share of the radius."""
    tubes = detector.tubes
    draws = jax.random.uniform(key, (len(tubes) + 5,))
    above, below, size, area, turn = draws[-5:]
    share = most_dead * jnp.where(np.arange(len(tubes)) < tubes.n_top, above, jnp.where(below > 0.95, 9, below)) ** 3
    x, y = detector.point_on_disc(area, turn)
    patch = radius_of(tubes.position[:, 0] - x, tubes.position[:, 1] - y) < detector.radius * widest_patch * (
        2 * size - 1
    )
    return (draws[:-5] < share) | patch


def all_alive(detector: Detector) -> Detector:
    return replace(detector, tubes=replace(detector.tubes, alive=np.ones(len(detector.tubes), "f")))  # type: ignore[arg-type]

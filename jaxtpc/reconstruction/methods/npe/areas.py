"""The posterior of position and charge at a given depth, from the areas.

The network works in a frame that the event's `PatternSummary` sets: along the radius, across it, and in the
logarithm of the charge, each as a pull from a first estimate. So one small network serves every brightness.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.detector.simulation.areas import simulate_one
from jaxtpc.nn.training import Schedule
from jaxtpc.parallel.events import Chunk, map_events
from jaxtpc.parallel.keys import philox_key
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.methods.npe.estimator import Estimator
from jaxtpc.reconstruction.methods.npe.summary import PatternSummary, Table, summarise, table_of
from jaxtpc.reconstruction.misfit import MOST_MISFIT, Misfit
from jaxtpc.reconstruction.pattern.charge import drift_variance

ESTIMATOR = Estimator((48, 48), 2, 3, (-np.inf, np.inf), Schedule(12, 12, 6e-3, one_cycle=True), batch=512)
EVENTS = 2**20
ELECTRONS = 0.1, 3e5  # log-uniform between these
ANSWERED = 0.25, 1e5  # nearer the ends, the prior would show
MOST_DEAD = 0.4  # of the tubes at random; besides, half of the events lack a whole patch
MISFITTING, SATURATING, MOST_SATURATION_ERROR = 0.4, 0.1, 0.15  # shares of the events; and of the light
MAX_PULL = 30.0  # a summary that has failed altogether must not destabilise the training


class Frame(NamedTuple):
    """The direction of the radius; and the origin and the unit of the three coordinates."""

    cos: Scalar
    sin: Scalar
    origin: Float[Array, " 3"]
    unit: Float[Array, " 3"]

    def coordinates(self, x: Scalar, y: Scalar, electrons: Scalar) -> Float[Array, " 3"]:
        place = jnp.stack([self.cos * x + self.sin * y, self.cos * y - self.sin * x, jnp.log(electrons)])
        return (place - self.origin) / self.unit

    def rotated(self, along: Array, across: Array) -> tuple[Array, Array]:
        return self.cos * along - self.sin * across, self.sin * along + self.cos * across


def frame_and_features(detector: Detector, summary: PatternSummary, depth: Scalar) -> tuple[Frame, Array]:
    normal, radius = summary.normal.with_model_errors(detector, depth), detector.radius
    r_s2 = radius_of(normal.x, normal.y)
    cos, sin = jnp.where(r_s2 > 1e-4, normal.x / r_s2, 1), normal.y / r_s2
    step_variance = (summary.last_step**2 / radius) ** 2  # a long step leaves an error of its own
    along, across = (jnp.sqrt(normal.variance_along(*axis) + step_variance) for axis in [(cos, sin), (-sin, cos)])
    along, across = jnp.minimum(along, radius / 2), jnp.minimum(across, radius / 2)
    edge = detector.furthest_s2(cos, sin, depth)
    outer = jnp.minimum(r_s2 + along, edge)
    ends = jnp.stack([outer - 2 * along, outer])
    ends_x, ends_y = jax.vmap(detector.from_s2, (0, 0, None))(cos * ends, sin * ends, depth)
    inner, outer = cos * ends_x + sin * ends_y
    r, unit = (inner + outer) / 2, jnp.maximum((outer - inner) / 2, along / 4)

    photons = summary.area / detector.tubes.photon_moments()[0]
    electrons = photons / (summary.live_share * detector.photons_from_depth(cos * r, sin * r, depth))
    unseen = (
        (1 - summary.live_share) * (along + across) / radius * detector.tubes.n_top**0.5 / 4
    )  # follows the position
    spread = detector.tubes.dispersion / summary.area + drift_variance(detector, electrons, depth)
    spread = jnp.sqrt(spread + unseen**2 + 1e-5)
    frame = Frame(
        cos, sin, jnp.stack([r, 0 * r, jnp.log(electrons)]), jnp.stack([unit, across, jnp.minimum(spread, 1)])
    )
    tilt = (cos * sin * (normal.yy - normal.xx) + (cos**2 - sin**2) * normal.xy) / (along * across)
    positive = [
        electrons,
        along / radius,
        across / along,
        unit / along,
        summary.live_share,
        0.3 + abs(summary.reduced_chi2),
    ]
    positive += [0.5 + summary.last_step / along, 0.01 + depth / detector.drift_length, spread]
    positive += [0.02 + detector.tubes.model_error]
    others = [jnp.tanh((edge - r_s2) / (4 * along)), r / radius, jnp.clip(tilt, -1, 1)]
    return frame, jnp.stack([*map(jnp.log, positive), *others])


def untrained(weights: dict, frame: Frame, features: Array) -> Array:
    electrons = jnp.exp(frame.origin[2])
    return ESTIMATOR.untrained(weights, features).any() | (electrons < ANSWERED[0]) | (electrons > ANSWERED[1])


def train_on(key: Array, detector: Detector, events: int) -> dict:
    """`detector` has no dead tube: every event gets its own."""
    data_key, fit_key = jax.random.split(key)
    rows = np.arange(events)
    return ESTIMATOR.fit(
        fit_key, *map_events(_example, (data_key, detector, table_of(detector)), rows, rows, Chunk(128, 16))
    )


def _example(key: Array, detector: Detector, table: Table, row: Array) -> tuple[Array, Array]:
    draw_key, signal_key, dead_key = jax.random.split(jax.random.fold_in(philox_key(key), row), 3)
    area, turn, charge, down, *misfit = jax.random.uniform(draw_key, (8,))
    x, y = detector.point_on_disc(area, turn)
    electrons = ELECTRONS[0] * jnp.exp(charge * np.log(ELECTRONS[1] / ELECTRONS[0]))
    depth = detector.drift_length * jnp.maximum(1.25 * down - 0.25, 0)  # a fifth are at the surface
    detector = _random_misfit(detector, *misfit).widened(detector, depth)
    drawn = simulate_one(signal_key, detector, x, y, electrons, depth)["area_per_channel"]
    event = Event(jnp.where(_random_dead(dead_key, detector), jnp.nan, drawn), depth, row)
    frame, features = frame_and_features(detector, summarise(detector, table, event), depth)
    return features, jnp.clip(frame.coordinates(x, y, electrons), -MAX_PULL, MAX_PULL)


def _random_misfit(detector: Detector, size: Scalar, pattern: Scalar, position: Scalar, saturation: Scalar) -> Misfit:
    """From four uniform draws."""
    size = MOST_MISFIT * jnp.maximum(1 - size / MISFITTING, 0) ** 1.5
    lost = MOST_SATURATION_ERROR * jnp.maximum(1 - saturation / SATURATING, 0)
    return Misfit(size, size * jnp.minimum(1.3 * pattern, 1), size * position**3 * detector.pitch, lost)


def _random_dead(key: Array, detector: Detector) -> Array:
    tubes = detector.tubes
    draws = jax.random.uniform(key, (len(tubes) + 5,))
    above, below, size, area, turn = draws[-5:]
    share = MOST_DEAD * jnp.where(np.arange(len(tubes)) < tubes.n_top, above, jnp.where(below > 0.95, 9, below)) ** 3
    x, y = detector.point_on_disc(area, turn)
    patch = radius_of(tubes.position[:, 0] - x, tubes.position[:, 1] - y) < detector.radius * (1.4 * size - 0.7)
    return (draws[:-5] < share) | patch


def all_alive(detector: Detector) -> Detector:
    return replace(detector, tubes=replace(detector.tubes, alive=np.ones(len(detector.tubes), "f")))  # type: ignore[arg-type]

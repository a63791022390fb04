"""Simulated events: at given interactions, and of every kind that a method may meet.

They are simulated in groups that share their dead tubes, depth and misfit, so that one program serves both.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.simulation.sources import SIMULATORS
from jaxtpc.parallel.events import Chunk, map_events
from jaxtpc.parallel.keys import philox_key
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.misfit import MOST_MISFIT, Misfit

GROUP, GROUPS_AT_A_TIME = 50, 1024
CHUNKS = {"areas": Chunk(2, 16), "waveforms": Chunk(1)}
MISFITTING, SATURATING, MOST_SATURATION_ERROR = 0.4, 0.1, 0.15  # shares of the events; and of the light


def simulated_like(
    key: Array,
    detector: Detector,
    events: Event,
    interactions: Float[np.ndarray, "events group 3"],
    batch: int = 0,
    simulator: str = "areas",
) -> tuple[Event, Float[np.ndarray, "simulations 2"]]:
    """For each of the `events`, a `GROUP` like it at these x, y and electrons; and the places of their S2s. The
    randomness comes from the key, the event's row and the number of the `batch`."""
    shared, rows = (key, np.int32(batch), detector), np.arange(len(interactions))
    area, s2 = map_events(_GROUP_OF[simulator], shared, (events, interactions), rows, CHUNKS[simulator])
    alike = jax.tree.map(lambda field: field.repeat(GROUP), events._replace(area=None))  # type: ignore[arg-type]
    return alike._replace(area=area.reshape(-1, area.shape[-1])), s2.reshape(-1, 2)


def random_events(
    key: Array, detector: Detector, count: int, electrons: tuple[float, float], simulator: str = "areas"
) -> Iterator[tuple[Event, np.ndarray]]:
    """Pieces of about `count` events in all, log-uniform between these numbers of `electrons`; and their true x, y,
    electrons, x_s2 and y_s2. `detector` has no dead tube."""
    random, groups = generator_of(key), np.arange(count // GROUP, dtype=np.int32)
    for rows in np.array_split(groups, -(-len(groups) // GROUPS_AT_A_TIME)):
        place = _on_disc(random, detector, len(rows) * GROUP)
        charge = np.exp(random.uniform(np.log(electrons[0]), np.log(electrons[1]), len(place)))
        interactions = np.column_stack([place.real, place.imag, charge]).astype(np.float32)
        down = np.maximum(random.uniform(-0.25, 1, len(rows)), 0)  # a fifth are at the surface
        area = np.where(random_dead(random, detector, len(rows)), np.float32(np.nan), np.float32(1))
        depth = (float(detector.drift_length) * down).astype(np.float32)
        like = Event(area, depth, rows, _random_misfit(random, detector, len(rows)))  # type: ignore[arg-type]
        events, s2 = simulated_like(key, detector, like, interactions.reshape(-1, GROUP, 3), -1, simulator)
        yield events, np.column_stack([interactions, s2])


def random_dead(
    random: np.random.Generator, detector: Detector, count: int, most_dead: float = 0.4, widest_patch: float = 0.7
) -> np.ndarray:
    """`count` masks: up to a share of the tubes at random; and in half, a patch of up to this share of the radius."""
    (x, y), top = np.asarray(detector.tubes.position).T, detector.tubes.n_top
    above, below, size = random.random((3, count, 1))
    share = most_dead * np.where(np.arange(len(x)) < top, above, np.where(below > 0.95, 9, below)) ** 3
    distance = abs(x + 1j * y - _on_disc(random, detector, count)[:, None])
    return (random.random(share.shape) < share) | (distance < float(detector.radius) * widest_patch * (2 * size - 1))


def generator_of(key: Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def all_alive(detector: Detector) -> Detector:
    return replace(detector, tubes=replace(detector.tubes, alive=np.ones(len(detector.tubes), "f")))  # type: ignore[arg-type]


def _group(
    simulator: str, key: Array, batch: Array, detector: Detector, given: tuple[Event, Array]
) -> tuple[Array, Array]:
    event, interactions = given
    detector, key = event.own_detector(detector), jax.random.fold_in(philox_key(key), event.row)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, GROUP * batch + np.arange(GROUP, dtype=np.int32))
    drawn = jax.vmap(SIMULATORS[simulator], (0, None, 0, 0, 0, None))(keys, detector, *interactions.T, event.depth)
    area = jnp.where(detector.tubes.responds(event.area)[None], drawn["area_per_channel"], np.nan)
    return area, jnp.column_stack([drawn["x_s2"], drawn["y_s2"]])


_GROUP_OF = {simulator: partial(_group, simulator) for simulator in CHUNKS}


def _on_disc(random: np.random.Generator, detector: Detector, count: int) -> np.ndarray:
    """Uniform places, as x + iy."""
    return float(detector.radius) * random.random(count) ** 0.5 * np.exp(2j * np.pi * random.random(count))


def _random_misfit(random: np.random.Generator, detector: Detector, count: int) -> Misfit:
    size, pattern, position, saturation = random.random((4, count), np.float32)
    size = MOST_MISFIT * np.maximum(1 - size / MISFITTING, 0) ** 1.5
    lost = MOST_SATURATION_ERROR * np.maximum(1 - saturation / SATURATING, 0)
    pitch = float(jax.device_get(detector).pitch)
    return Misfit._make([size, size * np.minimum(1.3 * pattern, 1), size * position**3 * pitch, lost])

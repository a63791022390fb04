"""Interactions spread through a detector, as from a calibration source."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxtpc.detector.api import Detector
from jaxtpc.detector.simulation import areas, waveforms
from jaxtpc.detector.simulation.areas import simulate_one
from jaxtpc.detector.simulation.interactions import Simulator
from jaxtpc.detector.simulation.s1 import check_photons, simulate_s1
from jaxtpc.detector.simulation.waveforms import waveform_event
from jaxtpc.errors import InputError, concerning
from jaxtpc.io.limits import LIMITS, check_limit
from jaxtpc.parallel import Progress, cluster
from jaxtpc.parallel.events import map_events

SIMULATORS: dict[str, Simulator] = {"areas": simulate_one, "waveforms": waveform_event}
CHUNKS = {"areas": areas.CHUNK, "waveforms": waveforms.CHUNK}
PIECE = 2**24  # values that a process holds at a time
TRUTH_VALUES = 7


def uniform_source(
    seed: int,
    detector: Detector,
    count: int,
    electrons: tuple[float, float] = (25, 25),
    depth: tuple[float, float] = (0.0, 0.0),
    progress: Progress | None = None,
    simulator: str = "areas",
    photons: tuple[float, float] | None = None,
) -> dict[str, np.ndarray]:
    """`count` events, uniform on the disc, in whole `electrons` and in `depth` (cm); both ends are included.
    `simulator` is "areas" or "waveforms". A range of `photons` adds an S1.

    >>> uniform_source(0, Detector.load("xenon1t"), 3, electrons=(5, 200))["area_per_channel"].shape
    (3, 248)
    """
    [events] = uniform_pieces(seed, detector, count, electrons, depth, progress, simulator, max(count, 1), photons)
    return events


def values_per_event(detector: Detector, simulator: str) -> int:
    return TRUTH_VALUES + len(detector.tubes) + detector.digitiser.samples * (simulator == "waveforms")


def uniform_pieces(
    seed: int,
    detector: Detector,
    count: int,
    electrons: tuple[float, float],
    depth: tuple[float, float],
    progress: Progress | None,
    simulator: str,
    size: int | None = None,
    photons: tuple[float, float] | None = None,
) -> Iterator[dict[str, np.ndarray]]:
    """The events of `uniform_source`, `size` at a time. The arguments are checked at once."""
    if count > (most := LIMITS["events to simulate"]):
        raise InputError(f"{count:,} events are more than one seed can give, {most:,}; make several files")
    if simulator == "waveforms":
        with concerning("without --no-waveforms, this detector"):
            check_limit("samples in all the waveforms of one event", len(detector.tubes) * detector.digitiser.samples)
    for name, ends in {"electrons": electrons, "photons": photons}.items():
        if ends and (not 0 < ends[0] <= ends[1] < 2**24 or any(end % 1 for end in ends)):
            raise InputError(f"{name} must be whole numbers from 1 to {2**24 - 1}, the lower first; got {ends}")
    if photons:
        check_photons(detector, photons)
    if not 0 <= depth[0] <= depth[1] <= float(detector.drift_length) * (1 + 1e-6):
        raise InputError(f"depth must be from 0 to {detector.drift_length:g} cm, the lower first; got {depth}")
    key, ranges = jax.random.key(seed), np.array([electrons, depth, *filter(None, [photons])], np.float32)
    shared = Partial(SIMULATORS[simulator]), key, detector, ranges
    cluster.check_same((seed, detector, count, ranges, simulator))
    size = size or 2 ** int(np.log2(PIECE / values_per_event(detector, simulator))) * cluster.size()

    def piece(start: int) -> dict[str, np.ndarray]:
        rows = np.arange(start, min(start + size, count))
        own = cluster.own_share(rows - start)
        return cluster.end_to_end(lambda: map_events(_draw, shared, rows, own, CHUNKS[simulator], progress))

    return map(piece, range(0, max(count, 1), size))


def _draw(
    simulator: Simulator, key: jax.Array, detector: Detector, ranges: jax.Array, row: jax.Array
) -> dict[str, jax.Array]:
    electrons, (top, bottom), *photons = ranges
    where_key, signal_key = jax.random.split(jax.random.fold_in(key, row))
    area, turn, charge, down = jax.random.uniform(where_key, (4,))
    x, y = detector.point_on_disc(area, turn)
    depth = top + down * (bottom - top)
    event = simulator(signal_key, detector, x, y, _whole_number(charge, *electrons), depth)
    for ends in photons:
        light = jax.random.uniform(jax.random.fold_in(where_key, 1))
        event |= simulate_s1(signal_key, detector, x, y, _whole_number(light, *ends), depth)
    return event


def _whole_number(uniform: jax.Array, fewest: jax.Array, most: jax.Array) -> jax.Array:
    return fewest + jnp.floor(uniform * (most - fewest + 1))

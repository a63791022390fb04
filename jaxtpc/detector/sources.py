"""Interactions spread through a detector, as from a calibration source."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtpc.detector.model import Detector
from jaxtpc.detector.signal import simulate_one
from jaxtpc.errors import InputError
from jaxtpc.parallel import Progress, map_events

CHUNK = 512


def uniform_source(
    seed: int,
    detector: Detector,
    count: int,
    electrons: tuple[float, float] = (25, 25),
    depth: tuple[float, float] = (0.0, 0.0),
    progress: Progress | None = None,
) -> dict[str, np.ndarray]:
    """`count` events, uniform on the disc, in whole `electrons` and in `depth` (cm); both ends are included.

    >>> uniform_source(0, Detector.load("xenon1t"), 3, electrons=(5, 200))["area_per_channel"].shape
    (3, 248)
    """
    if not 0 < electrons[0] <= electrons[1] < 2**24 or any(end % 1 for end in electrons):
        raise InputError(f"electrons must be whole numbers from 1 to {2**24 - 1}, the lower first; got {electrons}")
    if not 0 <= depth[0] <= depth[1] <= float(detector.drift_length) * (1 + 1e-6):
        raise InputError(f"depth must be from 0 to {detector.drift_length:g} cm, the lower first; got {depth}")
    key, ranges, rows = jax.random.key(seed), np.array([electrons, depth], np.float32), np.arange(count)
    return map_events(lambda chunk: _draw(key, detector, ranges, chunk), rows, rows, CHUNK, progress)


@jax.jit
def _draw(key: jax.Array, detector: Detector, ranges: jax.Array, rows: jax.Array) -> dict[str, jax.Array]:
    (fewest, most), (top, bottom) = ranges

    def one(row: jax.Array) -> dict[str, jax.Array]:
        where, signal = jax.random.split(jax.random.fold_in(key, row))
        area, turn, charge, down = jax.random.uniform(where, (4,))
        r, angle = detector.radius * area**0.5, 2 * np.pi * turn
        x, y = r * jnp.cos(angle), r * jnp.sin(angle)
        electrons = fewest + jnp.floor(charge * (most - fewest + 1))
        return simulate_one(signal, detector, x, y, electrons, top + down * (bottom - top))

    return jax.vmap(one)(rows)

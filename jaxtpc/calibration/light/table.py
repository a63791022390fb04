"""The fitted light map as the table that a detector holds."""

from collections.abc import Callable

import jax
import numpy as np

from jaxtpc.calibration.light.model import LightMap
from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.grid import Grid
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.detector.physics.strays import with_pattern
from jaxtpc.parallel.events import Chunk, map_events

NODES_PER_TUBE, FEWEST_NODES, MOST_VALUES = 14, 128, 2**26  # along a diameter; and in all
FURTHEST = 1.1  # times the radius: beyond, the series means nothing


def with_table(light_map: LightMap, stretch: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None) -> Detector:
    """Its detector, with the map on the nodes of the one that it corrects if those are finer. `stretch` gives, from an
    S2's radius and angle, how much further out the map has its light."""
    detector = light_map.detector
    start, radius, top = detector.pattern, float(detector.radius), detector.tubes.n_top
    count = round(np.clip(NODES_PER_TUBE * top**0.5, FEWEST_NODES, (MOST_VALUES / top) ** 0.5))
    low, high, shape = np.full(2, -radius), np.full(2, radius), (count, count)
    if isinstance(start, Grid) and min(start.values.shape[:2]) >= FEWEST_NODES:
        low, high, shape = np.asarray(start.low), np.asarray(start.high), start.values.shape[:2]  # type: ignore[assignment]
    x, y = np.meshgrid(*map(np.linspace, low, high, shape), indexing="ij")
    r, angle = np.minimum(np.hypot(x, y), FURTHEST * radius).ravel(), np.arctan2(y, x).ravel()
    r = r if stretch is None else r + stretch(r, angle)
    points = np.float32(r * np.cos(angle)), np.float32(r * np.sin(angle))
    values = map_events(_collection, (jax.device_put(light_map),), points, np.arange(len(r)), Chunk(32, 64))
    return with_pattern(detector, Grid.of(values.reshape(*shape, -1), low, high))


def _collection(light_map: LightMap, point: tuple[Scalar, Scalar]) -> PerTopTube:
    return light_map.collection(*point)

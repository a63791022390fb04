"""The fitted light map and distortion, as the tables that a detector holds."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxtpc.calibration.field import IS_STRETCH, Field
from jaxtpc.calibration.light.model import LightMap
from jaxtpc.calibration.positions import s2_radii
from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.grid import Grid
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.detector.physics.strays import with_pattern
from jaxtpc.parallel.events import Chunk, map_events

NODES_PER_TUBE, FEWEST_NODES = 14, 128  # along a diameter of the light map
RADII, DEPTHS, ANGLES = 129, 33, 96
INVERSION_STEPS = 30


class Stretch:
    """How far beyond an S2 the fit of the light puts it, as a function of the S2's own radius and angle."""

    def __init__(self, start: Detector, field: Field, depth: float) -> None:
        """`depth` (cm) is that of the shallowest events, which reach furthest."""
        self.radius = float(start.radius)
        self.rim = s2_radii(start, self.radius, _angles(), depth).mean()
        rho = np.linspace(0, 1, RADII)[:, None]
        self.table = self.radius * field.shift(rho, np.append(_angles(), 2 * np.pi)[None], np.zeros((1, 1)))

    def __call__(self, r: np.ndarray, angle: np.ndarray) -> np.ndarray:
        from scipy.ndimage import map_coordinates

        index = np.broadcast_arrays(r / self.rim * (RADII - 1), angle % (2 * np.pi) / (2 * np.pi) * ANGLES)
        return map_coordinates(self.table, index, order=1, mode="nearest")

    def undone(self, fitted: np.ndarray, angle: np.ndarray) -> np.ndarray:
        """The S2's radius for a `fitted` one."""
        r = fitted
        for _ in range(INVERSION_STEPS):
            r = (r + fitted - self(r, angle)) / 2
        return r


def with_table(light_map: LightMap, stretch: Stretch | None = None) -> Detector:
    """Its detector, with the map as a table, on the nodes of the one that it corrects if those are finer."""
    detector = light_map.detector
    start, radius = detector.pattern, float(detector.radius)
    count = max(round(NODES_PER_TUBE * detector.tubes.n_top**0.5), FEWEST_NODES)
    low, high, shape = np.full(2, -radius), np.full(2, radius), (count, count)
    if isinstance(start, Grid) and min(start.values.shape[:2]) >= FEWEST_NODES:
        low, high, shape = np.asarray(start.low), np.asarray(start.high), start.values.shape[:2]  # type: ignore[assignment]
    x, y = np.meshgrid(*map(np.linspace, low, high, shape), indexing="ij")
    r, angle = np.hypot(x, y).ravel(), np.arctan2(y, x).ravel()
    r = np.minimum(r, 1.1 * radius)  # the series means nothing far beyond the wall
    r = r if stretch is None else r + stretch(r, angle)
    points = np.float32(r * np.cos(angle)), np.float32(r * np.sin(angle))
    values = map_events(_collection, (jax.device_put(light_map),), points, np.arange(len(r)), Chunk(32, 64))
    return with_pattern(detector, _grid(values.reshape(*shape, -1), low, high))


def with_distortion(detector: Detector, field: Field, stretch: Stretch) -> Detector:
    """With the fitted distortion, unless the events are content with its own, and with the uncertainty of both."""
    radius, length = float(detector.radius), float(detector.drift_length)
    rho, depth = np.linspace(0, 1, RADII)[:, None, None], np.linspace(1, 0, DEPTHS)[None, :, None]
    terms = field.terms(rho[::4], _angles()[None, None, ::5], depth[:, ::4])
    variance = np.sum(terms @ field.covariance * terms, axis=-1).mean(axis=-1)
    variance += (field.blur * np.exp((rho[::4, 0] - 1) / field.pitch)) ** 2
    error = _grid(radius * variance[..., None] ** 0.5, [0, -length], [radius, 0])
    if not field.shows_depth:
        return replace(detector, distortion_error_map=_combined(error, detector.distortion_error_map))
    detector = replace(detector, distortion_error=np.float32(0), distortion_error_map=error)  # type: ignore[arg-type]
    if not field.is_significant(~IS_STRETCH & (field.coefficients != 0)):
        return detector

    def shift(r: np.ndarray, angle: np.ndarray, depth: np.ndarray) -> np.ndarray:
        fitted = s2_radii(detector, r, angle, length * depth) + radius * field.shift(r / radius, angle, depth)
        return stretch.undone(fitted, angle) - r

    if not field.harmonics and not (isinstance(detector.distortion, Grid) and len(detector.distortion.low) == 3):
        values = shift(radius * rho, _angles()[None, None, ::4], depth).mean(axis=-1, keepdims=True)
        return replace(detector, distortion=_grid(values, [0, -length], [radius, 0]))
    x, y = np.meshgrid(*[np.linspace(-radius, radius, RADII)] * 2, indexing="ij")
    r, angle = np.minimum(np.hypot(x, y), radius * (1 + 2 / RADII))[..., None], np.arctan2(y, x)[..., None]
    values = shift(r, angle, depth[:, ::2, 0][None])[..., None]
    return replace(detector, distortion=_grid(values, [-radius, -radius, -length], [radius, radius, 0]))


def _combined(error: Grid, old: Grid | None) -> Grid:
    """With an earlier calibration's error, which events at one depth do not replace."""
    if old is None or old.values.shape != error.values.shape:
        return error
    return error._replace(values=np.maximum(error.values, old.values))  # type: ignore[arg-type]


def _angles() -> np.ndarray:
    return 2 * np.pi * np.arange(ANGLES) / ANGLES


def _grid(*fields: Any) -> Grid:
    return Grid._make(np.asarray(field, np.float32) for field in fields)


def _collection(light_map: LightMap, point: tuple[Scalar, Scalar]) -> PerTopTube:
    return light_map.collection(*point)

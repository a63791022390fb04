"""The fitted field, parted into a stretch of the light map and the tables of distortion that a detector holds."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import map_coordinates

from jaxtpc.calibration.field import IS_STRETCH, Field
from jaxtpc.calibration.positions import s2_radii
from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.grid import Grid

RADII, DEPTHS, ANGLES = 129, 33, 96
INVERSION_STEPS = 30
UNSEEN_STRETCH = 0.2  # the share of it that its few terms may miss, except at the wall, which the events pin down


class Stretch:
    """How far beyond an S2 the fit of the light puts it, as a function of the S2's own radius and angle."""

    def __init__(self, start: Detector, field: Field, depth: float) -> None:
        """`depth` (cm) is that of the shallowest events, which reach furthest."""
        radius = float(start.radius)
        self.rim = s2_radii(start, radius, _angles(), depth).mean()
        rho = np.linspace(0, 1, RADII)[:, None]
        self.table = radius * field.shift(rho, np.append(_angles(), 2 * np.pi)[None], np.zeros((1, 1)))

    def __call__(self, r: np.ndarray, angle: np.ndarray) -> np.ndarray:
        index = np.broadcast_arrays(r / self.rim * (RADII - 1), angle % (2 * np.pi) / (2 * np.pi) * ANGLES)
        return map_coordinates(self.table, index, order=1, mode="nearest")

    def undone(self, fitted: np.ndarray, angle: np.ndarray) -> np.ndarray:
        """The S2's radius for a `fitted` one."""
        r = fitted
        for _ in range(INVERSION_STEPS):
            r = (r + fitted - self(r, angle)) / 2
        return r


def with_distortion(detector: Detector, field: Field, stretch: Stretch) -> Detector:
    """With the fitted distortion, unless the events are content with its own, and with the uncertainty of both."""
    radius, length = float(detector.radius), float(detector.drift_length)
    rho, depth = np.linspace(0, 1, RADII)[:, None, None], np.linspace(1, 0, DEPTHS)[None, :, None]
    terms = field.terms(rho[::4], _angles()[None, None, ::5], depth[:, ::4])
    variance = np.sum(terms @ field.covariance * terms, axis=-1).mean(axis=-1)
    variance += (field.blur * np.exp((rho[::4, 0] - 1) / field.pitch)) ** 2
    variance += (
        UNSEEN_STRETCH * (1 - rho[::4, 0] ** 16) * stretch.table[::4].mean(axis=1, keepdims=True) / radius
    ) ** 2
    variance += (3 * field.doubtful_shortfall * rho[::4, 0]) ** 2
    error = Grid.of(radius * variance[..., None] ** 0.5, [0, -length], [radius, 0])
    if not field.shows_depth:
        return replace(detector, distortion_error_map=_combined(error, detector.distortion_error_map))
    old, detector = detector.distortion_error_map, replace(detector, distortion_error=0 * detector.distortion_error)
    if not field.is_significant(~IS_STRETCH & (field.coefficients != 0)):
        return replace(detector, distortion_error_map=_combined(error, old))
    detector = replace(detector, distortion_error_map=error)

    def shift(r: np.ndarray, angle: np.ndarray, depth: np.ndarray) -> np.ndarray:
        fitted = s2_radii(detector, r, angle, length * depth) + radius * field.shift(r / radius, angle, depth)
        return stretch.undone(fitted, angle) - r

    if not field.harmonics and not (isinstance(detector.distortion, Grid) and len(detector.distortion.low) == 3):
        values = shift(radius * rho, _angles()[None, None, ::4], depth).mean(axis=-1, keepdims=True)
        return replace(detector, distortion=Grid.of(values, [0, -length], [radius, 0]))
    x, y = np.meshgrid(*[np.linspace(-radius, radius, RADII)] * 2, indexing="ij")
    r, angle = np.minimum(np.hypot(x, y), radius * (1 + 2 / RADII))[..., None], np.arctan2(y, x)[..., None]
    values = shift(r, angle, depth[:, ::2, 0][None])[..., None]
    return replace(detector, distortion=Grid.of(values, [-radius, -radius, -length], [radius, radius, 0]))


def _combined(error: Grid, old: Grid | None) -> Grid:
    """With an earlier calibration's error, which stays as long as its distortion does."""
    if old is None or old.values.shape != error.values.shape:
        return error
    return replace(error, values=np.maximum(error.values, old.values))  # type: ignore[arg-type]


def _angles() -> np.ndarray:
    return 2 * np.pi * np.arange(ANGLES) / ANGLES

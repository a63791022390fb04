"""The forward model at many points, for fits on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.parallel.events import Chunk, map_events


def s2_radii(detector: Detector, r: Any, angle: Any, depth: Any) -> np.ndarray:
    """How far from the axis (cm) the S2s of these interactions are. The arguments broadcast."""
    return _at_points(_s2_radius, detector, r * np.cos(angle), r * np.sin(angle), depth)


def light_yield_at(detector: Detector, x: Any, y: Any) -> np.ndarray:
    """Photons detected per extracted electron, from interactions at the surface."""
    return _at_points(_light_yield, detector, x, y)


def s1_collection_at(detector: Detector, x: Any, y: Any, depth: Any) -> np.ndarray:
    """The S1's relative light collection."""
    return _at_points(_relative_s1, detector, x, y, depth)


def _at_points(function: Callable[..., Any], detector: Detector, *coordinates: Any) -> np.ndarray:
    arrays = np.broadcast_arrays(*coordinates)
    flat = tuple(each.astype("f").ravel() for each in arrays)
    found = map_events(function, (detector,), flat, np.arange(arrays[0].size), Chunk(1024, 32))
    return found.astype(float).reshape(arrays[0].shape)


def _s2_radius(detector: Detector, point: tuple[Scalar, Scalar, Scalar]) -> Array:
    return radius_of(*detector.to_s2(*point))


def _relative_s1(detector: Detector, point: tuple[Scalar, Scalar, Scalar]) -> Scalar:
    return detector.relative_s1(*point)


def _light_yield(detector: Detector, point: tuple[Scalar, Scalar]) -> Scalar:
    return detector.photons(*point)

"""A detector's grids from the map files of pax and straxen, checked against its geometry."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxtpc.detector.physics.grid import Grid, fill_gaps, regular
from jaxtpc.detector.physics.model import ForwardModel
from jaxtpc.detector.physics.strays import with_pattern
from jaxtpc.errors import InputError, concerning
from jaxtpc.io.maps import PointMap, point_map, read_map

TOLERANCE = 1e-4  # cm, of an inverted distortion
DARKEST = 1e-7  # of the brightest tube: an optical Monte Carlo's empty cell must not rule a position out
PROFILE_NODES = 257  # a side, of the grid for a map over one coordinate


def with_maps[Model: ForwardModel](detector: Model, **sources: Any) -> Model:
    """With its `pattern`, `light_yield`, `distortion` or `s1_collection` from a file's path or from a loaded map."""
    makers = {
        "pattern": _pattern_grid,
        "light_yield": _yield_grid,
        "distortion": _distortion_grid,
        "s1_collection": _s1_grid,
    }
    for name, source in sources.items():
        if source is not None:
            is_file = isinstance(source, str | Path)
            content = read_map(Path(source)) if is_file else source
            with concerning(source if is_file else name):
                try:
                    grid: Any = makers[name](detector, content)
                except MemoryError as error:
                    raise InputError("does not fit in this machine's memory; give it fewer points") from error
            detector = with_pattern(detector, grid) if name == "pattern" else replace(detector, **{name: grid})
    return detector


def _pattern_grid(detector: ForwardModel, content: Any) -> Grid:
    """Light per top tube over (x, y). A map of all tubes is cut to the top array."""
    found, n_top, n_tubes = point_map(content, ["map", "lce"]), detector.tubes.n_top, len(detector.tubes)
    if (given := found.values.shape[1]) not in (n_top, n_tubes):
        raise InputError(f"is for {given} tubes, but the detector has {n_top} on top, {n_tubes} in all")
    nodes, low, high = _positive(found._replace(values=found.values[:, :n_top]), float(detector.radius))
    _check_orientation(nodes, low, high, np.asarray(detector.tubes.position[:n_top]))
    return _grid(np.maximum(nodes * (1 / nodes.max(axis=-1).mean()), DARKEST), low, high)


def _check_orientation(nodes: np.ndarray, low: np.ndarray, high: np.ndarray, tubes: np.ndarray) -> None:
    """A square map of shape (y, x) shows itself, since each tube is brightest from below it."""
    brightest = np.unravel_index(nodes.reshape(-1, len(tubes)).argmax(axis=0), nodes.shape[:2])
    spacing = (high - low) / (np.array(nodes.shape[:2]) - 1)
    peaks = low + spacing * np.column_stack(brightest)
    straight, swapped = (np.linalg.norm(each - tubes, axis=1).mean() for each in (peaks, peaks[:, ::-1]))
    if straight > 2 * swapped + spacing.max() / 2:
        raise InputError(
            "has x and y swapped, since each tube's light peaks at its (y, x); give it the shape (x, y, tubes)"
        )


def _yield_grid(detector: ForwardModel, content: Any) -> Grid:
    """Relative light yield over (x, y)."""
    found, radius = point_map(content, ["map"]), float(detector.radius)
    if found.values.shape[1] != 1:
        raise InputError(f"holds {found.values.shape[1]} values at each point; a light yield map holds one")
    return _grid(*_positive(_over_the_disc(found, radius) if found.points.shape[1] < 2 else found, radius))


def _over_the_disc(found: PointMap, radius: float) -> PointMap:
    """A placeholder, or a map over one coordinate, as a map over (x, y)."""
    nodes = np.linspace(-radius, radius, PROFILE_NODES if found.points.size else 2)
    points = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    if not found.points.size:
        return PointMap(found.name, points, found.values.repeat(len(points), axis=0))
    _check_extent(found.points, radius)
    [axis] = found.axes or ["x" if found.points.min() < 0 else ""]  # pax looks such a map up by x
    coordinates = {"x": points[:, 0], "y": points[:, 1], "r": np.hypot(*points.T)}
    if axis not in coordinates:
        raise InputError("has one coordinate, which must be named 'r', 'x' or 'y'; or give a map over (x, y)")
    known = np.flatnonzero(found.values > 0)
    if not known.size:
        raise InputError("holds no usable value")
    known = known[np.argsort(found.points[known, 0])]
    values = np.interp(coordinates[axis], found.points[known, 0], found.values[known, 0])
    return PointMap(found.name, points, values[:, None])


def _distortion_grid(detector: ForwardModel, content: Any) -> Grid:
    """Radial shift from the interaction to the S2, over (r, z) or (x, y, z)."""
    name, points, values, _ = point_map(content, ["to_distorted_r", "to_true_r", "map"])
    length = float(detector.drift_length)
    if not points.size and not values.any():  # a placeholder for no distortion
        return _grid(np.zeros((2, 2, 1)), np.array([0, -length]), np.array([detector.radius, 0]))
    nodes, low, high = _over_the_volume(detector, points, values, "radial shift")
    if (typical := np.median(abs(nodes))) > float(detector.radius):
        raise InputError(f"shifts by {typical:g}, which is more than the detector's radius; check that it is in cm")
    return _grid(nodes if name == "to_distorted_r" else _inverted(nodes, low, high), low, high)


def _s1_grid(detector: ForwardModel, content: Any) -> Grid:
    """The S1's relative light collection, over (r, z) or (x, y, z). Points with no light count as unknown."""
    _, points, values, _ = point_map(content, ["map"])
    nodes, low, high = _over_the_volume(detector, points, np.where(values > 0, values, np.nan), "light collection")
    if not 0.5 < (typical := np.median(nodes)) < 2:
        raise InputError(f"is typically {typical:.3g}; divide it by its mean, and give the absolute scale as 'g1'")
    return _grid(nodes, low, high)


def _over_the_volume(
    detector: ForwardModel, points: np.ndarray, values: np.ndarray, quantity: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    length = float(detector.drift_length)
    if points.shape[1] not in (2, 3) or values.shape[1] != 1:
        raise InputError(f"must hold one {quantity} at each (r, z) or (x, y, z)")
    _check_extent(points[:, :-1], float(detector.radius))
    if points[:, -1].max() > 100 * length:  # straxen's later maps run over drift time in ns
        points = np.column_stack([points[:, :-1], -float(detector.drift_velocity) * points[:, -1]])
    if not 0.5 <= -points[:, -1].min() / length < 5:
        raise InputError(f"its z must run from about {-length:g} to 0 cm; check its units and sign")
    nodes, low, high = _regular(points, values)
    return fill_gaps(nodes), low, high


def _inverted(to_true: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Shifts from true to observed, on the nodes of those from observed to true."""
    from scipy.interpolate import RegularGridInterpolator
    from scipy.optimize.elementwise import find_root

    axes = list(map(np.linspace, low, high, to_true.shape))
    shift = RegularGridInterpolator(axes, to_true[..., 0])
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    r = np.linalg.norm(nodes[..., :-1], axis=-1, keepdims=True)
    outward = np.concatenate([nodes[..., :-1] / np.maximum(r, 1e-9), np.zeros_like(r)], axis=-1)

    def excess(back: np.ndarray, node: np.ndarray) -> np.ndarray:
        moved = nodes.reshape(-1, len(low))[node] + back[..., None] * outward.reshape(-1, len(low))[node]
        return back + shift(np.clip(moved, low, high))

    max_shift = float(abs(to_true).max()) + TOLERANCE
    found = find_root(excess, (-max_shift, max_shift), args=(np.arange(r.size),), tolerances={"xatol": TOLERANCE})
    return found.x.reshape(r.shape)


def _positive(found: PointMap, radius: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A grid over (x, y) in which nodes with no light count as unknown."""
    _, points, values, axes = found
    if points.shape[1] != 2:
        raise InputError(f"has {points.shape[1]} coordinates; it must run over (x, y)")
    if {"r", "z", "phi", "theta"} & set(axes):
        raise InputError(f"runs over ({', '.join(axes)}); it must run over (x, y)")
    _check_extent(points, radius)
    nodes, low, high = _regular(points, values)
    nodes[~(nodes > 0).any(axis=-1)] = np.nan
    return fill_gaps(nodes), low, high


def _regular(points: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    try:
        return regular(points, values)
    except RuntimeError as error:  # Qhull's
        raise InputError("its points lie on a line or in a plane; they must spread over every coordinate") from error


def _check_extent(points: np.ndarray, radius: float) -> None:
    """A coarse map may give the centres of its cells, and so stop half a cell short of the wall."""
    extent, side = abs(points).max(), max(len(np.unique(points[:, 0])), 2)
    if not 0.8 * (1 - 1 / side) < extent / radius < 5:
        raise InputError(f"reaches {extent:g}, but the detector's radius is {radius:g} cm; check that it is in cm")


def _grid(*fields: np.ndarray) -> Grid:
    return jax.device_put(Grid.of(*fields))

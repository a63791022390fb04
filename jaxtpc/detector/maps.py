"""A detector's grids from the map files of pax and straxen, checked against its geometry."""

from pathlib import Path

import numpy as np

from jaxtpc.detector.grid import Grid, fill_gaps, regular
from jaxtpc.errors import InputError, concerning
from jaxtpc.io.maps import read_map

DARKEST = 1e-7  # of the brightest tube: an optical Monte Carlo's empty cell must not rule a position out


def pattern_grid(path: Path, radius: float, n_top: int, n_tubes: int) -> Grid:
    """Light per top tube over (x, y). A map of all tubes is cut to the top array."""
    _, points, values = read_map(path, ["map", "lce"])
    with concerning(path):
        if values.shape[1] not in (n_top, n_tubes):
            raise InputError(f"is for {values.shape[1]} tubes, but the detector has {n_top} on top, {n_tubes} in all")
        nodes, low, high = _positive(points, values[:, :n_top], radius)
    return _grid(np.maximum(nodes / nodes.max(axis=-1, keepdims=True).mean(), DARKEST), low, high)


def yield_grid(path: Path, radius: float) -> Grid:
    """Relative light yield over (x, y)."""
    _, points, values = read_map(path, ["map"])
    with concerning(path):
        if values.shape[1] != 1:
            raise InputError(f"holds {values.shape[1]} values at each point; a light yield map holds one")
        return _grid(*_positive(points, values, radius))


def distortion_grid(path: Path, radius: float, drift_length: float, drift_velocity: float) -> Grid:
    """Radial shift from the interaction to the S2, over (r, z) or (x, y, z)."""
    name, points, values = read_map(path, ["to_distorted_r", "to_true_r", "map"])
    with concerning(path):
        if points.shape[1] not in (2, 3) or values.shape[1] != 1:
            raise InputError("must hold one radial shift at each (r, z) or (x, y, z)")
        _check_extent(points[:, :-1], radius)
        if points[:, -1].max() > 100 * drift_length:  # straxen's later maps run over drift time in ns
            points = np.column_stack([points[:, :-1], -drift_velocity * points[:, -1]])
        if not 0.5 < -points[:, -1].min() / drift_length < 2:
            raise InputError(f"its z must run from about {-drift_length:g} to 0 cm; check its units and sign")
        nodes, low, high = regular(points, values)
        nodes = fill_gaps(nodes)
    return _grid(nodes if name == "to_distorted_r" else _inverted(nodes, low, high), low, high)


def _inverted(to_true: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Shifts from true to observed, on the nodes of those from observed to true, by bisection."""
    from scipy.interpolate import RegularGridInterpolator

    axes = list(map(np.linspace, low, high, to_true.shape))
    shift = RegularGridInterpolator(axes, to_true[..., 0])
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    r = np.linalg.norm(nodes[..., :-1], axis=-1, keepdims=True)
    outward = np.concatenate([nodes[..., :-1] / np.maximum(r, 1e-9), np.zeros_like(r)], axis=-1)
    back = np.zeros_like(r)
    for step in abs(to_true).max() * 0.5 ** np.arange(1, 17):
        back -= step * np.sign(back + shift(np.clip(nodes + back * outward, low, high))[..., None])
    return back


def _positive(points: np.ndarray, values: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A grid over (x, y) in which nodes with no light count as unknown."""
    if points.shape[1] != 2:
        raise InputError(f"has {points.shape[1]} coordinates; it must run over (x, y)")
    _check_extent(points, radius)
    nodes, low, high = regular(points, values)
    nodes[~(nodes > 0).any(axis=-1)] = np.nan
    return fill_gaps(nodes), low, high


def _check_extent(points: np.ndarray, radius: float) -> None:
    if not 0.8 < (extent := abs(points).max()) / radius < 2:
        raise InputError(f"reaches {extent:g}, but the detector's radius is {radius:g} cm; check that it is in cm")


def _grid(*fields: np.ndarray) -> Grid:
    return Grid._make(np.asarray(field, np.float32) for field in fields)

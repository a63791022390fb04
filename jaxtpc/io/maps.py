"""Maps in the JSON layout of pax and straxen, or in `.npz`, as values at points."""

import gzip
import json
import re
from collections.abc import Mapping, Sequence
from itertools import permutations
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jaxtpc.errors import InputError
from jaxtpc.io.arrays import read_archive
from jaxtpc.io.columns import canonical
from jaxtpc.io.files import format_of, open_bytes, read_text, reading
from jaxtpc.io.limits import LIMITS, check_limit

TEXT, VALUES = "bytes of a map's text", "values in a map"
AXES = "rxyz"  # in the order of a point's coordinates
WIRE_ANGLE = np.radians(30)  # straxen turns a position by this before it looks it up in a 'rotated' map


class PointMap(NamedTuple):
    """The map called `name`: `values` (points, ...) at `points` (points, dimensions), whose `axes` may have names.
    A placeholder has one point of no dimensions."""

    name: str
    points: np.ndarray
    values: np.ndarray
    axes: tuple[str, ...] = ()


def read_map(path: Path) -> dict[str, Any]:
    """The keys of a map file."""
    with reading(path):
        if path.suffix.lower() == ".npz":
            return read_archive(path, VALUES)[0]
        if format_of(path) != ".json":
            raise InputError("a map must be .json, .json.gz or .npz; a pickle is never loaded, so export it")
        check_limit(TEXT, path.stat().st_size)
        with open_bytes(path) as file:
            if path.suffix.lower() != ".json":
                check_limit(TEXT, file.seek(LIMITS[TEXT] + 1))  # unzips it without keeping any
        content = json.loads(read_text(path))
        if not isinstance(content, dict):
            raise InputError("must hold one JSON object, with 'coordinate_system' and a map")
        return content


def point_map(source: Any, names: Sequence[str]) -> PointMap:
    """The first of `names` in the keys of a map file, in one of straxen's `InterpolatingMap`s, or in the zipped JSON
    that such a map is made from."""
    try:
        if hasattr(source, "interpolators"):
            source = source.data | {"coordinate_system": source.coordinate_system}
        source = json.loads(gzip.decompress(source)) if isinstance(source, bytes) else source
        if not isinstance(source, Mapping):
            raise InputError(
                f"is a {type(source).__name__}; give an InterpolatingMap, or the dictionary that it is made from"
            )
        if (name := next((name for name in names if name in source), None)) is None:
            raise InputError(f"holds no map called {' or '.join(map(repr, names))}; it has {', '.join(source)}")
        return _point_map(source, name)
    except InputError:
        raise
    except (TypeError, LookupError, AttributeError, ValueError, OverflowError, OSError, EOFError) as error:
        raise InputError(f"its coordinates or values are not arrays of numbers ({error})") from error


@np.errstate(over="ignore", invalid="ignore")
def _point_map(source: Mapping[str, Any], name: str) -> PointMap:
    values = _decompressed(source) if name == "map" and "compressed" in source else source[name]
    check_limit(VALUES, getattr(values, "size", 0))
    values = np.asarray(values, np.float32) * np.float32(source.get("quantized", 1) if name == "map" else 1)
    check_limit(VALUES, values.size)
    axes, shape, points = _coordinates(source, values.size)
    if len(shape) == 1 and values.ndim > 1 and len(values) != len(points):
        shape = _grid_shape(points, values.shape)
    values = _in_order(name, values, shape).reshape(len(points), -1)
    if not np.isfinite(points).all():
        raise InputError("its coordinates must be finite")
    if set(axes) <= set(AXES) and len(set(axes)) == len(axes) > 1:  # as in pax, an axis is what its name says
        order = np.argsort(list(map(AXES.index, axes)))
        points, axes = points[:, order], tuple(axes[i] for i in order)
    return PointMap(name, _unrotated(points, source["rotated"]) if "rotated" in source else points, values, axes)


def _decompressed(source: Mapping[str, Any]) -> np.ndarray:
    compressor, dtype, shape = source["compressed"]
    if compressor not in ("bz2", "lz4", "zstd") or not isinstance(source["map"], bytes):
        raise InputError("is still compressed; give straxen.InterpolatingMap(data), or export that")
    check_limit(VALUES, prod(shape))
    stream = pa.CompressedInputStream(pa.BufferReader(source["map"]), compressor)
    return np.frombuffer(stream.read(prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)


def _coordinates(content: Mapping[str, Any], most: int) -> tuple[tuple[str, ...], tuple[int, ...], np.ndarray]:
    """The axes' names, the shape in which the points were given, and the points: no more than `most`."""
    system = content.get("coordinate_system", content.get("points", ()))
    if len(system) and not (hasattr(system[0], "__len__") and isinstance(system[0][0], str)):
        points = np.asarray(system, float)
        points = points[:, None] if points.ndim == 1 else points
        return (), points.shape[:-1], points.reshape(-1, points.shape[-1])
    given = {axis: np.asarray(content[axis], float) for axis in AXES if axis in content and not len(system)}
    if not (given or len(system) or content.keys() & {"coordinate_system", "points"}):
        raise InputError("has no coordinates; give 'coordinate_system', or the axes 'x' and 'y'")
    shapes = {values.shape for values in given.values()}
    if len(shapes) == 1 and len(shape := shapes.pop()) > 1:  # as `np.meshgrid` gives them
        return tuple(given), shape, np.column_stack([values.ravel() for values in given.values()])
    shape = tuple(len(axis) for axis in given.values()) or tuple(_count(nodes) for _, nodes in system)
    check_limit(VALUES, prod(shape))
    if prod(shape) > most:
        raise InputError(f"has {most:,} values, which does not fit its {prod(shape):,} points")
    axes = list(given.values()) or [
        np.linspace(nodes[0], nodes[1], count) if len(nodes) == 3 else np.asarray(nodes, float)
        for (_, nodes), count in zip(system, shape, strict=True)
    ]
    points = np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1) if axes else np.zeros((1, 0))
    names = tuple(given) or tuple(
        re.split(r"[\W_]+[cm]?m\b", canonical(name))[0] for name, _ in system
    )  # less any unit
    return names, shape, points.reshape(prod(shape), len(axes))


def _count(nodes: Any) -> int:
    """An axis is its two ends and its number of nodes, or else a list of the nodes."""
    if len(nodes) == 3 and (nodes[2] % 1 or nodes[2] < 1):
        raise InputError(f"has an axis {list(nodes)}; give its two ends and its whole number of points")
    return int(nodes[2]) if len(nodes) == 3 else len(nodes)


def _grid_shape(points: np.ndarray, otherwise: tuple[int, ...]) -> tuple[int, ...]:
    """That of a list of points which runs through a grid. For any other list, the values' own."""
    changes = [1 + np.count_nonzero(np.diff(axis)) for axis in points.T]
    shape = tuple(len(np.unique(points[:, axis])) for axis in np.argsort(changes))
    fitting = [otherwise[:end] for end in range(len(otherwise) + 1) if prod(otherwise[:end]) == len(points)]
    return shape if prod(shape) == len(points) or not fitting else fitting[0]


def _in_order(name: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The values with their axes in the points' order. Lengths that fit in only one way show the order that they
    came in, such as the (y, x) of `np.meshgrid`."""
    is_flat = values.shape[:1] == (prod(shape),) and values.ndim <= 2
    if is_flat or (values.shape[: len(shape)] == shape and values.ndim <= len(shape) + 1):
        return values
    orders = permutations(range(values.ndim)) if values.ndim - len(shape) in (0, 1) and values.ndim < 5 else ()
    fitting = [order for order in orders if tuple(values.shape[i] for i in order[: len(shape)]) == shape]
    if len(fitting) != 1:
        raise InputError(f"{name!r} has shape {values.shape}, which does not fit its points, of shape {shape}")
    return values.transpose(fitting[0])


def _unrotated(points: np.ndarray, rotated: Any) -> np.ndarray:
    if not np.all(rotated):
        raise InputError(
            "has 'rotated' set to false, which straxen would rotate all the same; remove it, or make it true"
        )
    if points.shape[1] != 2:
        raise InputError("is 'rotated', which only a map over (x, y) can be")
    turned = points @ [1, 1j] * np.exp(-1j * WIRE_ANGLE)
    return np.column_stack([turned.real, turned.imag])

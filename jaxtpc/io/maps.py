"""Maps in the JSON layout of pax and straxen, or in `.npz`, as values at points."""

import gzip
import json
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtpc.errors import InputError
from jaxtpc.io.arrays import read_archive
from jaxtpc.io.files import read_text, reading
from jaxtpc.io.limits import check_limit

TEXT = "bytes of a map's text"
WIRE_ANGLE = np.radians(30)  # straxen turns a position by this before it looks it up in a 'rotated' map


class PointMap(NamedTuple):
    """The map called `name`: `values` (points, ...) at `points` (points, dimensions)."""

    name: str
    points: np.ndarray
    values: np.ndarray


def read_map(path: Path) -> dict[str, Any]:
    """The keys of a map file."""
    name = path.name.lower()
    with reading(path):
        if name.endswith(".npz"):
            return read_archive(path)[0]
        if not name.endswith((".json", ".json.gz")):
            raise InputError("a map must be .json, .json.gz or .npz; a pickle is never loaded, so export it")
        check_limit(TEXT, path.stat().st_size)
        content = json.loads(_unzipped(path) if name.endswith(".gz") else read_text(path))
        if not isinstance(content, dict):
            raise InputError("must hold one JSON object, with 'coordinate_system' and a map")
        return content


def point_map(source: Any, names: Sequence[str]) -> PointMap:
    """The first of `names` in the keys of a map file, or in one of straxen's `InterpolatingMap`s."""
    if hasattr(source, "interpolators"):
        source = source.data | {"coordinate_system": source.coordinate_system}
    if not isinstance(source, Mapping):
        raise InputError(
            f"is a {type(source).__name__}; give an InterpolatingMap, or the dictionary that it is made from"
        )
    if "compressed" in source:
        raise InputError("is still compressed; give straxen.InterpolatingMap(data), or export that")
    name = next((name for name in names if name in source), None)
    if name is None:
        raise InputError(f"holds no map called {' or '.join(map(repr, names))}; it has {', '.join(source)}")
    try:
        points, values = _points(source), np.asarray(source[name], np.float32)
    except InputError:
        raise
    except (TypeError, IndexError, ValueError) as error:
        raise InputError(f"its coordinates or values are not arrays of numbers ({error})") from error
    check_limit("values in a map", values.size)
    if len(points) not in (values.size, np.prod(values.shape[:-1])):
        raise InputError(f"{name!r} has shape {values.shape}, which does not fit its {len(points)} points")
    values = values.reshape(len(points), -1) * np.float32(source.get("quantized", 1) if name == "map" else 1)
    return PointMap(name, _unrotated(points, source["rotated"]) if "rotated" in source else points, values)


def _unzipped(path: Path) -> bytes:
    text = bytearray()
    with gzip.open(path) as file:
        while block := file.read(2**24):
            text += block
            check_limit(TEXT, len(text))
    return bytes(text)


def _unrotated(points: np.ndarray, rotated: Any) -> np.ndarray:
    if not np.all(rotated):
        raise InputError(
            "has 'rotated' set to false, which straxen would rotate all the same; remove it, or make it true"
        )
    if points.shape[1] != 2:
        raise InputError("is 'rotated', which only a map over (x, y) can be")
    turned = points @ [1, 1j] * np.exp(-1j * WIRE_ANGLE)
    return np.column_stack([turned.real, turned.imag])


def _points(content: Mapping[str, Any]) -> np.ndarray:
    system = content.get("coordinate_system", ())
    if len(system) and not isinstance(system[0][0], str):
        points = np.asarray(system, float)
        return points.reshape(-1, points.shape[-1])
    check_limit("values in a map", prod(count for _, (*_, count) in system))
    axes = [np.linspace(low, high, int(count)) for _, (low, high, count) in system]
    axes = axes or [np.asarray(content[axis], float) for axis in "rxyz" if axis in content]
    if not axes:
        raise InputError("has no coordinates; give 'coordinate_system', or the axes 'x' and 'y'")
    check_limit("values in a map", prod(map(len, axes)))
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))

"""Maps in the JSON layout of pax and straxen, or in `.npz`, as values at points."""

import gzip
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtpc.errors import InputError
from jaxtpc.io.files import read_text, reading
from jaxtpc.io.tables import read_archive


class PointMap(NamedTuple):
    """The map called `name`: `values` (points, ...) at `points` (points, dimensions)."""

    name: str
    points: np.ndarray
    values: np.ndarray


def read_map(path: Path, names: Sequence[str]) -> PointMap:
    """The first of `names` that the file holds."""
    with reading(path):
        content = _content(path)
        name = next((name for name in names if name in content), None)
        if name is None:
            raise InputError(f"holds no map called {' or '.join(map(repr, names))}; it has {', '.join(content)}")
        try:
            points, values = _points(content), np.asarray(content[name], np.float32)
        except (TypeError, IndexError) as error:
            raise InputError(f"its coordinates or values are not arrays of numbers ({error})") from error
        if len(points) not in (values.size, np.prod(values.shape[:-1])):
            raise InputError(f"{name!r} has shape {values.shape}, which does not fit its {len(points)} points")
        values = values.reshape(len(points), -1) * np.float32(content.get("quantized", 1))
        return PointMap(name, points, values)


def _content(path: Path) -> dict[str, Any]:
    name = path.name.lower()
    if name.endswith(".npz"):
        return read_archive(path)[0]
    if not name.endswith((".json", ".json.gz")):
        raise InputError("a map must be .json, .json.gz or .npz; a pickle is never loaded, so export it")
    content = json.loads(gzip.decompress(path.read_bytes()) if name.endswith(".gz") else read_text(path))
    if not isinstance(content, dict):
        raise InputError("must hold one JSON object, with 'coordinate_system' and a map")
    if content.get("rotated"):
        raise InputError("'rotated' maps are not supported; rotate its coordinates to those of the tubes")
    return content


def _points(content: dict[str, Any]) -> np.ndarray:
    system = content.get("coordinate_system", ())
    if len(system) and not isinstance(system[0][0], str):
        points = np.asarray(system, float)
        return points.reshape(-1, points.shape[-1])
    axes = [np.linspace(low, high, int(count)) for _, (low, high, count) in system]
    axes = axes or [np.asarray(content[axis], float) for axis in "rxyz" if axis in content]
    if not axes:
        raise InputError("has no coordinates; give 'coordinate_system', or the axes 'x' and 'y'")
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))

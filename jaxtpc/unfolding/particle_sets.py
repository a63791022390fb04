"""Named collections of particles, such as jets, leptons and tracks, from what users hold."""

from collections.abc import Mapping
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError
from jaxtpc.io.arrow import from_awkward
from jaxtpc.io.columns import canonical, is_awkward, natural_order, numbers
from jaxtpc.jets import Particles

LABEL_CODES = 2**24  # whole numbers that float32 holds exactly


def row_dimensions(given: Any) -> int:
    """Of one event's entry in a column: 0 for a number, 1 for a list of numbers, 2 for a table of particles."""
    if _is_plain(given):
        return given.ndim - 1
    if not isinstance(given, list | np.ndarray | pd.Series) or (isinstance(given, np.ndarray) and not given.ndim):
        return 0
    first = _first_filled(given)
    is_list = isinstance(first, list | tuple) or (hasattr(first, "ndim") and first.ndim > 0)
    return 1 + row_dimensions(list(first) if isinstance(first, tuple) else first) if is_list else 0


def is_collection(column: Any) -> bool:
    """Whether a table's column holds any number of objects for each event."""
    if is_awkward(column):
        return column.ndim > 1
    if isinstance(column, Particles | Mapping) or (dimensions := row_dimensions(column)) == 2:
        return True
    return (
        dimensions == 1 and not _is_plain(column) and len({len(row) for row in column if hasattr(row, "__len__")}) > 1
    )


def collection_of(given: Any, counts: Any = None) -> Particles:
    """From `Particles`, a zero-padded array, a list of one array an event, or members: `pt`, then the rest by name.

    >>> collection_of({"eta": [[0.5], [], [1.0, 2.0]], "pt": [[30.0], [], [20.0, 10.0]]}).values[0].tolist()
    [30.0, 0.5]
    """
    if isinstance(given, Particles):
        return given
    if _is_plain(given) and (given.ndim == 3 or counts is not None):
        return Particles.of({"particles": np.asarray(given)} | ({} if counts is None else {"counts": counts}))
    if is_awkward(given):
        given = from_awkward({name: given[name] for name in given.fields} or {"pt": given})
    elif (
        not isinstance(given, Mapping)
        and row_dimensions(given) == 1
        and isinstance(record := _first_filled(given)[0], Mapping)
    ):
        given = {name: [None if row is None else [each[name] for each in row] for row in given] for name in record}
    members = given if isinstance(given, Mapping) else {"particles": given}
    order = sorted(members, key=lambda name: (canonical(name) != "pt", natural_order(name)))
    columns, lengths = zip(*(_packed(str(name), members[name]) for name in order), strict=True)
    for name, own in zip(order, lengths, strict=True):
        if not np.array_equal(own, lengths[0]):
            raise InputError(f"{name!r} and {order[0]!r} differ in their numbers of particles")
    packed = Particles(np.column_stack(columns), lengths[0])
    used = packed.values.any(axis=1)  # all zeros is padding
    return Particles(packed.values[used], packed.total(used))


def _is_plain(given: Any) -> bool:
    """Whether it is an array of one type, from NumPy, JAX or pandas."""
    return hasattr(given, "ndim") and getattr(given, "dtype", np.dtype(object)) != np.dtype(object)


def _first_filled(rows: Any) -> Any:
    return next((row for row in rows if row is not None and not (hasattr(row, "__len__") and len(row) == 0)), 0)


def _packed(name: str, rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """A label becomes a number that depends only on its text, so that every sample gives it the same one."""
    try:
        lengths = np.array([0 if row is None else len(row) for row in rows], int)
        filled = [list(row) if np.ndim(row[0]) else row for row in rows if row is not None and len(row)]
        values = np.concatenate(filled) if filled else np.zeros((0, *np.shape(next(iter(rows), ()))[1:]))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name!r} must hold a list for each event, with the same columns for each particle"
        ) from error
    if values.ndim == 1 and pd.api.types.infer_dtype(values) == "string":
        codes, labels = pd.factorize(values)
        values = np.array([1 + crc32(label.encode()) % LABEL_CODES for label in labels])[codes]
    return numbers(name, values), lengths

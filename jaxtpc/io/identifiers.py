"""The fields that pass from an input to its result unchanged."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError, unknown
from jaxtpc.io.columns import IDENTIFIERS, canonical, is_identifier, squeezed


def copied_fields(events: Any, fields: Mapping[str, Any], keep: Iterable[str], count: int) -> dict[str, Any]:
    """The identifiers and the fields in `keep`, with their exact types."""
    columns = {canonical(name): column for name, column in events.items()} if isinstance(events, pd.DataFrame) else {}
    in_index = set(map(canonical, events.index.names)) - set(columns) if columns else set()
    copies = {}
    own = [name for name in fields if is_identifier(name) and name not in in_index]
    own.sort(key=lambda name: (list(map(squeezed, IDENTIFIERS)).index(squeezed(name)), name))
    for name in [*own, *map(canonical, keep)]:
        if name not in fields:
            raise unknown("field to keep", name, fields)
        values = per_event(name, np.asarray(fields[name]), count)
        copies[name] = columns[name].array if name in columns else _native(values)
    return copies


def beside(copies: Mapping[str, Any], results: dict[str, Any]) -> dict[str, Any]:
    """The copied fields, then the results. A copy whose name a result has becomes `input_NAME`."""
    return {f"input_{name}" if name in results else name: values for name, values in copies.items()} | results


def stacked(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """End to end. A column whose type differs among them takes one that loses nothing: text, if need be."""
    columns = {}
    for name in dict.fromkeys(name for table in sorted(tables, key=lambda each: -each.shape[1]) for name in table):
        parts = [table[name] if name in table else pd.Series(None, table.index, object) for table in tables]
        if len({part.dtype for part in parts}) > 1:
            whole = pd.concat([part.astype(object) for part in parts], ignore_index=True)
            kind = pd.api.types.infer_dtype(whole.dropna())
            exact = kind == "floating" or (kind == "integer" and not whole.hasnans)
            exact |= kind == "mixed-integer-float" and not is_identifier(name) and whole.dropna().abs().max() < 2**53
            parts = [pd.to_numeric(whole) if exact else whole.astype("string") if kind.startswith("mixed") else whole]
        columns[name] = pd.concat(parts, ignore_index=True)
    return pd.DataFrame(columns, range(sum(map(len, tables))), copy=False)


def per_event(name: str, values: np.ndarray, count: int) -> np.ndarray:
    """One value for each event; a single value stands for all."""
    if values.shape not in ((), (count,)):
        raise InputError(f"{name!r} has shape {values.shape}; it must hold one value for each of {count} events")
    return values if values.ndim else np.repeat(values, count)


def _native(values: np.ndarray) -> np.ndarray:
    """HDF5 and strax keep text as bytes."""
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8", "backslashreplace")
    return values.copy() if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))

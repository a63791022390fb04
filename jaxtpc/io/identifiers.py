"""The fields that pass from an input to its result unchanged."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError, unknown
from jaxtpc.io.columns import IDENTIFIERS, canonical


def copied_fields(events: Any, fields: Mapping[str, Any], keep: Iterable[str], count: int) -> dict[str, Any]:
    """The identifiers and the fields in `keep`, with their exact types."""
    columns = {canonical(name): column for name, column in events.items()} if isinstance(events, pd.DataFrame) else {}
    in_index = set(map(canonical, events.index.names)) - set(columns) if columns else set()
    copies = {}
    for name in [*(name for name in IDENTIFIERS if name in fields and name not in in_index), *map(canonical, keep)]:
        if name not in fields:
            raise unknown("field to keep", name, fields)
        values = per_event(name, np.asarray(fields[name]), count)
        copies[name] = columns[name].array if name in columns else values.astype(values.dtype.newbyteorder("="))
    return copies


def beside(copies: Mapping[str, Any], results: dict[str, Any]) -> dict[str, Any]:
    """The copied fields, then the results. A copy whose name a result has becomes `input_NAME`."""
    return {f"input_{name}" if name in results else name: values for name, values in copies.items()} | results


def per_event(name: str, values: np.ndarray, count: int) -> np.ndarray:
    """One value for each event; a single value stands for all."""
    if values.shape not in ((), (count,)):
        raise InputError(f"{name!r} has shape {values.shape}; it must hold one value for each of {count} events")
    return values if values.ndim else np.repeat(values, count)

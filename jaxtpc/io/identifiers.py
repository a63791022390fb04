"""The fields that pass from an input to its result unchanged."""

from collections.abc import Iterable, Mapping, Sequence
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
        copies[name] = columns[name].array if name in columns else _native(values)
    return copies


def beside(copies: Mapping[str, Any], results: dict[str, Any]) -> dict[str, Any]:
    """The copied fields, then the results. A copy whose name a result has becomes `input_NAME`."""
    return {f"input_{name}" if name in results else name: values for name, values in copies.items()} | results


def stacked(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """End to end. Columns that differ in type become objects or text, since floats would round large identifiers."""
    names = dict.fromkeys(name for table in tables for name in table)
    unlike = [name for name in names if len({str(table.dtypes.get(name)) for table in tables}) > 1]
    whole = pd.concat(
        [table.astype({name: object for name in unlike if name in table}) for table in tables], ignore_index=True
    )
    return whole.astype(
        {name: "string" for name in unlike if pd.api.types.infer_dtype(whole[name]).startswith("mixed")}
    )


def per_event(name: str, values: np.ndarray, count: int) -> np.ndarray:
    """One value for each event; a single value stands for all."""
    if values.shape not in ((), (count,)):
        raise InputError(f"{name!r} has shape {values.shape}; it must hold one value for each of {count} events")
    return values if values.ndim else np.repeat(values, count)


def _native(values: np.ndarray) -> np.ndarray:
    """HDF5 and strax keep text as bytes."""
    return (
        np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values.astype(values.dtype.newbyteorder("="))
    )

"""Flat tables to named arrays and back: `area_0`, `area_1`, ... are one array of (rows, tubes)."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError

type Fields = dict[str, np.ndarray]

IDENTIFIERS = ("time", "endtime", "run", "run_id", "run_number", "event", "event_id", "event_number")

_STEMS = {"area_per_channel": "area", "alive": "alive", "sum_waveform": "sum_waveform"}
_FIELDS = {stem: field for field, stem in _STEMS.items()}
_NUMBERED = re.compile(rf"({'|'.join(_FIELDS)}|\w*area_per_channel|\w*saturated_channel)_(\d+)")


def canonical(name: object) -> str:
    """The spelling under which a column is looked up.

    >>> canonical(" Drift time")
    'drift_time'
    """
    return re.sub(r"\s+", "_", str(name).strip().lower())


def fields_of(table: Any) -> Fields:
    """The fields of a DataFrame, a mapping or a structured array, under their canonical names.
    Numbered columns become one array, in numerical order.

    >>> fields_of(pd.DataFrame({"area_1": [2.0], "AREA_0": [1.0]}))
    {'area_per_channel': array([[1., 2.]], dtype=float32)}
    """
    if isinstance(table, pd.DataFrame) and any(table.index.names):
        table = table.reset_index(drop=set(table.index.names) <= set(table.columns))
    items = [(name, table[name]) for name in table.dtype.names] if isinstance(table, np.ndarray) else table.items()
    columns = [(canonical(name), _array(column)) for name, column in items]
    if repeated := [name for name, count in Counter(name for name, _ in columns).items() if name and count > 1]:
        raise InputError(f"column {repeated[0]!r} appears more than once; keep one")
    fields = {name: column for name, column in columns if name}
    for stem in dict.fromkeys(match[1] for name in fields if (match := _NUMBERED.fullmatch(name))):
        if (field := _FIELDS.get(stem, stem)) not in fields:
            fields = with_joined(fields, stem, field)
    return fields


def with_joined(fields: Fields, stem: str, field: str) -> Fields:
    """With the columns `stem`_0, `stem`_1, ... as the one array `field`."""
    pattern, fields = re.compile(rf"{re.escape(stem)}_(\d+)"), dict(fields)
    columns = {int(match[1]): fields.pop(name) for name in list(fields) if (match := pattern.fullmatch(name))}
    if missing := set(range(len(columns))) - set(columns):
        raise InputError(f"column '{stem}_{min(missing)}' is missing; number them from 0 without gaps")
    joined = np.empty((len(columns), len(columns[0])), np.float32)
    for i, column in columns.items():
        joined[i] = numbers(f"{stem}_{i}", column)
    return fields | {field: joined.T}


def to_frame(fields: Fields | pd.DataFrame) -> pd.DataFrame:
    """A flat table from named arrays: the inverse of `fields_of`."""
    columns: dict[str, object] = {}
    for name, values in fields.items():
        if values.ndim == 1:
            columns[name] = values
        else:
            flat = values.reshape(len(values), np.prod(values.shape[1:]))
            columns |= {f"{_STEMS.get(name, name)}_{i}": column for i, column in enumerate(flat.T)}
    return pd.DataFrame(columns, copy=False)


def is_awkward(given: Any) -> bool:
    return type(given).__module__.startswith("awkward")


def numbers(name: str, values: Any, dtype: type = np.float32) -> np.ndarray:
    """`values` as floats, with NaN where one is missing; text that is no number is refused."""
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
        if array.dtype == object and array.ndim == 1:  # a column of lists, in which a whole row may be missing
            blank = next((np.full(len(row), np.nan) for row in array if _is_list(row)), None)
            array = array if blank is None else np.array([row if _is_list(row) else blank for row in array])
    except ValueError as error:
        raise InputError(f"the rows of {name!r} differ in length; give each the same number of values") from error
    if array.dtype.kind in "fiub":
        with np.errstate(over="ignore"):
            return array.astype(dtype, copy=False)
    cells = pd.Series(array.ravel(), dtype=object)
    parsed = pd.to_numeric(cells, errors="coerce")
    if (bad := np.flatnonzero(parsed.isna() & cells.notna())).size:
        row = bad[0] // max(1, np.prod(array.shape[1:], dtype=int))
        raise InputError(f"{name!r} holds {cells[bad[0]]!r} in row {row}; write a plain number there")
    return parsed.to_numpy(dtype, na_value=np.nan).reshape(array.shape)


def _is_list(row: Any) -> bool:
    return np.ndim(row) > 0 and len(row) > 0


def _array(column: Any) -> Any:
    if not isinstance(column, pd.Series):
        return column
    if column.dtype.kind in "iub" and column.hasnans:  # floats would round large identifiers
        return column.to_numpy(object, na_value=None)
    return column.to_numpy()

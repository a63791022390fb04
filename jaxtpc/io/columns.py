"""Flat tables to named arrays and back: `area_0`, `area_1`, ... are one array of (rows, tubes)."""

import re
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError

Fields = dict[str, np.ndarray]

IDENTIFIERS = ("time", "endtime", "run", "run_id", "run_number", "event", "event_id", "event_number")

_STEMS = {"area_per_channel": "area", "alive": "alive", "sum_waveform": "sum_waveform"}
_FIELDS = {stem: field for field, stem in _STEMS.items()} | {field: field for field in _STEMS}
_NUMBERED = re.compile(rf"({'|'.join(_FIELDS)})_(\d+)")


def canonical(name: object) -> str:
    """The spelling under which a column is looked up.

    >>> canonical(" Drift time")
    'drift_time'
    """
    return re.sub(r"\s+", "_", str(name).strip().lower())


def from_frame(frame: pd.DataFrame) -> Fields:
    """Named arrays from a table, with numbered columns joined in numerical order.

    >>> from_frame(pd.DataFrame({"area_1": [2.0], "AREA_0": [1.0]}))
    {'area_per_channel': array([[1., 2.]], dtype=float32)}
    """
    if any(frame.index.names):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    names = [canonical(name) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"column {repeated[0]!r} appears more than once; keep one")
    fields: Fields = {}
    numbered: dict[str, dict[int, pd.Series]] = defaultdict(dict)
    for name, (_, column) in zip(names, frame.items(), strict=True):
        if match := _NUMBERED.fullmatch(name):
            numbered[match[1]][int(match[2])] = column
        elif name:
            fields[name] = _array(column)
    return fields | {_FIELDS[stem]: _join(stem, columns) for stem, columns in numbered.items()}


def without_blank_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop rows of empty cells if a column labels every row. Without one, such a row may be an event."""
    labelled = any(canonical(name) in (*IDENTIFIERS, "array") for name in frame.columns)
    return frame.dropna(how="all") if labelled else frame


def to_frame(fields: Fields | pd.DataFrame) -> pd.DataFrame:
    """A flat table from named arrays: the inverse of `from_frame`."""
    columns: dict[str, object] = {}
    for name, values in fields.items():
        if values.ndim == 1:
            columns[name] = values
        else:
            flat = values.reshape(len(values), np.prod(values.shape[1:]))
            columns |= {f"{_STEMS.get(name, name)}_{i}": column for i, column in enumerate(flat.T)}
    return pd.DataFrame(columns, copy=False)


def numbers(name: str, values: Any, dtype: type = np.float32) -> np.ndarray:
    """`values` as floats, with NaN where one is missing; text that is no number is refused."""
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
        if array.dtype == object and array.ndim == 1:  # a column of lists, in which a whole row may be missing
            blank = next((np.full(len(row), np.nan) for row in array if np.ndim(row)), None)
            array = array if blank is None else np.array([row if np.ndim(row) else blank for row in array])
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


def _array(column: pd.Series) -> np.ndarray:
    if column.hasnans and column.dtype.kind in "iub":  # floats would round large identifiers
        return column.to_numpy(object, na_value=None)
    return column.to_numpy()


def _join(stem: str, columns: dict[int, pd.Series]) -> np.ndarray:
    if missing := set(range(max(columns))) - set(columns):
        raise InputError(f"column '{stem}_{min(missing)}' is missing; number them from 0 without gaps")
    joined = np.empty((len(columns), len(columns[0])), np.float32)
    for i, column in columns.items():
        joined[i] = numbers(f"{stem}_{i}", _array(column))
    return joined.T

"""Flat tables to named arrays and back: `area_0`, `area_1`, ... are one array of (rows, tubes)."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError

type Fields = dict[str, np.ndarray]
type Table = Fields | pd.DataFrame

IDENTIFIERS = ("time", "endtime", "run", "run_id", "run_number", "event", "event_id", "event_number")

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "-nan", "NULL", "null", "None"]

_SQUEEZED_IDENTIFIERS = {name.replace("_", "") for name in IDENTIFIERS}
_STEMS = {"area_per_channel": "area", "alive": "alive", "sum_waveform": "sum_waveform"}
_FIELDS = {stem: field for field, stem in _STEMS.items()}
_NUMBERED = re.compile(rf"({'|'.join(_FIELDS)}|\w*area_per_channel|\w*saturated_channel)_(\d+)")


class Unreadable:
    """Stands in for a field that cannot be read. It refuses the file if it is used, and only then."""

    ndim = 1

    def __init__(self, name: str, cause: str) -> None:
        self._message = f"{name!r} {cause}"

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(self._message)

    def __getitem__(self, _: Any) -> "Unreadable":
        return self

    __array__ = __getattr__ = __iter__ = __len__ = refuse


def canonical(name: object) -> str:
    """The spelling under which a column is looked up.

    >>> canonical(" Drift time"), canonical(("area", 7))
    ('drift_time', 'area_7')
    """
    text = " ".join(map(str, name)) if isinstance(name, tuple) else str(name)  # the levels of a MultiIndex
    return "_".join(text.lower().split())


def squeezed(name: str) -> str:
    """Its letters and digits, which are the same in `event_number` and `EventNumber`."""
    return re.sub(r"[\W_]+", "", name.lower())


def is_identifier(name: str) -> bool:
    return squeezed(name) in _SQUEEZED_IDENTIFIERS


def natural_order(name: object) -> list[Any]:
    """A key for sorting, by which `part.2` comes before `part.10`."""
    return [[int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", canonical(name)))], str(name)]


def fields_of(table: Any) -> Fields:
    """The fields of a DataFrame, a mapping or a structured array, under their canonical names.
    Numbered columns become one array, in numerical order.

    >>> fields_of(pd.DataFrame({"area_1": [2.0], "AREA_0": [1.0]}))
    {'area_per_channel': array([[1., 2.]], dtype=float32)}
    """
    if isinstance(table, np.ndarray):
        return fields_from((name, table[name]) for name in table.dtype.names or ())
    levels = table.index.names if isinstance(table, pd.DataFrame) else []
    own = set(map(canonical, table.columns)) if any(levels) else set()
    index = [(name, table.index.get_level_values(name)) for name in levels if name and canonical(name) not in own]
    return fields_from([*index, *table.items()])


def fields_from(items: Iterable[tuple[Any, Any]]) -> Fields:
    """`fields_of` for pairs of a name and its values."""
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
    numbered = [(int(match[1]), fields.pop(name)) for name in list(fields) if (match := pattern.fullmatch(name))]
    if len(columns := dict(numbered)) < len(numbered):
        [(twice, _)] = Counter(i for i, _ in numbered).most_common(1)
        raise InputError(f"column '{stem}_{twice}' appears more than once; keep one")
    if missing := set(range(len(columns))) - set(columns):
        raise InputError(f"column '{stem}_{min(missing)}' is missing; number them from 0 without gaps")
    joined = np.empty((len(columns), len(columns[0])), np.float32)
    for i, column in columns.items():
        joined[i] = numbers(f"{stem}_{i}", column)
    return fields | {field: joined.T}


def to_frame(fields: Table) -> pd.DataFrame:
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
    """`values` as floats, with NaN where one is missing and durations in ns; text that is no number is refused."""
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
        if array.dtype == object and array.ndim == 1:  # a column of lists, in which a whole row may be missing
            blank = next((np.full(len(row), np.nan) for row in array if _is_list(row)), None)
            array = array if blank is None else np.array([row if _is_list(row) else blank for row in array])
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"the rows of {name!r} differ in length; give each the same number of values") from error
    if array.dtype.kind == "m":
        array = array / np.timedelta64(1, "ns")
    if array.dtype.kind in "cMV":
        raise InputError(f"{name!r} holds values of the type {array.dtype}; give plain numbers")
    if array.dtype.kind in "fiub":
        with np.errstate(over="ignore"):
            return array.astype(dtype, copy=False)
    cells = pd.Series(array.ravel(), dtype=object)
    parsed = pd.to_numeric(cells, errors="coerce")
    if (bad := np.flatnonzero(parsed.isna() & cells.notna() & ~cells.astype(str).isin(MISSING))).size:
        row = bad[0] // max(1, np.prod(array.shape[1:], dtype=int))
        raise InputError(f"{name!r} holds {cells[bad[0]]!r} in row {row}; write a plain number there")
    return parsed.to_numpy(dtype, na_value=np.nan).reshape(array.shape)


def _is_list(row: Any) -> bool:
    return np.ndim(row) > 0 and len(row) > 0


def _array(column: Any) -> Any:
    if not isinstance(column, pd.Series | pd.Index):
        return column
    if column.dtype.kind in "iub" and column.hasnans:  # floats would round large identifiers
        return column.to_numpy(object, na_value=None)
    return column.to_numpy()

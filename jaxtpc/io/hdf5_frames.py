"""A DataFrame that pandas stored in HDF5 in its fixed format, read without unpickling anything."""

from typing import Any

import h5py
import numpy as np

from jaxtpc.errors import InputError
from jaxtpc.io.columns import Unreadable, canonical

UNNAMED = b"N."  # the pickle of None
PICKLED = (
    "holds Python objects or text, which pandas pickles, and a pickle is never loaded; "
    "convert it with pandas.to_numeric, save the table as Parquet, or leave it out with --ignore"
)


class _Block:
    """The columns that pandas stores in one dataset, as records."""

    def __init__(self, values: h5py.Dataset, names: list[str]) -> None:
        self._values, self.shape = values, (0 if _is_empty(values) else len(values),)
        self.dtype = np.dtype([(name, _dtype(values)) for name in names])

    def __getitem__(self, rows: Any) -> np.ndarray:
        return read_rows(self._values, rows).view(self.dtype)[:, 0] if self.shape[0] else np.zeros(0, self.dtype)


class _Level:
    """An index, or one level of a MultiIndex, whose `codes` pick among its `labels`; -1 is a missing one."""

    def __init__(self, labels: h5py.Dataset, codes: h5py.Dataset | None) -> None:
        self._labels, self._codes, self.dtype = labels, codes, _dtype(labels)
        self.shape = (
            (0,) if _is_empty(labels if codes is None else codes) else (labels if codes is None else codes).shape
        )
        self._all = None if codes is None else self._read(...)

    def __getitem__(self, rows: Any) -> np.ndarray:
        if self._all is None or self._codes is None or not self.shape[0]:
            return self._read(rows)
        codes = self._codes[rows]
        return np.array([*self._all, None], object)[codes] if (codes < 0).any() else self._all[codes]

    def _read(self, rows: Any) -> np.ndarray:
        values = np.zeros(0, self.dtype) if _is_empty(self._labels) else read_rows(self._labels, rows).view(self.dtype)
        return np.char.decode(values, "utf-8") if self.dtype.kind == "S" else values


def read_rows(dataset: h5py.Dataset, rows: Any) -> np.ndarray:
    """`dataset[rows]`. PyTables stores booleans as bit fields, which HDF5 can copy but not convert."""
    stored = dataset.id.get_type()
    if not (stored.detect_class(h5py.h5t.BITFIELD) and dataset.shape and not dataset.dtype.hasobject):
        return np.asarray(dataset[rows])
    start, stop = (0, len(dataset)) if rows is ... else (rows.start, rows.stop)
    values, space = np.zeros((stop - start, *dataset.shape[1:]), dataset.dtype), dataset.id.get_space()
    if values.size:
        space.select_hyperslab((start, *[0] * (dataset.ndim - 1)), values.shape)
        dataset.id.read(h5py.h5s.create_simple(values.shape), space, values, stored)
    return values


def frame_arrays(group: h5py.Group) -> dict[str, Any]:
    """Its blocks of columns and the named levels of its index."""
    if group.attrs["pandas_type"] != b"frame":
        raise InputError("keeps its column names in a pickle, which is never loaded; save it with format='fixed'")
    arrays: dict[str, Any] = {}
    for labels, codes in _levels(group, "axis1"):
        if (name := labels.attrs.get("name")) != UNNAMED and isinstance(name, bytes):
            arrays[name.decode()] = (
                Unreadable(name.decode(), PICKLED) if labels.dtype == object else _Level(labels, codes)
            )
    for block in range(group.attrs["nblocks"]):
        levels, values = _levels(group, f"block{block}_items"), group[f"block{block}_values"]
        if any(labels.dtype == object for labels, _ in levels):
            raise InputError("keeps its column names in a pickle, which is never loaded; make them all text")
        names = [canonical(parts) for parts in zip(*(_Level(*level)[...] for level in levels), strict=True)]
        arrays = {name: array for name, array in arrays.items() if canonical(name) not in names}
        if values.dtype == object:
            arrays |= {name: Unreadable(name, PICKLED) for name in names}
        else:
            arrays[values.name] = _Block(values, names)
    return arrays


def _levels(group: h5py.Group, axis: str) -> list[tuple[h5py.Dataset, h5py.Dataset | None]]:
    if axis in group:
        return [(group[axis], None)]
    return [(group[f"{axis}_level{i}"], group[f"{axis}_label{i}"]) for i in range(group.attrs[f"{axis}_nlevels"])]


def _is_empty(dataset: h5py.Dataset) -> bool:
    """pandas writes one dummy value for an array that has none."""
    return "shape" in dataset.attrs or not dataset.size


def _dtype(dataset: h5py.Dataset) -> np.dtype:
    """Times are stored as integers, and booleans as bits."""
    kind = dataset.attrs.get("value_type", dataset.attrs.get("kind", b"")).decode()
    if kind.startswith(("datetime64", "timedelta64")):
        return np.dtype(kind if "[" in kind else f"{kind}[ns]")
    return np.dtype(bool) if dataset.id.get_type().get_class() == h5py.h5t.BITFIELD else dataset.dtype

"""HDF5 files: a dataset for each field, records, or a DataFrame in pandas's fixed format."""

import re
from collections.abc import Callable, Iterator, Mapping
from io import FileIO
from pathlib import Path, PurePosixPath
from posixpath import commonpath
from typing import Any

import h5py
import numpy as np
import pandas as pd

from jaxtpc.errors import InputError
from jaxtpc.io.arrays import without_objects
from jaxtpc.io.columns import Fields
from jaxtpc.io.files import writing
from jaxtpc.io.pieces import Piece, Request, array_pieces
from jaxtpc.io.stamp import METADATA_KEY, stamped, unstamped


class _Column:
    """A dataset as NumPy arrays, with text as text."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset, self.shape, self.dtype = dataset, dataset.shape, dataset.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        if h5py.check_string_dtype(self.dtype):
            return np.asarray(self._dataset.asstr("utf-8")[rows], object)
        return np.asarray(self._dataset[rows])


class _Block:
    """The columns that pandas stores in one dataset, as records."""

    def __init__(self, values: h5py.Dataset, names: list[str]) -> None:
        self._values, self.shape = values, values.shape[:1]
        self.dtype = np.dtype([(name, values.dtype) for name in names])

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self._values[rows].view(self.dtype)[:, 0]


class _DeferringErrors(FileIO):
    """A file that reports a failed write only as it is left. HDF5 cannot close a file after such an error."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        left = memoryview(data).cast("B")
        size = len(left)
        while left and not self.error:
            left = left[self._attempted(super().write, left) :]
        return size

    def truncate(self, size: int | None = None) -> int:
        return self._attempted(super().truncate, size)

    def __exit__(self, *_: object) -> None:
        self.close()
        if self.error:
            raise self.error

    def _attempted(self, method: Callable[[Any], int], argument: Any) -> int:
        try:
            return method(argument)
        except OSError as error:
            self.error = error
            return 0


def hdf5_pieces(path: Path, request: Request) -> Iterator[Piece]:
    with h5py.File(path, "r") as file:
        unstamped(file.attrs.get(METADATA_KEY, "{}"))
        yield from array_pieces(_arrays(file, request), request)


def write_hdf5(path: Path, fields: Fields | pd.DataFrame, metadata: Mapping[str, Any]) -> None:
    with (
        writing(path) as temporary,
        _DeferringErrors(temporary, "w+") as stream,
        h5py.File(stream, "w", track_order=True) as file,
    ):
        file.attrs[METADATA_KEY] = stamped(metadata)
        for name, given in fields.items():
            values, link = without_objects(given), name.replace("/", "∕")  # a slash would make a group
            if values.dtype.kind in "UmM":
                file.create_dataset(link, data=values.astype(str).astype(object), dtype=h5py.string_dtype())
            else:
                file.create_dataset(link, data=values)
            if unit := metadata.get("units", {}).get(name):
                file[link].attrs["units"] = unit


def _arrays(file: h5py.File, request: Request) -> dict[str, Any]:
    """The dataset /gen/pt is the field `gen_pt`; the groups around the datasets with landmarks are no part of names."""
    datasets: dict[str, h5py.Dataset] = {}
    file.visititems(lambda name, item: datasets.update({name: item}) if isinstance(item, h5py.Dataset) else None)
    if any(dataset.parent.attrs.get("pandas_type") == b"frame_table" for dataset in datasets.values()):
        raise InputError("keeps its column names in a pickle, which is never loaded; save it with format='fixed'")
    if blocks := [name.removesuffix("_items") for name in datasets if name.endswith("_items") and "block" in name]:
        if len({PurePosixPath(name).parent for name in blocks}) > 1:
            raise InputError("holds several DataFrames; save the one that is wanted by itself")
        pairs = ((datasets[f"{name}_values"], datasets[f"{name}_items"][...].astype(str)) for name in blocks)
        index = datasets.get(str(PurePosixPath(blocks[0]).with_name("axis1")))
        name = b"N." if index is None else index.attrs["name"]  # "N." is the pickle of None
        columns = {values.name: _Block(values, names.tolist()) for values, names in pairs if values.dtype != object}
        return columns | ({} if name == b"N." else {name.decode(): _Column(index)})
    paths, marked = list(map(PurePosixPath, datasets)), re.compile(request.landmark_pattern, re.IGNORECASE).fullmatch
    shared = commonpath(
        [path.parent for path in paths if marked(path.name)] or [path.parent for path in paths] or [PurePosixPath()]
    )
    names = ["_".join((path.relative_to(shared) if path.is_relative_to(shared) else path).parts) for path in paths]
    if len(names) == 1 and len(datasets[str(paths[0])].shape or ()) == 2:
        names = [request.landmarks[0]]
    if len(set(names)) < len(names):
        raise InputError(f"has two datasets that are both read as {max(names, key=names.count)!r}; rename one")
    return {name: _Column(item) for name, item in zip(names, datasets.values(), strict=True) if item.shape is not None}

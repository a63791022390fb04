"""NumPy's `.npy` and `.npz` files, read as they are needed. An array that would have to be unpickled is refused."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from math import prod
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
import pandas as pd
from numpy.lib import format as npy

from jaxtpc.errors import InputError
from jaxtpc.io.columns import Fields
from jaxtpc.io.files import writing
from jaxtpc.io.limits import check_size
from jaxtpc.io.pieces import Piece, Request, array_pieces
from jaxtpc.io.stamp import METADATA_KEY, stamped, unstamped

LONGEST_HEADER = 2**20  # straxen's events have hundreds of fields, each with a description
BLOCK = 2**20  # bytes; what a zip file copies then stays in the cache


class _Stored:
    """An array of `size` bytes in an open file, whose rows are taken once and in order."""

    def __init__(self, name: str, file: IO[bytes], size: int) -> None:
        header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._by_column, self.dtype = header(file, max_header_size=LONGEST_HEADER)
        self._name, self._file, self._whole = name, file, np.zeros(0)
        if not self.dtype.hasobject and file.tell() + prod(self.shape) * self.dtype.itemsize > size:
            raise EOFError(f"{name!r} is cut short")

    def __getitem__(self, rows: Any) -> np.ndarray:
        if self.dtype.hasobject:
            raise InputError(
                f"{self._name!r} holds pickled objects, which are never loaded; save it as numbers or text"
            )
        if self._by_column:
            self._whole = self._whole if self._whole.size else self._read(self.shape[::-1]).T
            return self._whole[rows]
        return self._read(self.shape if rows is ... else (rows.stop - rows.start, *self.shape[1:]))

    def _read(self, shape: tuple[int, ...]) -> np.ndarray:
        check_size(size := prod(shape) * self.dtype.itemsize)
        spare = np.empty(size + 64, np.uint8)
        memory = spare[-spare.ctypes.data % 64 :][:size]  # JAX takes aligned memory without a copy
        for start in range(0, size, BLOCK):
            if self._file.readinto(block := memory[start : start + BLOCK]) < len(block):  # type: ignore[attr-defined]
                raise EOFError(f"{self._name!r} is cut short")
        return np.ndarray(shape, self.dtype, memory.data)


def npy_pieces(path: Path, request: Request) -> Iterator[Piece]:
    with path.open("rb") as file:
        yield from array_pieces({request.landmarks[0]: _Stored(path.name, file, path.stat().st_size)}, request)


def npz_pieces(path: Path, request: Request) -> Iterator[Piece]:
    with _opened(path) as (arrays, _):
        yield from array_pieces(
            {request.landmarks[0]: arrays["arr_0"]} if list(arrays) == ["arr_0"] else arrays, request
        )


def read_archive(path: Path) -> tuple[Fields, dict[str, Any]]:
    """The arrays in an `.npz` archive, of any shapes, and any metadata."""
    with _opened(path) as (arrays, metadata):
        check_size(sum(prod(array.shape) * array.dtype.itemsize for array in arrays.values()))
        return {name: array[...] for name, array in arrays.items()}, metadata


def write_archive(path: Path, fields: Fields | pd.DataFrame, metadata: Mapping[str, Any]) -> None:
    """Write arrays of any shapes as an `.npz` archive, atomically."""
    # Not `np.savez`, which would take a field called "file" for its own argument.
    with writing(path) as temporary, ZipFile(temporary, "w") as archive:
        for name, values in [*fields.items(), (METADATA_KEY, stamped(metadata))]:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, without_objects(values))


def without_objects(values: Any) -> np.ndarray:
    """Objects would be pickled, so they are stored as text; a missing one is empty."""
    if isinstance(values, pd.Series) and values.hasnans and values.dtype.kind in "iu":  # floats would round them
        values = values.astype(object)
    values = np.asarray(values)
    return np.where(pd.isna(values), "", values).astype(str) if values.dtype == object else values


@contextmanager
def _opened(path: Path) -> Iterator[tuple[dict[str, _Stored], dict[str, Any]]]:
    with ZipFile(path) as archive, ExitStack() as members:
        arrays = {
            name: _Stored(name, members.enter_context(archive.open(member)), member.file_size)
            for member in archive.infolist()
            if (name := member.filename.removesuffix(".npy")) != member.filename
        }
        stamp = arrays.pop(METADATA_KEY, None)
        yield arrays, unstamped(str(stamp[...]) if stamp else "{}")

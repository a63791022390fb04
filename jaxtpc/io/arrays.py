"""NumPy's `.npy` and `.npz` files, read as they are needed. An array that would have to be unpickled is refused."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from math import prod
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
import pandas as pd
from numpy.lib import format as npy

from jaxtpc.errors import InputError
from jaxtpc.io.columns import Fields, Table, Unreadable
from jaxtpc.io.files import writing
from jaxtpc.io.limits import check_limit, check_size
from jaxtpc.io.pieces import Piece, Request, array_pieces
from jaxtpc.io.stamp import METADATA_KEY, stamped, unstamped

LONGEST_HEADER = 2**20  # straxen's events have hundreds of fields, each with a description
BLOCK = 2**20  # bytes; what a zip file copies then stays in the cache
PICKLED = "holds pickled objects, which are never loaded; save it as numbers or text"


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
            raise InputError(f"{self._name!r} {PICKLED}")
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
        named: dict[str, Any] = {request.landmarks[0]: arrays["arr_0"]} if list(arrays) == ["arr_0"] else arrays
        pickled = [name for name, array in named.items() if array.dtype == object and not request.is_landmark(name)]
        yield from array_pieces(named | {name: Unreadable(name, PICKLED) for name in pickled}, request)


def read_archive(path: Path, limit: str | None = None) -> tuple[Fields, dict[str, Any]]:
    """The arrays in an `.npz` archive, of any shapes, and any metadata. `limit` names that on each one's size."""
    with _opened(path) as (arrays, metadata):
        if limit:
            check_limit(limit, max((prod(array.shape) for array in arrays.values()), default=0))
        check_size(sum(prod(array.shape) * array.dtype.itemsize for array in arrays.values()))
        return {name: array[...] for name, array in arrays.items()}, metadata


def write_archive(path: Path, fields: Table, metadata: Mapping[str, Any]) -> None:
    """Write arrays of any shapes as an `.npz` archive, atomically."""
    with writing(path) as temporary, ZipFile(temporary, "w") as archive:
        _save(archive, dict(fields.items()) | {METADATA_KEY: stamped(metadata)})


def write_npz(path: Path, pieces: Iterable[Table], metadata: Mapping[str, Any], count: int | None = None) -> None:
    """An archive takes one array at a time: the largest goes in as it comes, and the others wait in files."""
    first = next(pieces := iter(pieces))
    if count is None:
        return write_archive(path, first, metadata)
    largest = max(first, key=lambda name: first[name].nbytes)
    with writing(path) as temporary, ZipFile(temporary, "w") as archive, ExitStack() as stack:
        waiting = {name: stack.enter_context(TemporaryFile(dir=temporary.parent)) for name in first if name != largest}
        with _member(archive, largest) as member:
            files = waiting | {largest: member}
            for name, file in files.items():
                header = {"descr": npy.dtype_to_descr(first[name].dtype), "fortran_order": False}
                npy.write_array_header_1_0(file, header | {"shape": (count, *first[name].shape[1:])})
            for piece in chain([first], pieces):
                for name, file in files.items():
                    file.write(np.ascontiguousarray(piece[name]).data.cast("B"))
        for name, file in waiting.items():
            with _member(archive, name) as member, file:
                file.seek(0)
                copyfileobj(file, member, BLOCK)
        _save(archive, {METADATA_KEY: stamped(metadata)})


def _save(archive: ZipFile, fields: Mapping[str, Any]) -> None:
    """Not `np.savez`, which would take a field called "file" for its own argument."""
    for name, values in fields.items():
        with _member(archive, name) as member:
            np.save(member, without_objects(values))


def _member(archive: ZipFile, name: str) -> IO[bytes]:
    return archive.open(f"{name}.npy", "w", force_zip64=True)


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

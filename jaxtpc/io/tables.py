"""Tables of events or results; the file's extension picks the format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from jaxtpc.errors import concerning, unknown
from jaxtpc.io.columns import Fields
from jaxtpc.io.files import reading
from jaxtpc.io.pieces import Piece, Request

# Each format's module, which is imported on use; its reader; and its writer, if it has one.
FORMATS = {
    ".npz": ("arrays", "npz_pieces", "write_archive"),
    ".npy": ("arrays", "npy_pieces", None),
    **dict.fromkeys([".parquet", ".pq"], ("arrow", "parquet_pieces", "write_parquet")),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], ("hdf5", "hdf5_pieces", "write_hdf5")),
    ".root": ("root", "root_pieces", None),
    **dict.fromkeys([".csv", ".tsv"], ("csv", "csv_pieces", "write_csv")),
    ".txt": ("csv", "csv_pieces", None),
}
SUFFIXES = tuple(FORMATS)
EVENT_LANDMARKS = ("area_per_channel", "*area_per_channel", "area_per_channel_0", "*area_per_channel_0", "area_0")


def read_pieces(path: Path, request: Request) -> Iterator[Piece]:
    """The named arrays in a file, some rows at a time."""
    pieces = _function(path, 1)
    with reading(path):
        yield from pieces(path, request)


def read_table(path: Path, landmarks: Sequence[str] = EVENT_LANDMARKS) -> Fields:
    """All of them at once."""
    [piece] = read_pieces(path, Request(landmarks))
    return piece.fields


def writer_for(path: Path) -> Callable[..., None]:
    return _function(path, 2)


def write_table(path: Path, fields: Fields | pd.DataFrame, metadata: Mapping[str, Any]) -> None:
    """Write named arrays atomically, with `metadata` and the versions wherever the format has room."""
    writer_for(path)(path, fields, metadata)


def _function(path: Path, role: int) -> Any:
    known = {suffix: names for suffix, names in FORMATS.items() if names[role]}
    if not (names := known.get(path.suffix.lower())):
        with concerning(path):
            raise unknown("file extension", path.suffix, known)
    return getattr(import_module(f"{__package__}.{names[0]}"), str(names[role]))

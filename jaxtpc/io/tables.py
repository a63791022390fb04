"""Tables of events or results; the file's extension picks the format."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from jaxtpc.errors import concerning, unknown
from jaxtpc.io.columns import Fields, Table
from jaxtpc.io.files import COMPRESSIONS, format_of, reading
from jaxtpc.io.pieces import Piece, Request

# Each format's module, which is imported on use; its reader; and its writer, if it has one.
FORMATS = {
    ".npz": ("arrays", "npz_pieces", "write_npz"),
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
    """The named arrays in a file, some rows at a time, under the names that the request's `naming` gives them."""
    pieces, naming, unread = _function(path, 1), request.naming, dict[str, None]()

    def wanted(name: str) -> bool:
        is_wanted = name in naming.renamed or bool((ours := naming(name)) and request.wanted(ours))
        unread.update({} if is_wanted else {name: None})
        return is_wanted

    theirs = [name for name, ours in naming.renamed.items() if request.is_landmark(ours)]
    landmarks = [request.landmarks[0], *theirs, *request.landmarks]
    with reading(path, may_be_folder=True):
        for piece in pieces(path, request._replace(wanted=wanted, landmarks=landmarks)):
            fields = {name: values for name, values in piece.fields.items() if naming(name) == name}
            unread |= dict.fromkeys(name for name in piece.fields if not naming(name))
            renamed = {ours: name for name, ours in naming.renamed.items() if name in piece.fields}
            unread |= dict.fromkeys(renamed.keys() & fields.keys())
            fields |= {ours: piece.fields[name] for ours, name in renamed.items()}
            yield Piece(fields, piece.total, list(unread), renamed)


def read_table(path: Path, landmarks: Sequence[str] = EVENT_LANDMARKS) -> Fields:
    """All of them at once."""
    [piece] = read_pieces(path, Request(landmarks))
    return piece.fields


def source_files(path: Path) -> list[Path]:
    """The files that hold a table: itself, a folder's parts, or those that an HDF5 file links to."""
    module = _module(path, 1)
    with reading(path, may_be_folder=True):
        return module.source_files(path) if hasattr(module, "source_files") else [path]


def writer_for(path: Path) -> Callable[..., None]:
    return _function(path, 2)


def write_table(path: Path, fields: Table, metadata: Mapping[str, Any]) -> None:
    """Write named arrays atomically, with `metadata` and the versions wherever the format has room."""
    writer_for(path)(path, [fields], metadata)


def write_pieces(path: Path, pieces: Iterable[Fields], count: int, metadata: Mapping[str, Any]) -> None:
    """`write_table` for `count` rows of numbers that come a piece at a time."""
    writer_for(path)(path, pieces, metadata, count)


def least_size(path: Path, values: int) -> float:
    """Bytes that so many float32 need in this file. Zeros take two as text, and next to none once compressed."""
    module = _format(path, 2)[0]
    return values * (0.2 if module == "arrow" or path.suffix.lower() in COMPRESSIONS else 2 if module == "csv" else 4)


def _format(path: Path, role: int) -> tuple[str, str, str | None]:
    known = {suffix: names for suffix, names in FORMATS.items() if names[role]}
    suffix = ".parquet" if role == 1 and path.is_dir() else format_of(path)
    if suffix not in known or (path.suffix.lower() in COMPRESSIONS and known[suffix][0] != "csv"):
        with concerning(path):
            raise unknown("file extension", path.suffix, [*known, ".csv.gz"])
    return known[suffix]


def _module(path: Path, role: int) -> Any:
    return import_module(f"{__package__}.{_format(path, role)[0]}")


def _function(path: Path, role: int) -> Any:
    return getattr(_module(path, role), str(_format(path, role)[role]))

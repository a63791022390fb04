"""HDF5 files: a dataset for each field, records, or a DataFrame. Links are followed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from io import FileIO
from pathlib import Path, PurePosixPath
from posixpath import commonpath
from typing import Any

import h5py
import hdf5plugin  # noqa: F401, since importing it registers Blosc, Zstandard and the other filters
import numpy as np

from jaxtpc.errors import InputError
from jaxtpc.io.arrays import without_objects
from jaxtpc.io.columns import Table, Unreadable
from jaxtpc.io.files import writing
from jaxtpc.io.hdf5_frames import frame_arrays, read_rows
from jaxtpc.io.limits import check_limit
from jaxtpc.io.pieces import Piece, Request, array_pieces
from jaxtpc.io.stamp import METADATA_KEY, stamped, unstamped

type Items = dict[PurePosixPath, h5py.Dataset | h5py.Group | Unreadable]


class _Column:
    """A dataset as NumPy arrays, with text as text."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset, self.shape, self.dtype = dataset, dataset.shape, dataset.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        if h5py.check_string_dtype(self.dtype):
            return np.asarray(self._dataset.asstr("utf-8")[rows], object)
        return read_rows(self._dataset, rows)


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


def source_files(path: Path) -> list[Path]:
    """The files that hold its datasets."""
    with h5py.File(path, "r") as file:
        items = [item for item in _items(file).values() if not isinstance(item, Unreadable)]
        files = [[Path(item.file.filename), *_virtual_sources(item)] for item in items]
        return list(dict.fromkeys(each for some in [[path], *files] for each in some))


def write_hdf5(path: Path, pieces: Iterable[Table], metadata: Mapping[str, Any], count: int | None = None) -> None:
    with (
        writing(path) as temporary,
        _DeferringErrors(temporary, "w+") as stream,
        h5py.File(stream, "w", track_order=True) as file,
    ):
        file.attrs[METADATA_KEY], written = stamped(metadata), dict[str, int]()
        for piece in pieces:
            for name, given in piece.items():
                values, link = without_objects(given), name.replace("/", "∕")  # a slash would make a group
                is_text, start = values.dtype.kind in "UmM", written.get(name, 0)
                if name not in written:
                    shape = values.shape if count is None else (count, *values.shape[1:])
                    file.create_dataset(link, shape, h5py.string_dtype() if is_text else values.dtype)
                    if unit := metadata.get("units", {}).get(name):
                        file[link].attrs["units"] = unit
                written[name] = start + len(np.atleast_1d(values))
                rows = slice(start, written[name]) if values.ndim else ()
                file[link][rows] = values.astype(str).astype(object) if is_text else values
            if stream.error:
                break


def _items(file: h5py.File) -> Items:
    """Each dataset and DataFrame, under each path that leads to it, the shortest first."""
    items: Items = {}
    pending = [(PurePosixPath(), [file["/"]])]
    for parent, groups in pending:
        for name in groups[-1]:
            check_limit("paths in an HDF5 file", len(items) + len(pending))
            path, item = parent / name, _target(groups[-1], name)
            if not isinstance(item, h5py.Group) or item.attrs.get("pandas_type") in (b"frame", b"frame_table"):
                items |= {} if isinstance(item, h5py.Datatype) else {path: item}
            elif item not in groups:  # a link may lead back up
                pending.append((path, [*groups, item]))
    return items


def _target(group: h5py.Group, name: str) -> Any:
    try:
        item = group[name]
        lost = [source.name for source in _virtual_sources(item) if not source.exists()]
    except (KeyError, RuntimeError, OSError):
        if isinstance(link := group.get(name, getlink=True), h5py.HardLink):
            raise
        lost = [f"{link.path} in {getattr(link, 'filename', 'this file')}"]
    return Unreadable(name, f"is a link to {lost[0]}, which is missing; bring that along") if lost else item


def _virtual_sources(item: Any) -> list[Path]:
    """HDF5 would fill in zeros for one that is missing."""
    names = {source.file_name for source in item.virtual_sources()} if getattr(item, "is_virtual", False) else set()
    paths = [(Path(name), Path(item.file.filename).parent / name) for name in sorted(names - {"."}) if "%" not in name]
    return [plain if plain.exists() and not beside.exists() else beside for plain, beside in paths]


def _arrays(file: h5py.File, request: Request) -> dict[str, Any]:
    items = _items(file)
    frames = {item for item in items.values() if isinstance(item, h5py.Group)}
    if len(frames) > 1:
        raise InputError("holds several DataFrames; save the one that is wanted by itself")
    named = _named({path: item for path, item in items.items() if not isinstance(item, h5py.Group)}, request)
    lost = {name: item for name, item in named.items() if isinstance(item, Unreadable)}
    datasets = {name: item for name, item in named.items() if name not in lost and item.shape is not None}
    if not frames and not any(map(request.is_landmark, named)):
        for item in lost.values():
            item.refuse()  # it may have been the table
        if len(set(datasets.values())) == 1 and (only := next(iter(datasets.values()))).ndim == 2:
            datasets = {request.landmarks[0]: only}
    columns = {name: _Column(item) for name, item in datasets.items()}
    return lost | columns | (frame_arrays(frames.pop()) if frames else {})


def _named(items: Items, request: Request) -> dict[str, Any]:
    """The dataset /gen/pt is the field `gen_pt`. The groups around the landmarks are no part of names."""

    def name_in(group: Any, path: PurePosixPath) -> str:
        return "_".join(path.relative_to(group).parts)

    homes: dict[PurePosixPath, set[Any]] = {}
    for path, item in items.items():
        for home in [group for group in path.parents if request.is_landmark(name_in(group, path))][:1]:
            homes.setdefault(home, set()).add(item)
    if len(set(map(frozenset, homes.values()))) != 1:  # but groups that hold the same datasets are one, through links
        homes = {PurePosixPath(commonpath([*homes] or [path.parent for path in items] or [PurePosixPath()])): set()}
    named: dict[str, Any] = {}
    for path, item in items.items():
        name = name_in(next((group for group in path.parents if group in homes), ""), path)
        if name in named and len({named[name], item}) > 1:
            if len(homes) == 1 or name == name_in("", path):
                raise InputError(f"has two datasets that are both read as {name!r}; rename one")
            name = name_in("", path)
        named[name] = item
    return named

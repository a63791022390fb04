"""A table in pieces of so many rows, which is how every format is read."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from math import prod
from types import MappingProxyType
from typing import Any, NamedTuple

from jaxtpc.io.columns import Fields, Unreadable, canonical, fields_from, is_identifier
from jaxtpc.io.limits import check_size
from jaxtpc.io.names import Source, log_reading

PIECE_BYTES = 2**27  # wide rows come fewer at a time


class Naming(NamedTuple):
    """What the user says of a file's columns: those that are `renamed`, from the file's name to ours, and those that
    are `ignored`, in which `*` stands for anything. All are canonical names."""

    renamed: Mapping[str, str] = MappingProxyType({})
    ignored: Collection[str] = ()

    def __call__(self, name: str) -> str:
        """The name under which a column is read; empty if it is left out."""
        if name in self.renamed:
            return self.renamed[name]
        patterns = (re.escape(pattern).replace(r"\*", ".*") for pattern in self.ignored)
        return "" if any(re.fullmatch(pattern, name) for pattern in patterns) else name


class Request(NamedTuple):
    """A table is known by a column among the `landmarks`, in which `*` stands for any name; the first also names a
    plain array. Only columns whose canonical name is `wanted` need be read, `rows` at a time or all at once. The
    identifiers and the columns in `keep` go to the output as they are."""

    landmarks: Sequence[str]
    wanted: Callable[[str], Any] = lambda name: True
    rows: int | None = None
    keep: Collection[str] = ()
    naming: Naming = Naming()

    def copies(self, name: str) -> bool:
        return is_identifier(ours := self.naming(name)) or ours in self.keep

    def is_landmark(self, name: str) -> bool:
        return bool(re.fullmatch(self.landmark_pattern, name, re.IGNORECASE))

    @property
    def landmark_pattern(self) -> str:
        names = (re.sub("_0$", "_0+", re.escape(name)) for name in self.landmarks)
        return "|".join(name.replace("_", "[_ ]").replace(r"\*", r"\w+") for name in names)

    def spans(self, count: int, size: float) -> list[slice]:
        """The rows of each piece, of a table of `size` bytes. An empty table is one piece."""
        rows = min(self.rows or count, count) or 1
        if self.rows and size * rows > PIECE_BYTES * max(count, 1):
            rows = max(int(PIECE_BYTES * count / size), 1)
        check_size(size * rows / max(count, 1))
        return [slice(start, min(start + rows, count)) for start in range(0, max(count, 1), rows)]


class Piece(NamedTuple):
    """`total` is the whole table's number of rows, if the format tells it. Columns that were not wanted are `unread`,
    and `renamed` gives the file's name for each field that the user gave another."""

    fields: Fields
    total: int | None
    unread: Sequence[str] = ()
    renamed: Mapping[str, str] = MappingProxyType({})

    def log(self, path: object, rows: int, sources: Mapping[str, Source]) -> None:
        """Tell the logger `jaxtpc.input`, which the commands print, what was read as what."""
        used = {source.column for source in sources.values()}
        theirs = {
            ours: each._replace(column=self.renamed.get(each.column, each.column)) for ours, each in sources.items()
        }
        log_reading(path, rows, theirs, [*(name for name in self.fields if name not in used), *self.unread])


def array_pieces(arrays: Mapping[str, Any], request: Request) -> Iterator[Piece]:
    """From arrays that are read when they are sliced. The largest sets the number of rows; an array of another
    length, or a single row of the tubes, belongs whole to every piece."""
    unreadable = [(name, each) for name, each in arrays.items() if isinstance(each, Unreadable)]
    unreadable = [(name, each) for name, each in unreadable if request.wanted(canonical(name))]
    arrays = {name: array for name, array in arrays.items() if not isinstance(array, Unreadable)}
    arrays = {name: array for name, array in arrays.items() if array.dtype.names or request.wanted(canonical(name))}
    sizes = {name: prod(array.shape) * array.dtype.itemsize for name, array in arrays.items()}
    by_row = {name: array.shape for name, array in arrays.items() if _runs_over_rows(canonical(name), array)}
    count = by_row[max(by_row, key=lambda name: (sizes[name], len(by_row[name])))][0] if by_row else 0
    sliced = [name for name, shape in by_row.items() if shape[0] == count]
    check_size(sum(size for name, size in sizes.items() if name not in sliced))
    spans = request.spans(count, sum(sizes[name] for name in sliced))
    whole = {name: array[...] for name, array in arrays.items() if name not in sliced}
    members = Counter(member for name, array in arrays.items() for member in array.dtype.names or [name])
    for span in spans if sliced else spans[:1]:
        fields: dict[str, Any] = dict(unreadable)
        for name, array in arrays.items():
            values, own = array[span] if name in sliced else whole[name], array.dtype.names or ()
            # Records that share a member, as /gen and /sim may, or that are no part of the table, keep their names.
            prefix = f"{name}_" if name not in sliced or any(members[member] > 1 for member in own) else ""
            fields |= {prefix + member: values[member] for member in own} or {name: values}
        yield Piece(fields_from(fields.items()), count)


def _runs_over_rows(name: str, array: Any) -> bool:
    of_tubes = name.endswith(("alive", "per_channel", "saturated_channel")) and not array.dtype.names
    return len(array.shape) > of_tubes

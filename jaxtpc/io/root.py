"""ROOT trees, through uproot."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError, extra
from jaxtpc.io.arrow import from_awkward
from jaxtpc.io.columns import canonical
from jaxtpc.io.files import reading
from jaxtpc.io.pieces import Piece, Request

ENTRIES = 2000  # at a time
OBJECT_NUMBER = 0xFFFFFF  # the rest of a unique ID names the process that wrote it


def root_pieces(path: Path, request: Request) -> Iterator[Piece]:
    """From the file's one TTree or RNTuple; of several, from the one that has a landmark."""
    with _opened(path) as file:
        trees = {
            name: file[name] for name in file.keys(cycle=False, filter_classname=["TTree", "TNtuple*", "*RNTuple"])
        }
        fitting = [
            name for name, tree in trees.items() if len(trees) == 1 or any(map(request.is_landmark, tree.keys()))
        ]
        if len(fitting) != 1:
            raise InputError(
                f"must hold one tree with a branch {request.landmarks[0]!r}, but has {', '.join(fitting) or 'none'}"
            )
        tree = trees[fitting[0]]
        names = [name for name in tree.keys(recursive=False) if request.wanted(canonical(name))] or tree.keys()[:1]
        size = sum(getattr(tree[name], "uncompressed_bytes", 0) for name in names)
        for span in request.spans(tree.num_entries, size):
            arrays = {name: tree[name].array(entry_start=span.start, entry_stop=span.stop) for name in names}
            yield Piece(from_awkward(arrays), tree.num_entries)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    uproot = extra("uproot", "root")
    with path.open("rb") as stream:
        try:
            with uproot.open(stream, array_cache=None) as file:
                if file.file.fEND > path.stat().st_size:
                    raise EOFError("it is cut short")
                yield file
        except (
            uproot.DeserializationError,
            uproot.interpretation.identify.UnknownInterpretation,
            AssertionError,
        ) as error:
            raise ValueError(str(error).strip().partition("\n")[0]) from error


def read_collections(path: Path, tree: str, wanted: Mapping[str, Sequence[str]]) -> Iterator[dict[str, pd.DataFrame]]:
    """For some entries at a time: a table of each collection's `wanted` members, with a row for each object.

    `entry` counts from the first of these entries, and `subentry` is the object's place in it. A member that is
    a `TRefArray` must come alone: it gives a row for each reference, which holds the `fUniqueID` of its target.
    """
    awkward = extra("awkward", "root")
    with reading(path), _opened(path) as file:
        if tree not in file:
            raise InputError(f"has no tree {tree!r}; it has {', '.join(file.keys(cycle=False)) or 'nothing'}")
        if missing := [name for name in wanted if name not in file[tree]]:
            raise InputError(f"has no branch {missing[0]!r}; write it with the tree")
        branches = {name: {m: file[tree][name][f"{name}.{m}"] for m in members} for name, members in wanted.items()}
        for start in range(0, file[tree].num_entries, ENTRIES):
            tables = {}
            for name, members in branches.items():
                arrays = {
                    m: branch.array(entry_start=start, entry_stop=start + ENTRIES) for m, branch in members.items()
                }
                arrays = {m: array.refs if "refs" in array.fields else array for m, array in arrays.items()}
                table = awkward.to_dataframe(awkward.zip(arrays)).reset_index()
                for member in table.columns.intersection(["fUniqueID", "Constituents"]):
                    table[member] = table[member].astype(np.int64) & OBJECT_NUMBER
                tables[name] = table
            yield tables

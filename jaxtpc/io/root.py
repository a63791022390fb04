"""ROOT trees, through uproot."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError, extra
from jaxtpc.io.files import reading

ENTRIES = 2000  # at a time
OBJECT_NUMBER = 0xFFFFFF  # the rest of a unique ID names the process that wrote it


def read_collections(path: Path, tree: str, wanted: Mapping[str, Sequence[str]]) -> Iterator[dict[str, pd.DataFrame]]:
    """For some entries at a time: a table of each collection's `wanted` members, with a row for each object.

    `entry` counts from the first of these entries, and `subentry` is the object's place in it. A member that is
    a `TRefArray` must come alone: it gives a row for each reference, which holds the `fUniqueID` of its target.
    """
    uproot, awkward = extra("uproot", "root"), extra("awkward", "root")
    with reading(path), uproot.open({path.resolve(): None}, handler=uproot.MemmapSource) as file:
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

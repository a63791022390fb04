"""Tables of events or results in `.npz`, Parquet or CSV; the file's extension picks the format."""

import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from jaxtpc.errors import InputError, concerning, unknown
from jaxtpc.io.columns import Fields, from_frame, to_frame, without_blank_rows
from jaxtpc.io.csv import read_csv, write_csv
from jaxtpc.io.files import reading, writing

FORMAT_VERSION = 1
METADATA_KEY = "jaxtpc"
SUFFIXES = (".npz", ".parquet", ".csv")


def table_format(path: Path) -> str:
    """The extension of `path`, if it is that of a table."""
    if path.suffix.lower() not in SUFFIXES:
        with concerning(path):
            raise unknown("file extension", path.suffix, SUFFIXES)
    return path.suffix.lower()


def read_table(path: Path, landmarks: Sequence[str] = ("area_0", "area_1")) -> Fields:
    """The named arrays in a file. A CSV file's header is the line with one of the `landmarks`."""
    suffix = table_format(path)
    with reading(path):
        if suffix == ".npz":
            return read_archive(path)[0]
        if suffix == ".parquet":
            table = pq.ParquetFile(path).read()
            _unstamped((table.schema.metadata or {}).get(METADATA_KEY.encode(), "{}"))
            return from_frame(table.to_pandas(integer_object_nulls=True, split_blocks=True))
        return from_frame(without_blank_rows(read_csv(path, landmarks)))


def write_table(path: Path, fields: Fields | pd.DataFrame, metadata: Mapping[str, Any]) -> None:
    """Write named arrays atomically, with `metadata` and the versions wherever the format has room."""
    suffix = table_format(path)
    if suffix == ".npz":
        return write_archive(path, {name: np.asarray(fields[name]) for name in fields}, metadata)
    with writing(path) as temporary:
        if suffix == ".parquet":
            table = pa.Table.from_pandas(to_frame(fields), preserve_index=False, nthreads=1)
            table = table.replace_schema_metadata({METADATA_KEY: _stamped(metadata)})
            pq.write_table(table, temporary, use_dictionary=["status"])
        else:
            write_csv(temporary, to_frame(fields))


def read_archive(path: Path) -> tuple[Fields, dict[str, Any]]:
    """The arrays in an `.npz` archive, and any metadata. An array that needs unpickling is refused."""
    with np.lib.npyio.NpzFile(path, allow_pickle=False) as archive:  # type: ignore[arg-type]
        fields = dict(archive)
    return fields, _unstamped(str(fields.pop(METADATA_KEY, "{}")))


def write_archive(path: Path, fields: Fields, metadata: Mapping[str, Any]) -> None:
    """Write arrays of any shapes as an `.npz` archive, atomically."""
    # Not `np.savez`, which would take a field called "file" for its own argument.
    with writing(path) as temporary, ZipFile(temporary, "w") as archive:
        for name, values in [*fields.items(), (METADATA_KEY, _stamped(metadata))]:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _without_objects(np.asarray(values)))


def _without_objects(values: np.ndarray) -> np.ndarray:
    """Objects would be pickled, so they are stored as text; a missing one is empty."""
    return np.where(pd.isna(values), "", values).astype(str) if values.dtype == object else values


def _stamped(metadata: Mapping[str, Any]) -> str:
    versions = {package: version(package) for package in ("jaxtpc", "jax")}
    return json.dumps({"format_version": FORMAT_VERSION, "versions": versions, **metadata})


def _unstamped(stamp: str | bytes) -> dict[str, Any]:
    metadata = json.loads(stamp)
    if (found := metadata.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise InputError(f"has format version {found}, and this jaxtpc reads up to {FORMAT_VERSION}; upgrade it")
    return metadata

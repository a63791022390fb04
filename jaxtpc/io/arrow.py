"""Parquet files, and Arrow's nested columns as arrays."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jaxtpc.errors import extra
from jaxtpc.io.columns import Fields, canonical, fields_of, to_frame
from jaxtpc.io.files import writing
from jaxtpc.io.pieces import Piece, Request
from jaxtpc.io.stamp import METADATA_KEY, stamped, unstamped

ROW_GROUP = 2**17
BATCH = 4096  # rows that are decoded at a time, which stay in the cache


def parquet_pieces(path: Path, request: Request) -> Iterator[Piece]:
    with pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        schema, about = file.schema_arrow, file.metadata
        unstamped((schema.metadata or {}).get(METADATA_KEY.encode(), "{}"))
        names = [
            field.name for field in schema if request.wanted(canonical(field.name)) or pa.types.is_struct(field.type)
        ]
        groups = (about.row_group(i) for i in range(about.num_row_groups))
        values = sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
        spans = request.spans(about.num_rows, 4 * values)
        batches = file.iter_batches(min(BATCH, max(spans[0].stop, 1)), columns=names or None)
        held = schema.empty_table().select(names or schema.names)
        for span in spans:
            parts, wanted = held.to_batches(), span.stop - span.start
            while sum(map(len, parts)) < wanted:
                parts.append(next(batches))
            held = pa.Table.from_batches(parts, parts[0].schema if parts else held.schema)
            yield Piece(_range_index(schema, span) | from_arrow(held[:wanted]), about.num_rows)
            held = held[wanted:]


def write_parquet(path: Path, fields: Fields | pd.DataFrame, metadata: Mapping[str, Any]) -> None:
    with writing(path) as temporary:
        table = pa.Table.from_pandas(to_frame(fields), preserve_index=False, nthreads=1)
        table = table.replace_schema_metadata({METADATA_KEY: stamped(metadata)})
        pq.write_table(table, temporary, use_dictionary=["status"], row_group_size=ROW_GROUP)


def from_arrow(table: pa.Table) -> Fields:
    """Lists of one length become an axis, and lists of several an array of arrays. The member `pt` of a record
    `particles` becomes the field `particles_pt`."""
    nested = [field.name for field in table.schema if pa.types.is_nested(field.type)]
    flat = table.drop_columns(nested).replace_schema_metadata()
    fields = fields_of(flat.to_pandas(integer_object_nulls=True, split_blocks=True))
    for name in nested:
        fields |= _unnested(canonical(name), table[name].combine_chunks())
    return fields


def from_awkward(members: Mapping[str, Any]) -> Fields:
    """`from_arrow` for Awkward arrays."""
    awkward = extra("awkward", "root")
    return from_arrow(
        pa.table(
            {key: awkward.to_arrow(awkward.to_packed(each), extensionarray=False) for key, each in members.items()}
        )
    )


def _range_index(schema: pa.Schema, span: slice) -> Fields:
    """pandas stores an evenly spaced index, such as the event numbers, only as its ends."""
    indices = (schema.pandas_metadata or {}).get("index_columns", [])
    named = [index for index in indices if isinstance(index, dict) and index["name"]]
    return {canonical(each["name"]): each["start"] + each["step"] * np.arange(span.start, span.stop) for each in named}


def _unnested(name: str, array: pa.Array) -> Fields:
    if pa.types.is_struct(array.type):
        members = zip(array.type, array.flatten(), strict=True)
        return {
            k: v for field, member in members for k, v in _unnested(f"{name}_{canonical(field.name)}", member).items()
        }
    if pa.types.is_map(array.type) or not hasattr(array.type, "value_field"):
        return {name: array.to_numpy(zero_copy_only=False)}
    counts = pc.list_value_length(array).fill_null(0).to_numpy()
    fields = _unnested(name, array.flatten())
    for key, values in fields.items():
        if (counts == counts[:1]).all():
            fields[key] = values.reshape(len(counts), counts.max(initial=0), *values.shape[1:])
        else:
            ends = np.cumsum(counts)
            fields[key] = np.fromiter(map(values.__getitem__, map(slice, ends - counts, ends)), object, len(counts))
    return fields

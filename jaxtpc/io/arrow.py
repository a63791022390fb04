"""Parquet files and folders of them, and Arrow's nested columns as arrays."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jaxtpc.errors import InputError, extra
from jaxtpc.io.cells import verbatim
from jaxtpc.io.columns import Fields, Table, canonical, fields_from, natural_order, to_frame
from jaxtpc.io.files import reading, writing
from jaxtpc.io.pieces import Piece, Request
from jaxtpc.io.stamp import METADATA_KEY, stamped, unstamped

ROW_GROUP = 2**17
BATCH = 4096  # rows that are decoded at a time, which stay in the cache
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def source_files(path: Path) -> list[Path]:
    """The files of a dataset, as Dask and Spark write it: part 10 follows part 9, and their bookkeeping is no part."""
    if not path.is_dir():
        return [path]
    if (path / "_delta_log").exists():
        raise InputError("is a Delta table, whose folder also holds deleted rows; export it as plain Parquet")
    parts = [
        part
        for part in path.rglob("*", recurse_symlinks=True)
        if not part.is_dir() and not any(name.startswith((".", "_")) for name in part.relative_to(path).parts)
        if part.suffix.lower() in (".parquet", ".pq", ".parq") or part.name.startswith("part")
    ]
    if not parts:
        raise InputError("is a folder with no Parquet files; give such a folder, or a file")
    return sorted(parts, key=natural_order)


def parquet_pieces(path: Path, request: Request) -> Iterator[Piece]:
    parts = source_files(path)
    count, values, names = 0, 0, None
    for part in parts:
        with reading(part) if part != path else nullcontext(), pq.ParquetFile(part) as file:
            about, own = file.metadata, set(file.schema_arrow.names) - {"__index_level_0__"}
            unstamped((file.schema_arrow.metadata or {}).get(METADATA_KEY.encode(), "{}"))
            if own != (names := names or own):
                raise InputError(f"differs from {parts[0].name} in the column {min(own ^ names)!r}; give each the same")
            groups = (about.row_group(i) for i in range(about.num_row_groups))
            values += sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
            count += about.num_rows
    spans, keys = request.spans(count, 4 * values), _partition_keys(path, parts)
    size = min(BATCH, max(spans[0].stop, 1))
    tables = (table for part, own in zip(parts, keys, strict=True) for table in _tables(part, own, request, size))
    held = next(tables)
    for span in spans:
        some, wanted = [held], span.stop - span.start
        missing = wanted - len(held)
        while missing > 0:
            some.append(next(tables))
            missing -= len(some[-1])
        try:
            held = pa.concat_tables([table for table in some if len(table)] or some, promote_options="permissive")
        except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
            raise InputError(f"its parts differ in a column's type ({error}); give each the same") from error
        yield Piece(from_arrow(held[:wanted]), count)
        held = held[wanted:]


def write_parquet(path: Path, pieces: Iterable[Table], metadata: Mapping[str, Any], count: int | None = None) -> None:
    tables = (pa.Table.from_pandas(to_frame(piece), preserve_index=False, nthreads=1) for piece in pieces)
    schema = (first := next(tables)).schema.with_metadata({METADATA_KEY: stamped(metadata)})
    with writing(path) as temporary, pq.ParquetWriter(temporary, schema, use_dictionary=["status"]) as writer:
        for table in chain([first], tables):
            writer.write_table(table, ROW_GROUP)


def from_arrow(table: pa.Table) -> Fields:
    """Lists of one length become an axis, and lists of several an array of arrays. The member `pt` of a record
    `particles` becomes the field `particles_pt`."""
    nested = [field.name for field in table.schema if pa.types.is_nested(field.type)]
    floats = [i for i, field in enumerate(table.schema) if pa.types.is_floating(field.type)]  # these need no pandas
    others = table.select(sorted(set(range(table.num_columns)) - set(floats))).drop_columns(nested)
    frame, names = others.replace_schema_metadata().to_pandas(integer_object_nulls=True), table.column_names
    fields = fields_from([*((names[i], table.column(i).to_numpy()) for i in floats), *frame.items()])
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


def _partition_keys(path: Path, parts: list[Path]) -> list[dict[str, pa.Scalar]]:
    """For each part, the columns that its folders hold, such as `run=007123`."""
    folders = [part.relative_to(path).parts[:-1] for part in parts]
    pairs = [[name.split("=", 1) for name in names if "=" in name] for names in folders]
    keys = [{unquote(name): unquote(value) for name, value in own} for own in pairs]
    columns = {}
    for name in dict.fromkeys(chain(*keys)):
        cells = [own.get(name, "").replace(NO_PARTITION, "") for own in keys]
        columns[name] = pa.array(verbatim(canonical(name), pa.chunked_array([cells]), "."))
    return [{name: column[i] for name, column in columns.items()} for i in range(len(parts))]


def _tables(part: Path, keys: Mapping[str, pa.Scalar], request: Request, size: int) -> Iterator[pa.Table]:
    """An empty table, then `size` rows at a time. pandas stores an evenly spaced index only as its ends."""
    with pq.ParquetFile(part, buffer_size=2**16, pre_buffer=False) as file:
        schema, start = file.schema_arrow, 0
        names = [each.name for each in schema if pa.types.is_struct(each.type) or request.wanted(canonical(each.name))]
        indices = (schema.pandas_metadata or {}).get("index_columns", [])
        ranges = {index["name"]: index for index in indices if isinstance(index, dict) and index["name"]}
        empty = pa.RecordBatch.from_pylist([], schema).select(names or schema.names)
        for batch in chain([empty], file.iter_batches(size, columns=names or None)):
            table, rows = pa.Table.from_batches([batch]), start + np.arange(len(batch))
            added = {name: index["start"] + index["step"] * rows for name, index in ranges.items()}
            for name, column in (added | {name: pa.repeat(key, len(rows)) for name, key in keys.items()}).items():
                table = table if name in schema.names else table.append_column(str(name), pa.array(column))
            yield table
            start += len(rows)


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

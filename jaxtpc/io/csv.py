"""CSV and TSV tables, as programs and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from jaxtpc.errors import InputError, concerning
from jaxtpc.io.columns import Fields, canonical, fields_of, to_frame
from jaxtpc.io.files import open_text, writing
from jaxtpc.io.limits import check_size
from jaxtpc.io.pieces import Piece, Request

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 1000  # lines
_MOST_ROWS = 2**14  # at a time, since text takes far more room than numbers
_FORMULA = r"^([=+\-@\t\r])"
_TOTAL = re.compile(rf"""[{_SEPARATORS} "']*(grand )?(total|sum)s?\b""", re.IGNORECASE)


def csv_pieces(path: Path, request: Request) -> Iterator[Piece]:
    if not request.rows:
        check_size(path.stat().st_size)
    with open_text(path) as file:
        start = list(islice(file, _HEADER_WITHIN))
        index, separator = _find_header(start, request)
        header, lines = start[index].lstrip("\ufeff# "), chain(start[index + 1 :], file)
        rows, first = request.rows and min(request.rows, _MOST_ROWS), 0
        block = _block(lines, rows)
        while True:
            following = _block(lines, rows)
            is_last = not any(_has_values(line) for line in following)
            with concerning(f"counting from row {first}") if first else nullcontext():
                frame = _parsed(header, _without_footer(block, header, separator) if is_last else block, separator)
                yield Piece(fields_of(_without_blank_rows(frame)), None)
            if not following:
                return
            block, first = following, first + len(frame)


def write_csv(path: Path, fields: Fields | pd.DataFrame, _: Mapping[str, Any]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    frame = to_frame(fields)
    text = [
        name for name, column in frame.items() if pd.api.types.infer_dtype(column) in ("string", "categorical", "bytes")
    ]
    frame = frame.assign(
        **{name: frame[name].astype("string").str.replace(_FORMULA, r"'\1", regex=True) for name in text}
    )
    frame = frame.rename(columns=lambda name: re.sub(_FORMULA, r"'\1", name))
    options = pyarrow.csv.WriteOptions(delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
    with writing(path) as temporary:
        pyarrow.csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), temporary, options)


def _find_header(lines: list[str], request: Request) -> tuple[int, str]:
    """The line that holds a landmark, and the character beside it, which is the separator."""
    name, separators = rf"""[ "']*(?:{request.landmark_pattern})[ "']*""", f"([{_SEPARATORS}])"
    beside = re.compile(rf"(?:^\W?|(?<=[{_SEPARATORS}])){name}{separators}|(?:{separators}|^\W?){name}$", re.IGNORECASE)
    found = [(index, match) for index, line in enumerate(lines) if (match := beside.search(line))]
    if not found:
        raise InputError(f"no header line with a column {request.landmarks[-1]!r}; name the columns")
    # A comment may mention the columns; it is the header only if nothing else is.
    index, match = min(found, key=lambda pair: lines[pair[0]].startswith("#"))
    return index, match[1] or match[2] or ","


def _block(lines: Iterator[str], rows: int | None) -> list[str]:
    """So many lines, and more if the last ends within quotes."""
    block = list(islice(lines, rows))
    quotes = sum(line.count('"') for line in block)
    while quotes % 2 and (line := next(lines, "")):
        block.append(line)
        quotes += line.count('"')
    return block


def _has_values(line: str) -> bool:
    return bool(line.strip(f'{_SEPARATORS} "\n\x1a'))


def _without_footer(block: list[str], header: str, separator: str) -> list[str]:
    """Without the blank rows and the row of totals that may end a sheet."""
    while block and (not _has_values(block[-1]) or _TOTAL.match(block[-1]) or block[-1].startswith("#")):
        block.pop()
    names, *last = csv.reader([header, *block[-1:]], delimiter=separator)
    if last and len(last[0]) < len(names) and not block[-1].count('"') % 2:
        raise InputError("its last row has fewer values than the header has names; check that it is not cut short")
    return block


def _parsed(header: str, block: list[str], separator: str) -> pd.DataFrame:
    body = (header.rstrip("\n") + "\n" + "".join(block)).replace("−", "-").replace("\xa0", " ")
    layout: dict[str, Any] = {"sep": separator, "skipinitialspace": True}
    # Read apart from the rest, since pandas would rename a repeated column and hide it.
    names = pd.read_csv(StringIO(header), header=None, nrows=1, dtype=str, na_filter=False, **layout).iloc[0]
    frame = pd.read_csv(
        StringIO(body), decimal=_decimal(body, separator), dtype_backend="numpy_nullable", low_memory=False, **layout
    )
    if not isinstance(frame.index, pd.RangeIndex):
        raise InputError("its rows hold more values than the header has names; name every column")
    if re.search(rf'(?m)(?:^|[{separator}])[ "]*0\d', body):  # an identifier such as strax's run "007123" is text
        whole = [i for i, dtype in enumerate(frame.dtypes) if dtype.kind in "iu"]
        for name, column in pd.read_csv(StringIO(body), usecols=whole, dtype=str, **layout).items():
            if column.str.match(r"0\d").any():
                frame[name] = column
    return frame.set_axis(names, axis=1)


def _decimal(body: str, separator: str) -> str:
    if separator == "," or "," not in body:
        return "."
    comma, point = (
        re.search(rf'(?m)(?:^|[{separator}])[ "]*([-+]?{number}(?:[eE][-+]?\d+)?)[ "]*(?:$|[{separator}])', body)
        for number in (r"\d*,\d+", r"[\d,]*(?:\.\d|\d \d{3},)[\d,]*")
    )
    if comma and point:
        raise InputError(
            f"has numbers such as {comma[1]!r} and {point[1]!r}; use one decimal mark, and none for thousands"
        )
    return "," if comma else "."


def _without_blank_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """In a table of nothing but areas, a row of empty cells is how an event with no data is written."""
    only_areas = all(re.fullmatch(r"(\w*area\w*_\d+)?", canonical(name)) for name in frame.columns) and frame.columns[0]
    return frame if only_areas else frame.dropna(how="all")

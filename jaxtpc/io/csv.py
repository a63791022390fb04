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
_TOTAL = re.compile(rf"""[{_SEPARATORS} "']*(grand )?(total|sum|summe|gesamt|mean|average)s?\b""", re.IGNORECASE)


def csv_pieces(path: Path, request: Request) -> Iterator[Piece]:
    if not request.rows:
        check_size(path.stat().st_size)
    with open_text(path) as file:
        start = list(islice(file, _HEADER_WITHIN))
        index, separator = _find_header(start, request)
        header, lines = start[index].lstrip("\ufeff# "), chain(start[index + 1 :], file)
        rows, first, decimal = request.rows and min(request.rows, _MOST_ROWS), 0, "."
        block = _block(lines, rows)
        while True:
            following = _block(lines, rows)
            is_last = not any(_has_values(line) for line in following)
            with concerning(f"counting from row {first}") if first else nullcontext():
                body = _body(header, _without_footer(block) if is_last else block, separator)
                decimal = _decimal(body, separator, decimal)
                frame = _parsed(body, separator, decimal)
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
        raise InputError(
            f"no header line with a column {request.landmarks[-1]!r}; name the columns, and part them by commas, "
            "semicolons or tabs"
        )
    # A comment or a title may mention a column. The header is the first such line that numbers follow.
    headers = [(index, match[1] or match[2] or ";") for index, match in found]
    return min(headers, key=lambda pair: (lines[pair[0]].startswith("#"), _precedes_text(lines, pair[0])))


def _precedes_text(lines: list[str], index: int) -> bool:
    following = next(filter(_has_values, lines[index + 1 :]), "0")
    return not re.search(rf"(^|[{_SEPARATORS}])[ \"]*[-+−.]?\d", following)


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


def _without_footer(block: list[str]) -> list[str]:
    """Without the blank rows and the totals that may end a sheet."""
    while block and (not _has_values(block[-1]) or _TOTAL.match(block[-1]) or block[-1].startswith("#")):
        block.pop()
    return block


def _body(header: str, block: list[str], separator: str) -> str:
    """The text of a table, once each row is known to have a value for each name."""
    if any('"' in line for line in block):
        widths = [len(row) for row in csv.reader(filter(str.strip, block), delimiter=separator) if any(row)]
    else:
        widths = [line.count(separator) + 1 for line in block if _has_values(line)]
    names = len(next(csv.reader([header], delimiter=separator)))
    if set(widths) == {names + 1} and all(line.rstrip(" \n").endswith(separator) for line in block if line.strip()):
        header, names = header.rstrip("\n") + separator, names + 1
    named = len(next(csv.reader([header.rstrip(f"{separator} \n")], delimiter=separator)))
    for row, width in enumerate(widths):
        if width > names:
            raise InputError(f"row {row} holds more values than the header has names; name every column")
        if width < named:
            raise InputError(f"row {row} has fewer values than the header has names; check that it is not cut short")
    return (header.rstrip("\n") + "\n" + "".join(block)).replace("−", "-").replace("\xa0", " ")


def _parsed(body: str, separator: str, decimal: str) -> pd.DataFrame:
    layout: dict[str, Any] = {"sep": separator, "skipinitialspace": True}
    # Read apart from the rest, since pandas would rename a repeated column and hide it.
    names = pd.read_csv(
        StringIO(body.partition("\n")[0]), header=None, nrows=1, dtype=str, na_filter=False, **layout
    ).iloc[0]
    frame = pd.read_csv(StringIO(body), decimal=decimal, dtype_backend="numpy_nullable", low_memory=False, **layout)
    if not isinstance(frame.index, pd.RangeIndex):
        raise InputError("its rows hold more values than the header has names; name every column")
    if re.search(rf'(?m)(?:^|[{separator}])[ "]*0\d', body):  # an identifier such as strax's run "007123" is text
        whole = [i for i, dtype in enumerate(frame.dtypes) if dtype.kind in "iu"]
        for name, column in pd.read_csv(StringIO(body), usecols=whole, dtype=str, **layout).items():
            if column.str.match(r"0\d").any():
                frame[name] = column
    return frame.set_axis(names, axis=1)


def _decimal(body: str, separator: str, so_far: str) -> str:
    if separator == "," or "," not in body:
        return so_far
    comma, point = (
        re.search(rf'(?m)(?:^|[{separator}])[ "]*([-+]?{number}(?:[eE][-+]?\d+)?)[ "]*(?:$|[{separator}])', body)
        for number in (r"\d*,\d+", r"[\d,]*(?:\.\d|\d \d{3},)[\d,]*")
    )
    if comma and point:
        raise InputError(
            f"has numbers such as {comma[1]!r} and {point[1]!r}; use one decimal mark, and none for thousands"
        )
    thousands = r"(?<![\d,])[1-9]\d{0,2},\d{3}(?![\deE])"
    if comma and so_far == "." and separator != ";" and not re.search(r"\d,\d", re.sub(thousands, "", body)):
        raise InputError(
            f"{comma[1]!r} may hold a decimal comma or a mark for thousands; write it with a point, or bare"
        )
    return "," if comma else so_far


def _without_blank_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """In a table of nothing but areas, a row of empty cells is how an event with no data is written."""
    only_areas = all(re.fullmatch(r"(\w*area\w*_\d+)?", canonical(name)) for name in frame.columns) and frame.columns[0]
    return frame if only_areas else frame.dropna(how="all")

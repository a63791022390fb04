"""CSV and TSV tables, as programs and spreadsheets save them. Arrow parses and writes the rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from jaxtpc.errors import InputError, concerning
from jaxtpc.io.cells import marked_number, measured, verbatim
from jaxtpc.io.columns import MISSING, Table, canonical, fields_from, is_identifier, to_frame
from jaxtpc.io.files import format_of, open_bytes, open_text, writing
from jaxtpc.io.limits import LIMITS, check_limit, check_size
from jaxtpc.io.names import LOG
from jaxtpc.io.pieces import Piece, Request
from jaxtpc.io.sheets import MOST_TOTALS, Totals, find_header, has_values, may_be_total

_LINE = "characters in a line"
_HEADER_WITHIN = 1000  # lines
_MOST_TEXT = 2**25  # characters in a piece
_COMMENT = "# ", "##"
_OPEN_QUOTE = re.compile(r'(^|[,;\t|] *)"([^"]|"")*$')
_FORMULA = r"^([=@\t\r]|[+\-](?:$|.*[^\d.]))"  # a signed number is no formula


class _Parser:
    """The columns of one file that a request wants, by their place. It remembers the file's decimal mark."""

    def __init__(self, header: str, first_row: str, separator: str, request: Request) -> None:
        self.separator, self._examples = separator, dict[str, str]()
        names, cells = [canonical(name) for name in self.cells(header)], self.cells(first_row)
        # A sheet may end its header, or its rows, with empty cells.
        named = max((place + 1 for place, name in enumerate(names) if name), default=0)
        is_padded = len(cells) >= named and not "".join(cells[len(names) :]).strip()
        self.width, self._header_width = len(cells) if is_padded else len(names), len(names)
        self.names = {place: name for place, name in enumerate(names) if name and request.wanted(name)}
        self.copied = {place for place, name in self.names.items() if request.copies(name)}
        self._is_spaced = f'{separator} "' in header + first_row
        # In a table of nothing but areas, a row of empty cells is how an event with no data is written.
        self._only_areas = all(re.fullmatch(r"\w*area\w*_\d+", name) for name in names[:named])

    def cells(self, line: str) -> list[str]:
        return next(csv.reader([line], delimiter=self.separator, skipinitialspace=True), [])

    def is_row(self, line: str) -> bool:
        """A line such as `#7,1.5,2` is no comment, if it has a cell for each column."""
        if has_values(line) and not line.startswith("#"):
            return True
        return line.count(self.separator) + 1 >= max(self.width, 2) and (self._only_areas or line.startswith("#"))

    def __call__(self, rows: list[str]) -> dict[int, np.ndarray]:
        text = "".join(rows)
        if self._is_spaced:  # Arrow knows a quote only at the start of a cell
            text = re.sub(rf'(?<=[{self.separator}]) +(?="[^"])', "", text)
        read = cache(partial(self._table, text.encode() or b"\n"))
        for mark, other in [(",", "."), (".", ",")] if self.separator != "," else []:
            if mark not in self._examples and mark in text:
                columns = (column for place, column in read(other).items() if place not in self.copied)
                self._examples |= {mark: found} if (found := marked_number(columns, mark, self.separator)) else {}
        if len(self._examples) > 1:
            both = " and ".join(repr(self._examples[mark]) for mark in ",.")
            raise InputError(f"has numbers such as {both}; use one decimal mark, and none for thousands")
        decimal = next(iter(self._examples), ".")
        return {
            place: verbatim(self.names[place], column, decimal) if place in self.copied else measured(column, decimal)
            for place, column in read(decimal).items()
        }

    def _table(self, text: bytes, decimal: str) -> dict[int, pa.ChunkedArray]:
        padding, uneven = range(self._header_width, self.width), list[pyarrow.csv.InvalidRow]()
        places = list(map(str, range(self.width)))
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text),
            pyarrow.csv.ReadOptions(column_names=places, use_threads=False, block_size=2 * LIMITS[_LINE]),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=b'"' in text,
                invalid_row_handler=lambda row: uneven.append(row) or "skip",  # type: ignore[func-returns-value]
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=[places[place] for place in [*self.names, *padding]],
                column_types={places[place]: pa.string() for place in self.copied},
                null_values=MISSING,
                decimal_point=decimal,
            ),
        )
        row = f"row {uneven[0].number - 1}" if uneven else "a row"
        if uneven and uneven[0].actual_columns < self.width:
            raise InputError(f"{row} has fewer values than the header has names; check that it is not cut short")
        if uneven or any(str(cell or "").strip() for i in padding for cell in table[str(i)].unique().to_pylist()):
            raise InputError(f"{row} has more values than the header has names; name every column")
        return dict(zip(self.names, table.columns, strict=False))


def csv_pieces(path: Path, request: Request) -> Iterator[Piece]:
    if not request.rows:
        check_size(path.stat().st_size)
    with open_text(path) as file:
        records = _records(file)
        start = _taken(records, _HEADER_WITHIN, _MOST_TEXT)
        index, separator = find_header(start, request)
        first_row = next((row for row in start[index + 1 :] if has_values(row) and row[0] != "#"), "")
        parse = _Parser(start[index].lstrip("\ufeff# "), first_row, separator, request)
        body = (row for row in chain(start[index + 1 :], records) if not row.startswith(_COMMENT))
        totals, first = Totals(parse.copied), 0
        for block, footer in _blocks(filter(parse.is_row, body), request.rows):
            with concerning(f"counting from row {first}") if first else nullcontext():
                totals.add(columns := parse(block))
                events = []
                for row in footer or ():
                    if totals.are_in(parse.cells(row), parse.width):
                        LOG.info("Skipped a row of totals at the end of %s: %.40s", path, row.strip())
                    else:
                        events.append(row)
                        totals.add(parse([row]) if len(parse.cells(row)) == parse.width else {})
                if footer is not None:
                    totals.check_last_row()
                columns = parse(block + events) if events else columns
                yield Piece(fields_from((parse.names[place], values) for place, values in columns.items()), None)
            first += len(block)


def write_csv(path: Path, pieces: Iterable[Table], _: Mapping[str, Any], count: int | None = None) -> None:
    delimiter = "\t" if format_of(path) == ".tsv" else ","
    with writing(path) as temporary, open_bytes(temporary, "wb") as file:
        for index, piece in enumerate(pieces):
            table = pa.Table.from_pandas(_as_text(to_frame(piece)), preserve_index=False)
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not index, delimiter=delimiter))


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. The run 2.0 keeps its point."""
    text = {
        name: column.astype("string").str.replace(f"(?s){_FORMULA}", r"'\1", regex=True)
        for name, column in frame.items()
        if pd.api.types.infer_dtype(column) in ("string", "categorical", "bytes")
    }
    labels = [name for name in frame if name.startswith(("run", "event")) and is_identifier(name)]
    text |= {name: frame[name].astype("string") for name in labels if frame[name].dtype.kind == "f"}
    return frame.assign(**text).rename(columns=lambda name: re.sub(_FORMULA, r"'\1", name))


def _records(file: TextIO) -> Iterator[str]:
    """The lines, with those that end inside a quoted cell joined to the next."""
    lines = iter(partial(file.readline, LIMITS[_LINE] + 1), "")
    for line in lines:
        if '"' in line and line.count('"') % 2 and not line.startswith(_COMMENT) and _OPEN_QUOTE.search(line):
            for following in lines:
                check_limit(_LINE, len(line := line + following))
                if following.count('"') % 2:
                    break
            else:
                raise InputError(f"a quote is never closed, in {line[:40]!r}; check that it is not cut short")
        check_limit(_LINE, len(line))
        yield line


def _taken(lines: Iterator[str], count: int | None, most_text: float) -> list[str]:
    taken, size = [], 0
    for line in islice(lines, count):
        taken.append(line)
        if (size := size + len(line)) > most_text:
            check_size(size)
            break
    return taken


def _blocks(rows: Iterator[str], count: int | None) -> Iterator[tuple[list[str], list[str] | None]]:
    """So many rows at a time. With the last block, and apart from it, come the final rows that may be totals."""
    take = partial(_taken, rows, count, _MOST_TEXT if count else LIMITS["bytes, once decompressed, to hold at a time"])
    block = take()
    while following := take():
        if len(following) <= MOST_TOTALS and all(map(may_be_total, following)):
            block += following
        else:
            yield block, None
            block = following
    footer: list[str] = []
    while block and len(footer) < MOST_TOTALS and (may_be_total(block[-1]) or not has_values(block[-1])):
        footer[:0] = filter(has_values, [block.pop()])
    yield block, footer

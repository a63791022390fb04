"""The values in a text table's cells: numbers with either decimal mark, and identifiers that lose nothing."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtpc.errors import InputError
from jaxtpc.io.columns import MISSING, is_identifier

_EXPONENT = r"(?:[eE][-+]?\d+)?"
# Numbers that show which mark a file uses. Any mark for thousands counts as a point.
_MARKED = {",": rf"[-+−]?\d*,\d+{_EXPONENT}", ".": rf"[-+−]?[\d,]*(?:\.\d|\d\s\d{{3}},)[\d,]*{_EXPONENT}"}
_WHOLE = r"0|-?[1-9]\d*"
_SAVETXT = r"-?\d\.\d{18}e[-+]\d+"
_NO_NUMBER = r"|-?inf|nan|NaN"


def marked_number(columns: Iterable[pa.ChunkedArray], mark: str, separator: str) -> str | None:
    """A number with this decimal `mark`, from the columns that are text when they are read with the other."""
    doubtful, thousands = None, rf"[-+−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"
    for column in (_trimmed(column) for column in columns if pa.types.is_string(column.type)):
        if len(found := column.filter(_matches(column, _MARKED[mark]))):
            # Semicolons go with a decimal comma. A point is in doubt only beside numbers such as 980.
            in_doubt = separator != ";" if mark == "," else separator == ";" and _any_match(column, r"\d+")
            if not (in_doubt and _all_match(found, thousands)):
                return found[0].as_py()
            doubtful = doubtful or found[0].as_py()
    if doubtful:
        name = "comma" if mark == "," else "point"
        raise InputError(
            f"{doubtful!r} may hold a decimal {name} or a mark for thousands; write it bare, or with more decimals"
        )
    return None


def measured(column: pa.ChunkedArray, decimal: str) -> np.ndarray:
    """A column that Arrow has typed. Text is numbers if only spaces or a typeset minus stood in the way."""
    if pa.types.is_string(column.type):
        column = _trimmed(column)
        column = pc.if_else(pc.is_in(column, pa.array(MISSING)), None, column)
        column = _with_plain_marks(column, decimal)
    if column.type in (pa.string(), pa.null()):
        with suppress(pa.ArrowInvalid):
            column = column[:1].cast(pa.float64()) and column.cast(pa.float64())
    return column.to_numpy()


def verbatim(name: str, column: pa.ChunkedArray, decimal: str) -> np.ndarray:
    """Text that goes to the output: it stays text, unless its numbers would be written the same again. A column
    that names no run or event may also hold numbers of one format, such as 1.50 and 2.25.

    >>> [verbatim("run", pa.chunked_array([cells]), ".").tolist() for cells in (["7", "8"], ["1.10", "12E4"])]
    [[7, 8], ['1.10', '12E4']]
    """
    cells = _trimmed(column)
    if pc.any(pc.match_substring(cells, "\ufffd")).as_py():
        raise InputError(f"{name!r} holds a character that cannot be decoded; save the file as UTF-8")
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    if _all_match(cells, _WHOLE):
        for kind in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                whole = cells.cast(kind)
                return np.array(whole.to_pylist(), object) if whole.null_count else whole.to_numpy()
        return cells.to_numpy()
    is_label = (is_identifier(name) and "time" not in name) or name.endswith("id")
    if not is_label and _all_match(cells, "(?i:true|false)"):
        return cells.cast(pa.bool_()).to_numpy()
    pointed = cells
    if not is_label:
        pointed = _with_plain_marks(cells, decimal)
        if _any_match(pointed, r"-?\d+\.\d*[1-9]") and not _any_match(pointed, r".*\.\d+0"):  # a measured quantity
            pointed = pc.if_else(pc.is_in(pointed, pa.array(MISSING)), None, pointed)
    return pointed.cast(pa.float64()).to_numpy() if _are_floats(pointed.drop_null(), is_label) else cells.to_numpy()


def _are_floats(cells: pa.ChunkedArray, is_label: bool) -> bool:
    if not _all_match(cells, rf"-?(?:0|[1-9]\d{{0,14}})(?:\.\d+)?(?:[eE][-+]\d+)?{_NO_NUMBER}"):
        return False
    if _all_match(cells, f"{_SAVETXT}|nan") and _any_match(cells, _SAVETXT):
        return True
    if not is_label:
        first = cells.filter(pc.match_substring(cells, "."))[:1].to_pylist()
        decimals = len(re.sub(r".*\.|[eE].*", "", first[0])) if first else 1
        fixed, shortest = rf"-?\d+\.\d{{{min(decimals, 99)}}}", r"-?\d+(?:\.\d*[1-9])?"
        if any(_all_match(cells, f"{form}{_EXPONENT}{_NO_NUMBER}") for form in (fixed, shortest)):
            return True
    values = cells.cast(pa.float64()).to_numpy()
    return bool((values.astype(str) == cells.to_numpy()).all() and not (is_label and np.isnan(values).any()))


def _with_plain_marks(cells: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    return pc.replace_substring(pc.replace_substring(cells, "−", "-"), decimal, ".")


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim_whitespace(column)


def _matches(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _any_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(_matches(cells, pattern)).as_py())


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return all(pc.all(_matches(some, pattern), min_count=0).as_py() for some in (cells[:16], cells))

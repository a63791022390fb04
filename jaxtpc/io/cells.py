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
_FLOAT = r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]\d+)?|-?inf|nan|NaN"
_LOST_DIGITS = r".*\.\d+0(?:[eE].*)?|.*[1-9](?:\.?\d){17}.*"  # a trailing zero, or more than a float holds
_SAVETXT = "%.18e"
_NO_IDS = "valid", "centroid", "grid"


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
    """A column that Arrow has typed. Text is numbers or booleans if only spaces or a typeset minus stood in the way."""
    if pa.types.is_string(column.type):
        column = _trimmed(column)
        column = pc.if_else(pc.is_in(column, pa.array(MISSING)), None, column)
        column = _with_plain_marks(column, decimal)
    for kind in (pa.float64(), pa.bool_()) if column.type in (pa.string(), pa.null()) else ():
        with suppress(pa.ArrowInvalid):
            column[:1].cast(kind)  # a cast of much text is slow to fail
            return column.cast(kind).to_numpy()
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
    is_label = (is_identifier(name) and "time" not in name) or (name.endswith("id") and not name.endswith(_NO_IDS))
    if not is_label and _all_match(cells, "(?i:true|false)"):
        return cells.cast(pa.bool_()).to_numpy()
    pointed = cells
    if not is_label:
        pointed = _with_plain_marks(cells, decimal)
        if _any_match(pointed, r"-?\d+\.\d*[1-9]") and not _any_match(pointed, _LOST_DIGITS):  # a measured quantity
            pointed = pc.if_else(pc.is_in(pointed, pa.array(MISSING)), None, pointed)
    return pointed.cast(pa.float64()).to_numpy() if _are_floats(pointed.drop_null(), is_label) else cells.to_numpy()


def _are_floats(cells: pa.ChunkedArray, is_label: bool) -> bool:
    """Whether they lose no digit as floats, or one format writes them all again."""
    if not _all_match(cells, _FLOAT):
        return False
    if not (is_label or _any_match(cells, _LOST_DIGITS)):
        return True
    text, values = cells.to_numpy(), cells.cast(pa.float64()).to_numpy()
    text, values = (text, values) if is_label else (text[values == values], values[values == values])
    found = re.search(r"\.(\d{,99})([eE]?)", "".join(text[:1]))
    forms = ["%s", _SAVETXT] + ([f"%.{len(found[1])}{found[2] or 'f'}"] if found and not is_label else [])
    return not np.isnan(values).all() and any((np.strings.mod(form, values) == text).all() for form in forms)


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

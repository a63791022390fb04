"""What a sheet holds around its table: titles above the header, and totals below the rows."""

import re
from collections.abc import Collection, Mapping, Sequence
from math import isclose, isfinite, nan

import numpy as np

from jaxtpc.errors import InputError
from jaxtpc.io.pieces import Request

SEPARATORS = ",;\t|"
MOST_TOTALS, FEWEST_SUMMED = 8, 4  # rows
_WORD = r"(?:grand )?(?:(?P<sum>total|sum|summe|gesamt)|(?P<mean>mean|average)|median|std|stdev|min|max|count)s?\b"
_LABEL = re.compile(rf"'?{_WORD}(\s*[:(].*)?", re.IGNORECASE)
_LABELLED = re.compile(rf"""(?:^|[{SEPARATORS}])[ "']*{_WORD}""", re.IGNORECASE)


def find_header(lines: Sequence[str], request: Request) -> tuple[int, str]:
    """The line that holds a landmark, and the character beside it, which is the separator."""
    name, separators = rf"""[ "']*(?:{request.landmark_pattern})[ "']*""", f"([{SEPARATORS}])"
    beside = re.compile(rf"(?:^\W?|(?<=[{SEPARATORS}])){name}{separators}|(?:{separators}|^\W?){name}$", re.IGNORECASE)
    found = ((index, match[1] or match[2] or ";") for index, line in enumerate(lines) if (match := beside.search(line)))
    # A comment or a title may mention a column. The header is the first such line that numbers follow.
    ranked = []
    for index, separator in found:
        ranked.append((lines[index].startswith("#"), _precedes_text(lines, index), index, separator))
        if not any(ranked[-1][:2]):
            break
    if not ranked:
        raise InputError(
            f"no header line with a column {request.landmarks[-1]!r}; name the columns, and part them by commas, "
            "semicolons or tabs"
        )
    return min(ranked)[2:]


def has_values(line: str) -> bool:
    return bool(line.strip(f'{SEPARATORS} "\n\x1a'))


def may_be_total(line: str) -> bool:
    return bool(_LABELLED.search(line))


class Totals:
    """Of the rows so far: the sum, the count and the last value of each column that is read, by its place. The
    `identifiers` are no evidence of a total, since event 3 follows 1 and 2."""

    def __init__(self, identifiers: Collection[int]) -> None:
        self._identifiers, self._in_footer = identifiers, False
        self._columns: dict[int, tuple[float, int, float]] = {}

    def add(self, columns: Mapping[int, np.ndarray]) -> None:
        for place, values in columns.items():
            total, count, _ = self._columns.get(place, (0, 0, nan))
            if len(values) and values.dtype.kind in "fiu":
                known = values == values
                self._columns[place] = total + values.sum(dtype=float, where=known), count + known.sum(), values[-1]
            elif len(values):
                self._columns[place] = nan, 0, nan

    def are_in(self, cells: Sequence[str], width: int) -> bool:
        """Whether a last row, in a table of this `width`, sums up those above it. A label alone does not show that,
        since an event may be called "sum peak": its numbers must add up too, or it must follow a row that does."""
        labels = {place: match for place, cell in enumerate(cells) if (match := _LABEL.match(cell.strip()))}
        if not labels:
            return False
        place, label = min(labels.items())
        is_bare, numbers = label.end() == len(label.string), list(map(_number, cells))
        among_numbers = is_bare and isfinite(self._columns.get(place, [nan])[0])
        # A number that repeats the one above it is no evidence, unless it is a 0 in a column whose sum is not.
        adds_up = [
            isclose(
                value,
                total if label["sum"] else total / count if label["mean"] else nan,
                rel_tol=0.01,
                abs_tol=0.5 if among_numbers else 0.006,  # a sheet saves its numbers as rounded as it shows them
            )
            for column, (total, count, last) in self._columns.items()
            if count and column not in self._identifiers and column < len(cells)
            if isfinite(value := numbers[column]) and (value != last or value == 0 != total)
        ]
        if self._in_footer and is_bare:
            return True
        if not adds_up:
            return among_numbers or (not any(map(isfinite, numbers)) and (is_bare or len(cells) < width))
        self._in_footer = 2 * sum(adds_up) > len(adds_up)
        if among_numbers and not self._in_footer:
            raise InputError(
                f"its last row {label.string!r} does not sum up those above it; remove it, or if it is an event, "
                "give it a number as they have"
            )
        return self._in_footer

    def check_last_row(self) -> None:
        """Refuse sums that have no label, or one that is not known here."""
        is_sum = [
            isclose(total, 2 * last, rel_tol=1e-3)
            for column, (total, count, last) in self._columns.items()
            if count > FEWEST_SUMMED and column not in self._identifiers and isfinite(last) and (total or last)
        ]
        if sum(is_sum) >= max(2, 0.9 * len(is_sum)):
            raise InputError("its last row is the sum of those above it; remove it, or label it 'Total'")


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return nan


def _precedes_text(lines: Sequence[str], index: int) -> bool:
    following = next(filter(has_values, lines[index + 1 :]), "0")
    return not re.search(rf"(^|[{SEPARATORS}])[ \"]*[-+−.]?\d", following)

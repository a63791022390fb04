"""Columns that have one of our names in another spelling or unit, and columns that only resemble one."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from jaxtpc.errors import InputError
from jaxtpc.io.columns import canonical, numbers, squeezed

LOG = logging.getLogger("jaxtpc.input")
# For each of our units, the size of the others in it.
UNITS: dict[str, dict[str, float]] = {
    "": {},
    "ns": {"ps": 1e-3, "ns": 1, "nsec": 1, "us": 1e3, "mus": 1e3, "usec": 1e3, "ms": 1e6, "s": 1e9, "sec": 1e9},
    "cm": {"mm": 0.1, "cm": 1, "m": 100},
    "pe": {"pe": 1},
    "fractions": {"percent": 0.01, "pct": 0.01},
    "pb": {"fb": 1e-3, "pb": 1, "nb": 1e3, "ub": 1e6, "mb": 1e9},
}
MISSPELT = 0.8  # the share of its letters that a name keeps after one slip
MOST_LISTED = 40
REMEDY = "If it is, rename it (--rename '{0}={1}'); if not, leave it out (--ignore '{0}')"


class Name(NamedTuple):
    """Patterns over a column's letters and digits. One that is the `same` is read, in any unit like our `unit`. One
    that is `doubtful`, or a misspelling, is refused, unless the table has the name itself or one of those `instead`."""

    same: str
    unit: str = ""
    doubtful: str = ""
    instead: tuple[str, ...] = ()


class Source(NamedTuple):
    """The `column` that holds one of our fields, and the `unit` that its name states, of this `size` in ours."""

    column: str
    unit: str = ""
    size: float = 1

    def of(self, table: Mapping[str, Any]) -> Any:
        """Its values, in our unit."""
        values = table[self.column]
        if self.size == 1 or np.asarray(values).dtype.kind == "m":  # a duration carries its own unit
            return values
        return numbers(self.column, values, np.float64) * self.size


def sources_of(
    columns: Iterable[str], names: Mapping[str, Name], claimed: Collection[str] = (), remedy: str = REMEDY
) -> dict[str, Source]:
    """The column for each of the `names` that has one. The `claimed` columns have another use, and raise no doubt.

    >>> sources_of(["Drift Time [µs]", "energy"], {"drift_time": Name("drifttime", "ns")})
    {'drift_time': Source(column='Drift Time [µs]', unit='us', size=1000.0)}
    """
    columns, found = list(columns), dict[str, Source]()
    for ours, name in names.items():
        fitting = [source for column in columns if (source := spelt(column, name))]
        fitting = [source for source in fitting if source.column == ours] or fitting
        if len(fitting) > 1:
            first, second, *_ = (source.column for source in fitting)
            raise InputError(f"both {first!r} and {second!r} may be {ours!r}. {remedy.format('COLUMN', ours)}")
        found |= dict.fromkeys([ours], fitting[0]) if fitting else {}
    spare = [column for column in columns if column not in claimed and column not in {s.column for s in found.values()}]
    for ours, name in names.items():
        if not found.keys() & {ours, *name.instead}:
            for column in filter(lambda column: _is_doubtful(column, ours, name), spare):
                unit = f" in {name.unit}" if name.unit else ""
                raise InputError(f"column {column!r} may or may not be {ours!r}{unit}. {remedy.format(column, ours)}")
    return found


def is_spelling(column: str, names: Mapping[str, Name]) -> bool:
    return any(spelt(column, name) for name in names.values())


def resembles(column: str, names: Mapping[str, Name]) -> bool:
    """Whether `sources_of` would read or might refuse this column."""
    return is_spelling(column, names) or any(_is_doubtful(column, *pair) for pair in names.items())


def log_reading(path: object, rows: int, sources: Mapping[str, Source], unread: Iterable[str]) -> None:
    read = [
        ours if column == ours else f"{column} as {ours}" + (f" (from {unit})" if size != 1 else "")
        for ours, (column, unit, size) in sources.items()
    ]
    left = dict.fromkeys(re.sub(r"_\d+$", "_*", name) for name in unread)
    LOG.info("Read %s rows of %s: %s. Left unread: %s.", f"{rows:,}", path, _listed(read), _listed(list(left)))


def _listed(names: list[str]) -> str:
    more = f", and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return ", ".join(names[:MOST_LISTED]) + more or "nothing"


@lru_cache(2**16)
def spelt(column: str, name: Name) -> Source | None:
    """The column as a source of this name, if it is a spelling of it."""
    sizes, text = UNITS[name.unit], re.sub("[µμ]", "u", canonical(column)).replace("%", "_percent")
    if re.fullmatch(name.same, squeezed(text)) and not (name.unit and re.search(r"[\W_]s\W*$", text)):
        return Source(column)
    # A unit of one letter must stand apart, since the last letter of `drift_times` is no second.
    parts = re.fullmatch(rf"(.+?)(?:[\W_]+(?:in_)?|(?=\w\w))({'|'.join(sizes)})\W*", text) if sizes else None
    if parts and re.fullmatch(name.same, squeezed(parts[1])):
        return Source(column, parts[2], sizes[parts[2]])
    return None


@lru_cache(2**16)
def _is_doubtful(column: str, ours: str, name: Name) -> bool:
    theirs, ours = squeezed(column), squeezed(ours)
    if not (name.doubtful and theirs):
        return False
    is_near = theirs[0] == ours[0] and abs(len(theirs) - len(ours)) < 2
    return bool(re.fullmatch(name.doubtful, theirs)) or (
        is_near and SequenceMatcher(None, theirs, ours).ratio() >= MISSPELT
    )

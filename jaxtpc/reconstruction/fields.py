"""The names under which users, strax and straxen keep an event's fields, brought to ours."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError, concerning, unknown
from jaxtpc.io.arrow import from_awkward
from jaxtpc.io.columns import Fields, canonical, fields_of, is_awkward, is_identifier, numbers, with_joined
from jaxtpc.io.names import Name, Source, resembles, sources_of, spelt
from jaxtpc.io.pieces import Naming, Piece, Request
from jaxtpc.io.tables import EVENT_LANDMARKS, read_pieces
from jaxtpc.reconstruction.scores import STRAXEN_POSITIONS, TRUTH_NAMES, truth_of, truth_sources

AREAS = "area_per_channel"
_TUBES = "(per)?(channels?|tubes?|pmts?|mask)"
NAMES = {
    "drift_time": Name(
        "(s2)?(drifttimes?|tdrift)",
        "ns",
        # `max_drift_time` and the like are a detector's settings.
        doubtful=r"(?!.*(max|full|gate|cathode|offset)).*(drift(time|duration)|timedrift).*|t?drift.{0,4}",
    ),
    "s1_area": Name("s1area", "pe"),
    "alive": Name(f"(is)?alive({_TUBES})?", doubtful=rf".*alive.*|(is)?(dead|live)({_TUBES})?\d*"),
    "saturated_channel": Name(f"(is)?saturated{_TUBES}", doubtful=rf"(is)?saturated({_TUBES})?\d*"),
    "type": Name("(peak)?type"),
}
PULSE_NAMES = {"sum_waveform": Name("sum(med)?waveforms?", "pe"), "dt": Name("dt", "ns")}
# In straxen's events these have the prefix of their peak, such as `s2_`.
OF_THE_PEAK = {"data": "sum_waveform", "dt": "dt", "saturated_channel": "saturated_channel"}


def named_fields(events: Any, field: str | None = None, keep: Collection[str] = ()) -> Fields:
    """The fields of a file, a mapping, a DataFrame or a structured array; any other array is the areas.

    `field` names the areas. By default they are `area_per_channel`, or else straxen's `s2_area_per_channel`. The
    fields in `keep` are wanted for the output.

    >>> fields = named_fields({"S2_area_per_channel": [[1.0]], "s2_dt": [10], "Drift Time [µs]": [2.5]})
    >>> fields["area_per_channel"], fields["dt"], fields["drift_time"]
    ([[1.0]], [10], array([2500.]))
    """
    keep = [canonical(name) for name in keep]
    if isinstance(events, str | Path):
        [piece] = read_events(Path(events), request_for(field, keep, True, None), field)
        return piece.fields
    if is_awkward(events):
        events = from_awkward({name: events[name] for name in events.fields} or {AREAS: events})
    is_plain_frame = isinstance(events, pd.DataFrame) and isinstance(events.columns, pd.RangeIndex)
    if is_plain_frame or not (
        isinstance(events, Mapping | pd.DataFrame) or getattr(getattr(events, "dtype", None), "names", None)
    ):
        return {AREAS: events.to_numpy() if is_plain_frame else events}
    return _with_our_names(fields_of(events), field, keep)[0]


def read_events(path: Path, request: Request, field: str | None) -> Iterator[Piece]:
    """`named_fields` for a file, a piece at a time. At its end, what was read as what is logged."""
    rows = 0
    for piece in read_pieces(path, request):
        with concerning(f"{path}, counting from row {rows}" if rows else path):
            _check_columns(piece, request, field)
            fields, sources = _with_our_names(piece.fields, field, request.keep)
            if AREAS not in fields:
                raise missing_areas([*piece.fields, *piece.unread])
            areas = fields[AREAS]
            count = len(areas) if areas.ndim > 1 or (areas.ndim and areas.dtype == object) else 1
        yield piece._replace(fields=fields)
        rows += count
    used = {ours: source for ours, source in sources.items() if request.wanted(ours)}
    if (truth := truth_of(fields, count)) is not None:
        used |= {f"true {ours}": source for ours, source in truth_sources(fields).items() if ours in truth}
    copied = {name: Source(name) for name in piece.fields if is_identifier(name) or name in request.keep}
    piece.log(path, rows, used | copied)


def missing_areas(found: Collection[str]) -> InputError:
    listed = ", ".join(list(found)[:12]) or "nothing"
    return InputError(f"field {AREAS!r} (in a flat table: area_0, area_1, ...) is missing; found {listed}")


def request_for(
    field: str | None, keep: Collection[str], with_pulses: bool, rows: int | None, naming: Naming = Naming()
) -> Request:
    """For what `named_fields`, the methods and the scores read; a waveform may be most of a file."""
    chosen = [canonical(field)] if field and canonical(field) != AREAS else []
    areas = [re.escape(name) for name in chosen] or ["area", f"(s2_)?{AREAS}"]
    exact = [*areas, "alive", r"\w*saturated_channel", STRAXEN_POSITIONS, *map(re.escape, keep)]
    exact += [r"sum_waveform|((alt_)?s2_)?(data|dt)"] * with_pulses
    is_exact = re.compile(rf"({'|'.join(exact)})(_\d+)?").fullmatch
    names = NAMES | TRUTH_NAMES | (PULSE_NAMES if with_pulses else {})

    def wanted(name: str) -> bool:
        return bool(is_exact(name)) or is_identifier(name) or resembles(name, names)

    return Request([*chosen, *(f"{name}_0" for name in chosen)] or EVENT_LANDMARKS, wanted, rows, keep, naming)


def states_drift_unit(fields: Mapping[str, Any]) -> bool:
    """Whether the drift times are durations, or came from a column whose name gives their unit."""
    times = np.asarray(fields["drift_time"])
    stated = (source for name in fields if (source := spelt(name, NAMES["drift_time"])) and source.unit)
    return times.dtype.kind == "m" or any(
        np.array_equal(numbers("drift_time", times), numbers(each.column, each.of(fields)), equal_nan=True)
        for each in stated
    )


def _check_columns(piece: Piece, request: Request, field: str | None) -> None:
    """Those that the user has named must be there."""
    known = [*piece.fields, *piece.renamed.values(), *piece.unread]
    if field and not {canonical(field), f"{canonical(field)}_0", AREAS} & piece.fields.keys():
        raise unknown("field", field, known)
    if absent := [name for name in request.naming.renamed if name not in piece.renamed.values()]:
        raise unknown("column to rename", absent[0], known)
    if absent := [name for name in request.keep if name not in piece.fields and name not in NAMES | PULSE_NAMES]:
        raise unknown("field to keep", absent[0], known)


def _with_our_names(fields: Fields, field: str | None, keep: Collection[str]) -> tuple[Fields, dict[str, Source]]:
    """The fields, to which ours are added, and where each of ours came from."""
    name = canonical(field) if field else AREAS if AREAS in fields else f"s2_{AREAS}"
    name = AREAS if name == "area" and np.ndim(fields.get(name, 0)) < 2 else name  # the stem of the flat columns
    if name not in fields and f"{name}_0" in fields:
        fields = with_joined(fields, name, name)
    if name not in fields:
        if field:
            raise unknown("field", field, [key for key, values in fields.items() if np.ndim(values) > 1] or fields)
        return fields, {}
    prefix = name.removesuffix(AREAS) if name.endswith(AREAS) else ""
    own = {ours: Source(prefix + theirs) for theirs, ours in OF_THE_PEAK.items() if prefix + theirs in fields}
    if "sum_waveform" in own and (np.ndim(fields[f"{prefix}data"]) != 2 or (not prefix and "sum_waveform" in fields)):
        del own["sum_waveform"]
    if prefix == "alt_s2_" and "alt_s2_interaction_drift_time" in fields:
        own["drift_time"] = Source("alt_s2_interaction_drift_time")
    names = {ours: each for ours, each in (NAMES | PULSE_NAMES).items() if ours not in own}
    sources = {AREAS: Source(name)} | sources_of(fields, names, keep) | own
    named = fields | {ours: source.of(fields) for ours, source in sources.items()}
    if prefix == "alt_s2_" and "drift_time" not in own and "drift_time" in sources:  # it is the main S2's
        del sources["drift_time"]
        named["drift_time"] = np.array(np.nan)
    if prefix == "alt_s2_" and "s1_area" in sources:  # its light comes from both sites
        del named["s1_area"], sources["s1_area"]
    return named, sources

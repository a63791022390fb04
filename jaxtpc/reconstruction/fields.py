"""The names under which users, strax and straxen keep an event's fields, brought to ours."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.errors import unknown
from jaxtpc.io.arrow import from_awkward
from jaxtpc.io.columns import IDENTIFIERS, Fields, canonical, fields_of, is_awkward, with_joined
from jaxtpc.io.pieces import Request
from jaxtpc.io.tables import EVENT_LANDMARKS, read_table

AREAS = "area_per_channel"
# In straxen's events these have the prefix of their peak, such as `s2_`.
OF_THE_PEAK = {"data": "sum_waveform", "dt": "dt", "saturated_channel": "saturated_channel"}


def named_fields(events: Any, field: str | None = None) -> Fields:
    """The fields of a file, a mapping, a DataFrame or a structured array; any other array is the areas.

    `field` names the areas. By default they are `area_per_channel`, or else straxen's `s2_area_per_channel`.

    >>> list(named_fields({"S2_area_per_channel": [[1.0]], "s2_dt": [10]}))
    ['s2_area_per_channel', 's2_dt', 'area_per_channel', 'dt']
    """
    if isinstance(events, str | Path):
        events = read_table(Path(events))
    if is_awkward(events):
        events = from_awkward({name: events[name] for name in events.fields} or {AREAS: events})
    is_plain_frame = isinstance(events, pd.DataFrame) and isinstance(events.columns, pd.RangeIndex)
    if is_plain_frame or not (
        isinstance(events, Mapping | pd.DataFrame) or getattr(getattr(events, "dtype", None), "names", None)
    ):
        return {AREAS: events.to_numpy() if is_plain_frame else events}
    fields = fields_of(events)
    name = canonical(field) if field else AREAS if AREAS in fields else f"s2_{AREAS}"
    name = AREAS if name == "area" and np.ndim(fields.get(name, 0)) < 2 else name  # the stem of the flat columns
    if name not in fields and f"{name}_0" in fields:
        fields = with_joined(fields, name, name)
    if name not in fields:
        if field:
            raise unknown("field", field, [key for key, values in fields.items() if np.ndim(values) > 1] or fields)
        return fields
    prefix = name.removesuffix(AREAS) if name.endswith(AREAS) else ""
    own = {ours: fields[prefix + theirs] for theirs, ours in OF_THE_PEAK.items() if prefix + theirs in fields}
    if np.ndim(own.get("sum_waveform", 0)) != 2 or (not prefix and "sum_waveform" in fields):
        own.pop("sum_waveform", None)
    if prefix == "alt_s2_" and "drift_time" in fields:  # the plain one is the main S2's
        own["drift_time"] = fields.get("alt_s2_interaction_drift_time", np.array(np.nan))
    return fields | {AREAS: fields[name]} | own


def request_for(field: str | None, others: Collection[str], with_pulses: bool, rows: int | None) -> Request:
    """For what `named_fields` and the methods read, and the `others`; a waveform may be most of a file."""
    chosen = [canonical(field)] if field and canonical(field) != AREAS else []
    areas = [re.escape(name) for name in chosen] or ["area", f"(s2_)?{AREAS}"]
    names = [*areas, "alive", "type", r"\w*(drift_time|saturated_channel)", *IDENTIFIERS, *map(re.escape, others)]
    names += [r"sum_waveform|((alt_)?s2_)?(data|dt)"] * with_pulses
    landmarks = [*chosen, *(f"{name}_0" for name in chosen)] or EVENT_LANDMARKS
    return Request(landmarks, re.compile(rf"({'|'.join(names)})(_\d+)?").fullmatch, rows)

"""How a table of results compares with the truth, where the events hold it."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.io.names import Name, Source, spelt

TRUTH = "x", "y", "electrons"
TRUTH_NAMES = {
    **{name: Name(name, "" if name == "electrons" else "cm") for name in TRUTH},
    **{
        f"true_{name}": Name(f"(true|truth){name}|{name}(true|truth)", "" if name == "electrons" else "cm")
        for name in TRUTH
    },
}
STRAXEN_POSITIONS = r"(s2_)?x_(mlp|cnn|gcn|cnf)|s2_x|r_naive"
_STRAXEN = re.compile(rf"{STRAXEN_POSITIONS}|endtime|(alt_)?s2_area_per_channel")
OUTER = 0.626  # of the radius: the "R > 30 cm" of arXiv:1810.09930 in XENON1T


def truth_sources(events: Collection[str]) -> dict[str, Source]:
    """The fields that hold the truth. straxen's `x` and `y` are its own estimates, and it has no `electrons`.

    >>> list(truth_sources(["x", "y"])), list(truth_sources(["x", "y", "s2_area_per_channel"]))
    (['x', 'y'], [])
    """
    spellings = {ours: [*filter(None, (spelt(each, name) for each in events))] for ours, name in TRUTH_NAMES.items()}
    found = {ours: min(some, key=lambda source: source.column != ours) for ours, some in spellings.items() if some}
    is_straxens = any(map(_STRAXEN.fullmatch, events)) or {"time", "type"} <= set(events)
    plain = {} if is_straxens and "electrons" not in found else found
    truth = {name: source for name in TRUTH if (source := found.get(f"true_{name}", plain.get(name)))}
    return truth if {"x", "y"} <= truth.keys() else {}


def truth_of(events: Mapping[str, Any], count: int) -> pd.DataFrame | None:
    """The true `x`, `y` and, if present, `electrons`; None unless the events hold a true position."""
    sources = truth_sources(events)
    found = {name: np.asarray(events[source.column]) for name, source in sources.items()}
    usable = [name for name, values in found.items() if values.shape == (count,) and values.dtype.kind in "fiu"]
    truth = {name: np.asarray(sources[name].of(events)) for name in usable}
    return pd.DataFrame(truth) if {"x", "y"} <= truth.keys() else None


def compare(table: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    """For each event with the status `ok` and a truth: true `radius`, position `error` (cm), `charge` over the true
    one, and whether each 95% interval holds the truth (`covers_x`, ...).

    >>> truth = pd.DataFrame({"x": [0.0], "y": [1.0]})
    >>> compare(pd.DataFrame({"x": [3.0], "y": [5.0]}), truth).to_dict("list")
    {'radius': [1.0], 'error': [5.0]}
    """
    table, truth = table.reset_index(drop=True), truth.reset_index(drop=True)
    scores = {"radius": np.hypot(truth.x, truth.y), "error": np.hypot(table.x - truth.x, table.y - truth.y)}
    if "electrons" in truth and table.get("electrons", pd.Series()).nunique() > 1:  # not if the charge was given
        scores["charge"] = table.electrons / truth.electrons
    for name in truth:
        if f"{name}_sd" in table and (table[f"{name}_sd"] > 0).any():
            scores[f"covers_{name}"] = truth[name].between(table[f"{name}_low"], table[f"{name}_high"])
    is_ok = table.status == "ok" if "status" in table else slice(None)
    return pd.DataFrame(scores)[is_ok].dropna(subset="error")


def headline(table: pd.DataFrame, truth: pd.DataFrame, radius: float) -> dict[str, float]:
    """Mean error (cm) over all events and the outer ones, the charge's bias and spread, and the coverage."""
    scores = compare(table, truth)
    charge = scores.get("charge", pd.Series(dtype=float))
    return {
        "error": scores.error.mean(),
        "outer_error": scores.error[scores.radius > OUTER * radius].mean(),
        "charge_bias": charge.mean() - 1,
        "charge_spread": charge.std() / charge.mean(),
        "coverage": scores.filter(["covers_x", "covers_y"]).mean().mean(),
    }

"""The accuracy that stands beside a time."""

from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.reconstruction.scores import compare, truth_of
from jaxtpc.unfolding.inputs.study import Study
from jaxtpc.unfolding.scores import distances

FEWEST_TO_COVER = 30


def each_event(table: Any, events: dict) -> pd.DataFrame:
    """The `error` (cm) and, for a method with intervals, the `coverage` in x and y. The table's rows may be the
    first few of the `events`, or all of them over and over."""
    count = min(len(table["x"]), len(events["x"]))
    scores = compare(pd.DataFrame(table)[:count], truth_of(events, len(events["x"]))[:count])
    if "covers_x" in scores and count >= FEWEST_TO_COVER:
        scores["coverage"] = scores[["covers_x", "covers_y"]].mean(axis=1)
    return scores.filter(["error", "coverage"])


def position(table: Any, events: dict) -> dict[str, float]:
    return each_event(table, events).mean().to_dict()


def area(made: dict, events: dict) -> dict[str, float]:
    """The mean area of an electron, over that in the `events`."""
    ours, theirs = (np.sum(each["area_per_channel"], axis=1) / each["electrons"] for each in (made, events))
    return {"area_ratio": float(ours.mean() / theirs.mean())}


def delta(study: Study, weights: np.ndarray) -> dict[str, float]:
    """1000 Δ from the truth, averaged over the features."""
    return {"delta": float(distances(study.truth, study.mc.gen, [weights]).mean(axis=None))}

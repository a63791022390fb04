"""The report of a reconstruction."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxtpc.detector.api import Detector
from jaxtpc.io.columns import Fields
from jaxtpc.plots.events import Example, events_figure
from jaxtpc.plots.samples import overview_figure, truth_figure
from jaxtpc.reconstruction.api import POSTERIORS
from jaxtpc.reconstruction.events import checked_events
from jaxtpc.reconstruction.posteriors import event_posteriors


def report_figures(
    fields: Fields, table: pd.DataFrame, truth: pd.DataFrame | None, detector: Detector, method: str, **settings: Any
) -> dict[str, Figure]:
    """The pages for `table = reconstruct(events, detector, method, **settings)`, by name. `fields` are those of its
    first events, from which the examples are taken."""
    figures = {}
    in_use, checked, _ = checked_events(fields, detector)
    if rows := _example_rows(table[: len(checked.row)]):
        area = np.where(np.asarray(in_use.tubes.alive) > 0, checked.area[np.array(rows)], np.nan)
        posteriors = (
            event_posteriors(fields, detector, method, rows=rows, **settings)
            if method in POSTERIORS
            else [None] * len(rows)
        )
        examples = [
            Example(row, areas, table.iloc[row], None if truth is None else (truth.x[row], truth.y[row]), posterior)
            for row, areas, posterior in zip(rows, area, posteriors, strict=True)
        ]
        figures["events"] = events_figure(detector, examples)
    figures["overview"] = overview_figure(detector, table)
    if truth is not None:
        figures["truth"] = truth_figure(detector, {method: table}, truth)
    return figures


def _example_rows(table: pd.DataFrame) -> list[int]:
    """An event near the axis, one midway and one at the wall."""
    radius = np.hypot(table.x, table.y).reset_index(drop=True).dropna().sort_values()
    return list(
        dict.fromkeys(int(radius.index[int(share * len(radius))]) for share in (0.05, 0.5, 0.97) if len(radius))
    )

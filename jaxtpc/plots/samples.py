"""Whole samples: where the events lie, and how the methods compare with the truth."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxtpc.detector.api import Detector
from jaxtpc.plots.events import draw_wall
from jaxtpc.reconstruction.scores import compare

RADIAL_BINS = 6  # of equal area
MOST_POINTS = 5000


def overview_figure(detector: Detector, table: pd.DataFrame) -> Figure:
    """The map of positions, the spectrum of the energy or else of the electrons, and the p-values if there are any."""
    good = table[table.status == "ok"]
    has_energy = "energy_sd" in good and good.energy.notna().any()
    spectrum, label = (good.energy.dropna(), "energy (keV)") if has_energy else (good.electrons, "electrons")
    has_spectrum, has_p_value = spectrum.nunique() > 1, "p_value" in table
    panels = 1 + has_spectrum + has_p_value
    figure = Figure(figsize=(max(4.2 * panels, 6), 4.6), layout="constrained")
    where, *rest = figure.subplots(1, panels, squeeze=False)[0]
    if len(good) > MOST_POINTS:
        figure.colorbar(where.hexbin(good.x, good.y, gridsize=50, mincnt=1), ax=where, label="events")
    else:
        where.plot(good.x, good.y, ".", markersize=3)
    draw_wall(where, detector)
    where.set_title(f"{len(good):,} of {len(table):,} events have an answer")
    if has_spectrum:
        least, most = spectrum.min(), spectrum.max()
        scale, span = "log" if most > 30 * least else "linear", (0.9 * least, 1.1 * most, 41)
        rest[0].hist(spectrum, np.geomspace(*span) if scale == "log" else np.linspace(*span), histtype="step")
        rest[0].set(xlabel=label, ylabel="events", xscale=scale)
    if has_p_value:
        rest[-1].hist(good.p_value, 20, range=(0, 1), histtype="step")
        rest[-1].set(xlabel="goodness-of-fit p-value (flat for good events)", ylabel="events")
    return figure


def truth_figure(detector: Detector, tables: Mapping[str, pd.DataFrame], truth: pd.DataFrame) -> Figure:
    """For each named table: the errors, their mean against radius, and the coverage against radius."""
    scores = {name: compare(table, truth) for name, table in tables.items()}
    scores = {name: score for name, score in scores.items() if len(score)}
    figure = Figure(figsize=(12.6, 4.6), layout="constrained")
    errors, radial, coverage = figure.subplots(1, 3)
    wall = float(detector.radius)
    reach = max((score.error.quantile(0.99) for score in scores.values()), default=1)
    for index, (name, score) in enumerate(scores.items()):
        colour, label = f"C{index}", f"{name}: mean {score.error.mean():.3f} cm"
        errors.hist(score.error, 40, range=(0, reach), histtype="step", color=colour, label=label)
        draw_profile(radial, score.radius, score.error, wall, colour, name)
        if "covers_x" in score:
            covered = score[["covers_x", "covers_y"]].mean(axis=1)
            draw_profile(coverage, score.radius, covered, wall, colour, f"{name}: {covered.mean():.1%}")
    coverage.axhline(0.95, color="gray", linestyle=":", label="95%")
    coverage.set_ylim(min(0.8, coverage.get_ylim()[0]), 1.005)
    errors.set(xlabel="distance from the true position (cm)", ylabel="events")
    radial.set(xlabel="true radius (cm)", ylabel="mean distance (cm)", ylim=(0, None))
    coverage.set(xlabel="true radius (cm)", ylabel="share of 95% intervals in x and y that cover")
    for axes in (errors, coverage) if scores else ():
        for text in axes.legend(frameon=False).get_texts():
            text.set_parse_math(False)
    return figure


def draw_profile(axes: Axes, radius: pd.Series, values: pd.Series, wall: float, colour: str, label: str) -> None:
    """The mean of `values` against the radius."""
    bins = np.digitize(radius, wall * np.sqrt(np.arange(1, RADIAL_BINS) / RADIAL_BINS))
    grouped = values.groupby(bins)
    axes.errorbar(radius.groupby(bins).mean(), grouped.mean(), grouped.sem(), fmt="o-", ms=4, color=colour, label=label)

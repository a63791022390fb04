"""The pages of an unfolding's report that show its checks."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from jaxtpc.unfolding.validation import Checks

OBSERVABLES_A_PAGE = 10


def check_figures(checks: Checks) -> Iterator[Figure]:
    """The pulls of every check, with a column for each observable and its bins in order; then the supported bins."""
    names = list(checks.pulls.observable.unique())
    for start in range(0, len(names), OBSERVABLES_A_PAGE):
        yield _pulls_figure(checks, names[start : start + OBSERVABLES_A_PAGE])
    yield _binning_figure(checks)


def _pulls_figure(checks: Checks, names: list[str]) -> Figure:
    summary, p_values = checks.summary, checks.tests.set_index(["check", "observable"]).p_value
    figure = Figure(figsize=(max(1.3 * len(names), 8), 1 + 2.1 * len(summary)), layout="constrained")
    for (check, row), axes in zip(summary.iterrows(), figure.subplots(len(summary), squeeze=False).flat, strict=True):
        own = checks.pulls[checks.pulls.check == check]
        for place, name in enumerate(names):
            pulls = own.pull[own.observable == name]
            axes.plot(place + np.linspace(-0.4, 0.4, len(pulls)), pulls, ".-", color="crimson", linewidth=0.5)
            axes.axvline(place + 0.5, color="gray", linewidth=0.5)
        for width in (1, 2):
            axes.axhspan(-width, width, color="black", alpha=0.08, linewidth=0)
        axes.set_xticks(
            range(len(names)), [f"{name}\np = {p_values[check, name]:.2g}" for name in names], parse_math=False
        )
        reach = np.nanmax([3.5, 1.1 * row.greatest_pull])
        axes.set(ylabel="(unfolded − truth)\n/ error", xlim=(-0.5, len(names) - 0.5), ylim=(-reach, reach))
        outcome = "passed" if row.passed else "FAILED"
        axes.set_title(f"{check}: {outcome} (p = {row.p_value:.2g})", loc="left", parse_math=False)
    return figure


def _binning_figure(checks: Checks) -> Figure:
    figure = Figure(figsize=(11, 1.2 + 0.75 * len(checks.binning)), layout="constrained")
    grid = figure.subplots(len(checks.binning), squeeze=False)
    for (name, edges), axes in zip(checks.binning.items(), grid.flat, strict=True):
        axes.vlines(range(len(edges)), 0, 1, color="crimson")
        axes.set_xticks(range(len(edges)), [f"{edge:.4g}" for edge in edges], fontsize=7 if len(edges) < 25 else 4)
        axes.set_ylabel(name, rotation=0, ha="right", va="center", parse_math=False)
        axes.set_yticks([])
    grid[0, 0].set_title("The edges of the finest bins that the data support", loc="left")
    return figure

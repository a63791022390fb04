"""Single events: the hit pattern on the top array, and the posterior of the position."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle
from scipy.spatial import KDTree

from jaxtpc.detector.api import Detector
from jaxtpc.inference.posterior import Posterior
from jaxtpc.plots.posteriors import COLOUR, draw_regions

ESTIMATE = {"marker": "+", "color": "crimson", "markersize": 11, "markeredgewidth": 1.8, "linestyle": ""}
TRUTH = {"marker": "x", "color": "black", "markersize": 7, "linestyle": ""}


class Example(NamedTuple):
    """An event to draw: its areas (NaN for a dead tube), its row of results, and what else is known."""

    row: int
    area: np.ndarray
    result: Mapping[str, float]
    truth: tuple[float, float] | None
    posterior: Posterior | None


def events_figure(detector: Detector, examples: Sequence[Example]) -> Figure:
    """A column per event: the whole array above, and a close-up of the answer below."""
    figure = Figure(figsize=(max(4.2 * len(examples), 7), 8.2), layout="constrained")
    for (whole, close), example in zip(figure.subplots(2, len(examples), squeeze=False).T, examples, strict=True):
        tubes = draw_tubes(whole, detector, example.area)
        figure.colorbar(tubes, ax=whole, label="area (pe)", shrink=0.7)
        whole.set_title(f"row {example.row}: {np.nansum(example.area):,.0f} pe")
        for axes in (whole, close):
            _draw_answer(axes, example, draw_wall(axes, detector))
        _frame(close, example, float(detector.radius))
    handles = {"estimate": Line2D([], [], **ESTIMATE)}  # type: ignore[arg-type]
    if examples[0].truth:
        handles["truth"] = Line2D([], [], **TRUTH)  # type: ignore[arg-type]
    if examples[0].posterior:
        handles["68% and 95% of the posterior"] = Line2D([], [], color=COLOUR)
    elif "x_low" in examples[0].result:
        handles["95% intervals"] = Line2D([], [], color=COLOUR)
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def draw_wall(axes: Axes, detector: Detector) -> Circle:
    radius = float(detector.radius)
    axes.add_patch(wall := Circle((0, 0), radius, fill=False, color="gray"))
    reach = 1.1 * max(radius, float(abs(detector.tubes.position[: detector.tubes.n_top]).max()))
    axes.set(xlabel="x (cm)", ylabel="y (cm)", aspect="equal", xlim=(-reach, reach), ylim=(-reach, reach))
    return wall


def draw_tubes(
    axes: Axes, detector: Detector, values: np.ndarray, colours: str = "YlOrBr", norm: Normalize | None = None
) -> PatchCollection:
    """The top array, with NaN in grey. By default the values are areas."""
    values, norm = (values, norm) if norm else (np.maximum(values, 0), PowerNorm(0.5, vmin=0))
    position = np.asarray(detector.tubes.position)[: detector.tubes.n_top]
    size = 0.47 * np.median(KDTree(position).query(position, k=2)[0][:, 1])
    circles = [Circle(tuple(centre), size) for centre in position]
    tubes = PatchCollection(circles, cmap=colours, norm=norm, edgecolor="lightgray", lw=0.4)
    tubes.set_array(values[: len(position)])
    tubes.set_cmap(tubes.get_cmap().with_extremes(bad="darkgray"))
    axes.add_collection(tubes)
    return tubes


def _draw_answer(axes: Axes, example: Example, wall: Circle) -> None:
    result = example.result
    if example.posterior:
        draw_regions(axes, example.posterior.samples, example.posterior.weights).set_clip_path(wall)
    elif "x_low" in result:
        axes.plot([result["x_low"], result["x_high"]], [result["y"]] * 2, color=COLOUR)
        axes.plot([result["x"]] * 2, [result["y_low"], result["y_high"]], color=COLOUR)
    axes.plot(result["x"], result["y"], **ESTIMATE)  # type: ignore[arg-type]
    if result.get("electrons_2", 0) > 0:
        axes.plot(result["x_2"], result["y_2"], **ESTIMATE)  # type: ignore[arg-type]
    if example.truth:
        axes.plot(*example.truth, **TRUTH)  # type: ignore[arg-type]


def _frame(axes: Axes, example: Example, radius: float) -> None:
    x, y = example.result["x"], example.result["y"]
    half = 4 * max(example.result.get("x_sd", radius / 20), example.result.get("y_sd", 0))
    if example.truth:
        half = np.nanmax([half, *(1.2 * abs(np.subtract(example.truth, (x, y))))])
    axes.set(xlim=(x - half, x + half), ylim=(y - half, y + half))

"""The report of a calibration: before and after."""

from functools import partial
from textwrap import fill
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from scipy.interpolate import RegularGridInterpolator

from jaxtpc.calibration.positions import light_yield_at
from jaxtpc.calibration.result import Calibration
from jaxtpc.detector.api import Detector
from jaxtpc.parallel.programs import run
from jaxtpc.plots.calibration_energy import energy_figure
from jaxtpc.plots.calibration_flaws import COLOURS, drift_figure, response_figure
from jaxtpc.plots.events import draw_tubes, draw_wall
from jaxtpc.plots.posteriors import COLOUR
from jaxtpc.plots.resolution import draw_map


def report_figures(result: Calibration) -> list[Figure]:
    return [
        _events_figure(result),
        _tubes_figure(result),
        _maps_figure(result),
        drift_figure(result),
        response_figure(result),
        *([energy_figure(result.detector, result.doke)] if result.doke else []),
    ]


def _events_figure(result: Calibration) -> Figure:
    figure = Figure(figsize=(13, 8.5), layout="constrained")
    panels = figure.subplot_mosaic([["before", "after", "notes"], ["radius", "p_value", "electrons"]])
    radius = float(result.start.radius)
    for name, events in [("before", result.before), ("after", result.after)]:
        panels[name].plot(events.x, events.y, ".", ms=2, color=COLOURS[name], rasterized=True)
        draw_wall(panels[name], result.start)
        panels[name].set_title(f"positions {name}")
        style: dict[str, Any] = {"histtype": "step", "color": COLOURS[name], "label": name, "lw": 1.5}
        panels["radius"].hist((events.x**2 + events.y**2) / radius**2, 20, range=(0, 1.001), **style)
        panels["p_value"].hist(events.p_value.dropna(), 20, range=(0, 1), **style)
        relative = events.electrons / events.groupby("source").electrons.transform("median")
        panels["electrons"].hist(relative.dropna(), 50, range=tuple(relative.quantile([0.002, 0.998])), **style)
    panels["radius"].set(xlabel="r² / R²: flat for a uniform source", ylabel="events")
    panels["p_value"].set(xlabel="p-value: flat for a right model")
    panels["electrons"].set(xlabel="electrons over their sample's median")
    panels["p_value"].legend(frameon=False)
    lines = [
        f"Model error: {result.detector.tubes.model_error:.1%}. Yield error: {result.detector.yield_error:.1%}.",
        *result.determined(),
        "The events could not determine:" if result.undetermined else "",
        *(f"• {note}" for note in result.undetermined),
    ]
    panels["notes"].text(0, 1, "\n".join(fill(line, 64) for line in lines), va="top", fontsize=8, parse_math=False)
    panels["notes"].set_axis_off()
    return figure


def _tubes_figure(result: Calibration) -> Figure:
    figure, tubes = Figure(figsize=(13, 8.5), layout="constrained"), result.tubes
    panels = figure.subplot_mosaic([["factor", "factor", "array"], ["residual", "residual", "after"]])
    panels["factor"].errorbar(tubes.index, tubes.factor, tubes.factor_sd, fmt=".", color=COLOUR, lw=0.8)
    panels["factor"].set(ylabel="mean area over the start's")
    for name, colour in COLOURS.items():
        panels["residual"].plot(tubes.index, 100 * tubes[f"residual_{name}"], ".", color=colour, label=name)
    panels["residual"].set(xlabel="channel", ylabel="residual (%)")
    panels["residual"].legend(frameon=False)
    for panel, values, centre, label in [
        ("array", tubes.factor, 1, "factor"),
        ("after", 100 * tubes.residual_after, 0, "residual after (%)"),
    ]:
        drawn = draw_tubes(panels[panel], result.detector, values.to_numpy(), "RdBu_r", CenteredNorm(centre))
        draw_wall(panels[panel], result.detector)
        figure.colorbar(drawn, ax=panels[panel], label=label, shrink=0.7)
    return figure


def _maps_figure(result: Calibration) -> Figure:
    figure = Figure(figsize=(13, 8.5), layout="constrained")
    (profile, shadows), yields = figure.subplots(2, 2)
    transparency = RegularGridInterpolator(result.shadows.axes(), result.shadows.values[..., 0])
    draw_map(shadows, result.detector, lambda x, y: transparency((x, y)), "relative transparency")
    shadows.set_title("shadows between the S2 and the tubes")
    images = []
    for axes, name, detector in zip(yields, COLOURS, [result.start, result.detector], strict=True):
        _draw_profiles(profile, detector, name)
        images.append(draw_map(axes, detector, partial(light_yield_at, detector), "photons per electron"))
        axes.set_title(f"light yield {name}")
    ends = [end for image in images for end in image.get_clim()]
    for image in images:
        image.set_clim(min(ends), max(ends))
    profile.set(xlabel="S2's place along the tube's diameter (cm)", ylabel="light map, over its peak", yscale="log")
    profile.legend(frameon=False)
    return figure


def _draw_profiles(axes: Axes, detector: Detector, name: str) -> None:
    """The maps of the innermost tube and of the outermost."""
    position = np.asarray(detector.tubes.position)[: detector.tubes.n_top] @ [1, 1j]
    along = float(detector.radius) * np.linspace(-1, 1, 201)
    for tube, label in [(abs(position).argmin(), name), (abs(position).argmax(), None)]:
        path = along * np.exp(1j * np.angle(position[tube]))
        light = np.asarray(run(_light_collection, detector, path.real, path.imag))[:, tube]
        axes.plot(along, light / light.max(), color=COLOURS[name], label=label)


def _light_collection(detector: Detector, x: jax.Array, y: jax.Array) -> jax.Array:
    return jax.vmap(detector.light_collection)(x, y)

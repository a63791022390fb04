"""The pages of a calibration's report on the drift and on the tubes' response."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxtpc.calibration.positions import s2_radii
from jaxtpc.calibration.result import Calibration
from jaxtpc.plots.posteriors import COLOUR

COLOURS = {"before": "darkgray", "after": COLOUR}
DEPTH_SHARES = 0.0, 0.25, 0.5, 0.75, 1.0


def drift_figure(result: Calibration) -> Figure:
    """The distortion, and the lifetime."""
    figure = Figure(figsize=(13, 8.5), layout="constrained")
    panels = figure.subplot_mosaic([["before", "after", "lifetime"], ["radius", "radius", "angle"]])
    for name, events in [("before", result.before), ("after", result.after)]:
        panels[name].plot(events.x**2 + events.y**2, events.z, ".", ms=1, color=COLOURS[name], rasterized=True)
        panels[name].axvline(float(result.start.radius) ** 2, color="black", lw=1)
        panels[name].set(title=f"{name}: a uniform source fills the box", xlabel="r² (cm²)", ylabel="z (cm)")
        _draw_charge(panels["lifetime"], events, name)
    panels["lifetime"].set(title="flat for the right lifetime", xlabel="z (cm)", ylabel="electrons over their median")
    panels["lifetime"].legend(frameon=False)
    _draw_distortion(panels["radius"], panels["angle"], result)
    return figure


def response_figure(result: Calibration) -> Figure:
    """The afterpulses, and the loss of linearity."""
    figure, tubes = Figure(figsize=(13, 5), layout="constrained"), result.detector.tubes
    afterpulses, linearity = figure.subplots(1, 2)
    table = 100 * result.tubes[["afterpulses", "afterpulses_sd"]].dropna()
    afterpulses.errorbar(table.index, table.afterpulses, table.afterpulses_sd, fmt=".", color=COLOUR, lw=0.5)
    title = f"afterpulses of {tubes.afterpulse_area:.1f} pe" if len(table) else "no afterpulses were found"
    afterpulses.set(title=title, xlabel="channel", ylabel="share of the area (%)")

    area = result.reach * np.geomspace(0.01, 5, 60, dtype="f")
    kept = np.array([tubes.recorded(each / tubes.recorded_per_pe) / each for each in area])[:, : tubes.n_top]
    typical = np.median(kept, axis=1)
    error = (1 - typical) * float(tubes.saturation_error)
    linearity.plot(area, kept, color=COLOURS["before"], lw=0.3)
    linearity.plot(area, typical, color=COLOUR, label="a typical top tube; the others in grey")
    linearity.fill_between(area, typical - error, typical + error, color=COLOUR, alpha=0.3, zorder=3)
    linearity.axvline(result.reach, color="black", ls=":", label="the sources' reach")
    title = "no loss of linearity was found" if tubes.saturation_area is None else "loss of linearity"
    linearity.set(title=title, xscale="log", xlabel="area if linear (pe)", ylabel="recorded share", ylim=(None, 1.02))
    linearity.legend(frameon=False, loc="lower left")
    return figure


def _draw_charge(axes: Axes, events: pd.DataFrame, name: str) -> None:
    relative = events.electrons / events.groupby("source").electrons.transform("median")
    slices = events.assign(relative=relative).groupby(pd.cut(events.z, 12), observed=True)
    axes.plot(slices.z.mean(), slices.relative.median(), "o-", color=COLOURS[name], label=name)


def _draw_distortion(by_radius: Axes, by_angle: Axes, result: Calibration) -> None:
    detector = result.detector
    radius, length = float(detector.radius), float(detector.drift_length)
    r, angle = np.linspace(0, radius, 33), np.linspace(-np.pi, np.pi, 145)
    for share in DEPTH_SHARES:
        shift = s2_radii(detector, r[:, None], angle[None], share * length) - r[:, None]
        [line] = by_radius.plot(r, mean := shift.mean(axis=1), label=f"{share * length:.0f} cm deep")
        by_angle.plot(np.degrees(angle), shift[-1], color=line.get_color())
        if (table := detector.distortion_error_map) is not None:
            radii, heights = table.axes()
            error = np.interp(r, radii, np.asarray(table.values)[:, abs(heights + share * length).argmin(), 0])
            by_radius.fill_between(r, mean - error, mean + error, color=line.get_color(), alpha=0.25, lw=0)
    by_radius.set(title="the distortion, with its error", xlabel="r (cm)", ylabel="S2's radius less r (cm)")
    by_radius.legend(frameon=False)
    by_angle.set(title="at the wall", xlabel="angle (°)")

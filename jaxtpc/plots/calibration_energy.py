"""The page of a calibration's report on the energy scale."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxtpc.calibration.doke import DokeFit
from jaxtpc.calibration.positions import s1_collection_at
from jaxtpc.detector.api import Detector

BINS = 60


def energy_figure(detector: Detector, fit: DokeFit) -> Figure:
    """The Doke plot, the S1 map, and the lines' spectra."""
    figure = Figure(figsize=(13, 8.5), layout="constrained")
    panels = figure.subplot_mosaic([["doke", "doke", "map"], ["s1", "s2", "energy"]])
    w_value = float(detector.kev_per_quantum)
    for index, (source, line) in enumerate(fit.lines.iterrows()):
        events, colour = fit.events[fit.events.source == source], f"C{index}"
        s1, s2, label = fit.g1 * events.photons, fit.g2 * events.electrons, f"{line.energy:g} keV"
        panels["doke"].plot(s2 / line.energy, s1 / line.energy, ".", ms=1, color=colour, alpha=0.15, rasterized=True)
        point = line.s2_yield, line.s1_yield, line.s1_yield_sd, line.s2_yield_sd
        panels["doke"].errorbar(*point, fmt="o", color=colour, mec="black", label=label, zorder=3)
        energy = w_value * (events.photons + events.electrons) / line.energy
        panels["s1"].hist(events.s1_area / line.energy, BINS, histtype="step", color=colour, ls=":", density=True)
        for name, values in [("s1", s1 / line.energy), ("s2", s2 / line.energy), ("energy", energy)]:
            width = f"{label}: σ = {values.std() / values.mean():.1%}"
            panels[name].hist(values, BINS, histtype="step", color=colour, label=width, density=True)
    panels["doke"].plot([0, fit.g2 / w_value], [fit.g1 / w_value, 0], color="black", lw=1, label="S1/g1 + S2/g2 = E/W")
    gains = f"g1 = {fit.g1:.4f} ± {fit.g1_sd:.4f} pe a photon, g2 = {fit.g2:.2f} ± {fit.g2_sd:.2f} pe an electron"
    s1_label, s2_label = (f"corrected {name} (pe / keV)" for name in ("S1", "S2"))
    panels["doke"].set(title=f"Doke plot: {gains}", xlabel=s2_label, ylabel=s1_label, xlim=(0, None), ylim=(0, None))
    panels["s1"].set(title="dotted: before the correction", xlabel=s1_label, ylabel="density")
    panels["s2"].set(xlabel=s2_label)
    panels["energy"].set(xlabel="energy over the line's")
    for name in ("doke", "s1", "s2", "energy"):
        panels[name].margins(y=0.25 * (name != "doke"))
        panels[name].legend(frameon=False, loc="upper right")
    _draw_s1_map(panels["map"], detector)
    return figure


def _draw_s1_map(axes: Axes, detector: Detector) -> None:
    r, depth = np.linspace(0, float(detector.radius), 25), np.linspace(0, float(detector.drift_length), 49)
    places = r[None, :, None] * np.exp(2j * np.pi * np.arange(12) / 12)
    mean = s1_collection_at(detector, places.real, places.imag, depth[:, None, None]).mean(axis=2)
    axes.figure.colorbar(axes.pcolormesh(r, -depth, mean, rasterized=True), ax=axes, label="relative light collection")
    axes.set(title="S1 map, averaged over the angle", xlabel="r (cm)", ylabel="z (cm)")

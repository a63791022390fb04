"""Depth from the pulse, by `npe` and by its width: the table and the figure of docs/npe.md.

python -m experiments.depth -o DIR
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxtpc
from jaxtpc.detector.simulation.sources import uniform_source
from jaxtpc.io.files import make_folder
from jaxtpc.plots.saving import save_png

ELECTRONS, DEPTHS = [5, 25, 200], [0, 5, 20, 50, 80, 96]


def width_of(events: dict) -> np.ndarray:
    """The duration (ns) of the central half of the area."""
    reached = np.cumsum(np.maximum(events["sum_waveform"], 0), axis=1)
    time = np.arange(reached.shape[1])
    return events["dt"] * [np.ptp(np.interp(row[-1] * np.array([0.25, 0.75]), row, time)) for row in reached]


def scores(detector: jaxtpc.Detector, count: int) -> pd.DataFrame:
    """The usual estimate has the width's square linear in depth. Its line is fitted to the brightest of these very
    events, and it is kept within the detector."""
    parts = []
    for seed, (electrons, depth) in enumerate(product(ELECTRONS, DEPTHS)):
        events = uniform_source(seed, detector, count, (electrons,) * 2, (depth,) * 2, simulator="waveforms")
        table = jaxtpc.reconstruct({k: events[k] for k in ("area_per_channel", "sum_waveform", "dt")}, detector, "npe")
        part = {"made": electrons, "depth": depth, "width": width_of(events), "npe": -table.z}
        for name in ("z", "x", "electrons"):
            part[f"covers {name}"] = (table[f"{name}_low"] <= events[name]) & (events[name] <= table[f"{name}_high"])
        parts.append(pd.DataFrame(part)[table.status == "ok"])
    found = pd.concat(parts, ignore_index=True)
    bright = found[found.made == ELECTRONS[-1]]
    typical = (bright.width**2).groupby(bright.depth).median()
    slope, surface = np.polyfit(typical.index, typical, 1, w=1 / typical)
    found["width"] = ((found.width**2 - surface) / slope).clip(0, float(detector.drift_length))
    found[["npe", "width"]] = found[["npe", "width"]].sub(found.depth, axis=0) ** 2
    means = found.groupby(["made", "depth"]).mean()
    return means.assign(npe=means.npe**0.5, width=means.width**0.5)


def figure_of(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    error, cover = figure.subplots(1, 2)
    for index, (made, some) in enumerate(table.reset_index().groupby("made")):
        error.plot(some.depth, some.npe, "o-", color=f"C{index}", label=f"{made} e, npe")
        error.plot(some.depth, some.width, "x:", color=f"C{index}", label=f"{made} e, width")
        cover.plot(some.depth, 100 * some["covers z"], "o-", color=f"C{index}")
    cover.axhspan(93, 97, color="whitesmoke")
    error.set(xlabel="depth (cm)", ylabel="rms error of z (cm)", ylim=(0, None))
    cover.set(xlabel="depth (cm)", ylabel="95% intervals cover (%)", ylim=(88, 100))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-o", type=Path, required=True)
    parser.add_argument("--events", type=int, default=3000, help="for each charge and depth")
    given = parser.parse_args()
    make_folder(given.o)
    table = scores(jaxtpc.Detector.load("xenon1t"), given.events)
    save_png(given.o / "depth.png", figure_of(table))
    print(
        "| Electrons |", " | ".join(f"{depth} cm" for depth in DEPTHS), "| All |\n" + "|---" * (len(DEPTHS) + 2) + "|"
    )
    for made, some in table.groupby("made"):
        cells = (f"{row.npe:.1f} ({row.width:.1f}), {row['covers z']:.1%}" for _, row in some.iterrows())
        whole = (some[["npe", "width"]] ** 2).mean() ** 0.5
        print(f"| {made} |", " | ".join(cells), f"| {whole.npe:.1f} ({whole.width:.1f}) |")
    print(table.filter(["covers x", "covers electrons"]).unstack().round(3).to_string())


if __name__ == "__main__":
    main()

"""The wall's leakage against the accepted mass, for a cut on `p_fiducial` and for one on `tpf`'s radius.

python -m experiments.fiducial_volume -o DIR [--simulator FILE.py]

The detector is calibrated from its drawing. It is the flawed TPC, or the `Tpc` of the reference case realistic_tpc.py.
"""

import argparse
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxtpc
from experiments.calibration import print_table
from experiments.flawed_tpc import FlawedTpc
from experiments.real_detector import calibrated
from jaxtpc.io.files import make_folder

COUNT, ELECTRONS, THRESHOLD = 20_000, (3, 100), 0.99
LEAKAGES = 1e-1, 1e-2, 1e-3

type Source = Callable[[np.ndarray, float], dict[str, np.ndarray]]
"""Events of these electrons, evenly from this share of the radius out to the wall."""


def flawed_tpc(random: np.random.Generator) -> tuple[jaxtpc.Detector, Source]:
    tpc = FlawedTpc(rings=7, seed=7)
    return calibrated(tpc, random), lambda made, inner: tpc.events(random, len(made), made, radii=(inner, 1))


def reference_tpc(random: np.random.Generator, simulator: Path, folder: Path) -> tuple[jaxtpc.Detector, Source]:
    tpc = runpy.run_path(str(simulator))["Tpc"]()
    tpc.write(folder)
    found = jaxtpc.calibrate(
        [folder / "kr83m.npz", folder / "xe131m.npz"], folder / "drawing.toml", energies=[41.5, 163.9]
    )
    return found.detector, lambda made, inner: tpc.events(random, *tpc.uniform(random, len(made), inner), made)[0]


def curves(detector: jaxtpc.Detector, bulk: dict, wall: dict) -> dict[str, pd.DataFrame]:
    """The shares of the two samples that pass each cut, as its radius shrinks."""
    edge = float(detector.radius)

    def share(passes: pd.Series, table: pd.DataFrame) -> float:
        return (passes & (table.status == "ok")).mean()

    def by_probability(events: dict) -> Iterator[float]:
        for radius in edge - np.geomspace(0.004, 3, 16):
            table = jaxtpc.reconstruct(events, detector, fiducial_radius=radius)
            yield share(table.p_fiducial > THRESHOLD, table)

    def by_radius(events: dict) -> Iterator[float]:
        table = jaxtpc.reconstruct(events, detector, "tpf")
        return (share(table.r < radius, table) for radius in edge - np.geomspace(0.1, 15, 60))

    cuts = {f"p_fiducial > {THRESHOLD}": by_probability, "tpf's radius": by_radius}
    return {name: pd.DataFrame({"mass": cut(bulk), "leakage": cut(wall)}) for name, cut in cuts.items()}


def rows(found: dict[str, pd.DataFrame]) -> Iterator[list[str]]:
    yield ["Leakage", *found]
    for leakage in LEAKAGES:
        masses = (
            np.interp(np.log(leakage), np.log(each.leakage[::-1] + 1e-9), each.mass[::-1], np.nan, np.nan)
            for each in found.values()
        )
        yield [f"{leakage:.1%}", *(f"{mass:.1%}" for mass in masses)]


def figure_of(found: dict[str, pd.DataFrame]) -> Figure:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for name, each in found.items():
        seen = each[each.leakage * COUNT >= 5]
        axes.semilogy(100 * seen.mass, seen.leakage, ".-", label=f"cut on {name}")
    axes.set(xlabel="accepted share of the mass (%)", ylabel="share of wall events accepted")
    axes.legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-o", type=Path, required=True)
    parser.add_argument("--simulator", type=Path)
    given, random = parser.parse_args(), np.random.default_rng(0)
    make_folder(given.o)
    detector, source = reference_tpc(random, given.simulator, given.o) if given.simulator else flawed_tpc(random)
    electrons = np.geomspace(*ELECTRONS, COUNT).round()
    found = curves(detector, source(electrons, 0.0), source(electrons, 1.0))
    print_table(rows(found))
    figure_of(found).savefig(given.o / "wall-leakage.png", dpi=100)


if __name__ == "__main__":
    main()

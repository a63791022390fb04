"""Reconstruction on detectors that are not our own model: tables of docs/accuracy.md.

python -m experiments.real_detector [DATA]     # DATA holds kr83m_light.csv, peaks.npz and bright.npz of XENON1T
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import jaxtpc
from experiments.calibration import geometry_alone, print_table
from experiments.flawed_tpc import FlawedTpc
from jaxtpc.reconstruction.scores import headline, truth_of


def real_light_events(
    random: np.random.Generator, light: pd.DataFrame, electrons: float, count: int
) -> dict[str, np.ndarray]:
    """S2s within 44 cm of the axis, under the XENON Collaboration's fit of each top tube's light."""
    at = 44 * np.sqrt(random.random(count)) * np.exp(2j * np.pi * random.random(count))
    distance = abs(at[:, None] - light.pmtx.to_numpy() - 1j * light.pmty.to_numpy())
    top = sum(light[f"amp{k}"].to_numpy() * np.exp(-distance / light[f"tao{k}"].to_numpy()) for k in (0, 1))
    photons = random.poisson(
        electrons * np.hstack([14.4 / top.sum(axis=1).mean() * top, np.full((count, 121), 8.6 / 121)])
    )
    area = random.gamma((photons + random.binomial(photons, 0.15)) / 0.35**2, 0.35**2)
    return {"area_per_channel": area, "x": at.real, "y": at.imag}


def scores(table: pd.DataFrame, events: dict[str, np.ndarray]) -> list[str]:
    found = headline(table, truth_of(events, len(table)), 1)
    return [f"{(table.status == 'ok').mean():.1%}", f"{found['error']:.2f}", f"{found['coverage']:.1%}"]


def on_real_light(data: Path) -> Iterator[list[str]]:
    yield ["Detector", "Electrons", "`ok`", "Error (cm)", "Cover"]
    light, built_in = pd.read_csv(data / "kr83m_light.csv"), jaxtpc.Detector.load("xenon1t")
    for name, detector in [("`xenon1t`", built_in), ("Solid angles alone", geometry_alone(built_in))]:
        for electrons in (5, 25, 1000, 10_000):
            events = real_light_events(np.random.default_rng(2), light, electrons, 4000)
            table = jaxtpc.reconstruct(events, detector)  # these events have no distortion
            s2 = table.filter(regex="^([xy]_s2|status)").rename(columns=lambda column: column.replace("_s2", ""))
            yield [name, f"{electrons:,}", *scores(s2, events)]


def on_real_peaks(data: Path) -> Iterator[list[str]]:
    yield ["Peaks", "Number", "Statuses"]
    peaks = np.load(data / "peaks.npz")
    area, status = peaks["area_per_channel"].sum(axis=1), jaxtpc.reconstruct(data / "peaks.npz").status
    single = (area > 15) & (area < 45) & (peaks["width_50"] < 600)
    kind = np.select(
        [peaks["type"] != 2, single, area < 80], ["S1s", "Single electrons", "Other S2s under 80 pe"], "Larger S2s"
    )
    for name, own in status.groupby(kind):
        yield [name, str(len(own)), ", ".join(f"{count} `{word}`" for word, count in own.value_counts().items())]


def calibrated(tpc: FlawedTpc, random: np.random.Generator) -> jaxtpc.Detector:
    """From its drawing, with 20,000 events of two lines."""
    sources = [tpc.events(random, 16_000, 600, 0.06, energy=41.5), tpc.events(random, 4000, 6000, 0.03, energy=163.9)]
    with tempfile.TemporaryDirectory() as folder:
        result = jaxtpc.calibrate(sources, tpc.drawing(Path(folder)), energies=[41.5, 163.9])
    print(*result.determined(), sep="\n")
    return result.detector


def of_lines(tpc: FlawedTpc, detector: jaxtpc.Detector, random: np.random.Generator) -> Iterator[list[str]]:
    yield ["Line (keV)", "Electrons", "Bias: top, middle and bottom third", "Cover"]
    for energy, electrons in [(2.8, 140), (9.4, 300), (30, 550), (100, 3000)]:
        table = jaxtpc.reconstruct(tpc.events(random, 9000, electrons, 0.05, energy=energy), detector)
        table = table[(table.status == "ok") & table.energy.notna()]
        third = pd.cut(-table.z, 3)
        bias = (table.energy / energy - 1).groupby(third, observed=True).mean()
        covers = ((table.energy_low < energy) & (energy < table.energy_high)).groupby(third, observed=True).mean()
        yield [
            f"{energy:g}",
            f"{electrons:,}",
            ", ".join(map("{:+.1%}".format, bias)),
            ", ".join(map("{:.1%}".format, covers)),
        ]


def after_calibration(tpc: FlawedTpc, detector: jaxtpc.Detector, random: np.random.Generator) -> Iterator[list[str]]:
    yield ["Electrons", "`ok`", "Error (cm)", "Cover", "Charge: bias", "Charge: cover"]
    for electrons in (10, 50, 600, 5000, 30_000):
        events = tpc.events(random, 4000, electrons)
        table = jaxtpc.reconstruct(events, detector)
        ok = table[table.status == "ok"]
        covers = (ok.electrons_low < electrons) & (electrons < ok.electrons_high)
        yield [
            f"{electrons:,}",
            *scores(table, events),
            f"{ok.electrons.mean() / electrons - 1:+.1%}",
            f"{covers.mean():.1%}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    data = parser.parse_args().data
    for study in (on_real_light, on_real_peaks) if data else ():
        print_table(study(data))
    tpc, random = FlawedTpc(rings=7, seed=7), np.random.default_rng(7)
    detector = calibrated(tpc, random)
    for study in (after_calibration, of_lines):
        print_table(study(tpc, detector, random))


if __name__ == "__main__":
    main()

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


def after_calibration() -> Iterator[list[str]]:
    yield ["Electrons", "`ok`", "Error (cm)", "Cover", "Charge: bias", "Charge: cover"]
    tpc, random = FlawedTpc(rings=7, seed=7), np.random.default_rng(7)
    with tempfile.TemporaryDirectory() as folder:
        sources = [tpc.events(random, 16_000, 600, 0.06), tpc.events(random, 4000, 6000, 0.03)]
        result = jaxtpc.calibrate(sources, tpc.drawing(Path(folder)), electrons=[600, 6000])
    print(*result.determined(), sep="\n")
    for electrons in (10, 50, 600, 5000, 30_000):
        events = tpc.events(random, 4000, electrons)
        table = jaxtpc.reconstruct(events, result.detector)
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
    for rows in [*([on_real_light(data), on_real_peaks(data)] if data else []), after_calibration()]:
        print_table(rows)


if __name__ == "__main__":
    main()

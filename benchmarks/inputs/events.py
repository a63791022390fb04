"""Detectors, and events in them."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.bench import Bench
from jaxtpc import Detector
from jaxtpc.detector.simulation.sources import uniform_source

ELECTRONS = 25
FIELDS = "area_per_channel", "x", "y", "electrons"
CHAMBER = 'radius = 4.0\ndrift_length = 10.0\npmts = "tubes.csv"\n'
# The two chambers of docs/chamber.md.
CHAMBERS = {
    "drawing": CHAMBER + "photons_per_electron = 30\npattern.width = 2.0\n",
    "real": CHAMBER
    + "photons_per_electron = 24\npattern.width = 2.6\npattern.direct = [1.0, 0.7, 1.3, 0.9, 1.2, 0.8, 1.1]\n"
    + "light_yield.curvature = -0.2\n",
}


def pax_detector(bench: Bench) -> Path:
    return bench.reference("xenon1t/detector.toml")


def pax_events(bench: Bench, name: str = "e25", fields: tuple[str, ...] = FIELDS) -> dict[str, np.ndarray]:
    stored = np.load(bench.reference(f"xenon1t/dev_{name}.npz"))
    return {field: stored[field] for field in fields}


def simulated(
    detector: Path | str, electrons: int = ELECTRONS, count: int = 1000, seed: int = 0
) -> dict[str, np.ndarray]:
    events = uniform_source(seed, Detector.load(detector), count, (electrons, electrons))
    return {field: events[field] for field in FIELDS}


def top_array(bench: Bench) -> dict[str, np.ndarray]:
    """What the peers' `NumpyDetector` is made from."""
    tubes = pd.read_csv(bench.reference("xenon1t/pmts.csv")).query("array == 'top'")
    light = np.load(bench.reference("xenon1t/s2_pattern_standin.npz"))
    return {"tubes": tubes[["x_cm", "y_cm"]].to_numpy(), "qe": tubes.qe, "lce": light["lce"], "nodes": light["x"]}


def chamber(bench: Bench, name: str) -> Path:
    ring = [f"top,{3 * np.cos(turn):.3f},{3 * np.sin(turn):.3f}" for turn in np.arange(6) * np.pi / 3]
    (bench.folder / "tubes.csv").write_text("\n".join(["array,x_cm,y_cm", "top,0,0", *ring]))
    (path := bench.folder / f"{name}.toml").write_text(CHAMBERS[name])
    return path


def repeated(events: dict[str, np.ndarray], count: int) -> dict[str, np.ndarray]:
    """The first `count` events, starting again at the end. `alive` is for all of them."""
    return {
        name: values if name == "alive" else values[np.arange(count) % len(values)] for name, values in events.items()
    }


def saved(bench: Bench, events: dict[str, np.ndarray], name: str = "events") -> Path:
    np.savez(path := bench.folder / f"{name}.npz", **events)
    return path

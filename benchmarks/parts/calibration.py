"""Calibrating a detector, judged by `likelihood` on other events."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jaxtpc
from benchmarks import scores
from benchmarks.bench import Bench
from benchmarks.clock import measured
from benchmarks.inputs.events import chamber, pax_events, saved, simulated
from benchmarks.processes import command, isolated
from benchmarks.rows import Cost, Row


class Case(NamedTuple):
    label: str
    start: Path | str
    samples: list[dict[str, np.ndarray]]
    test: dict[str, np.ndarray]

    def row(self, through: str, cost: Cost, detector: jaxtpc.Detector | Path) -> Row:
        accuracy = scores.position(jaxtpc.reconstruct(self.test, detector), self.test)
        return Row(f"`calibrate`, {self.label}, {through}", cost, sum(len(s["x"]) for s in self.samples), accuracy)


def rows(bench: Bench) -> Iterator[Row]:
    """The chamber's command is among the commands on small files."""
    xenon1t = Case("248 tubes", "xenon1t", [pax_events(bench, name) for name in ("e10", "e5to200")], pax_events(bench))
    yield from isolated(bench, in_python, small_chamber(bench))
    if not bench.quick:
        yield from isolated(bench, in_python, xenon1t)
        yield by_command(bench, xenon1t)


def small_chamber(bench: Bench) -> Case:
    real = chamber(bench, "real")
    return Case("7 tubes", chamber(bench, "drawing"), [simulated(real, 300, 2000, seed=1)], simulated(real))


def in_python(bench: Bench, case: Case) -> Iterator[Row]:
    start = jaxtpc.Detector.load(case.start)
    result, cost = measured(bench, lambda: jaxtpc.calibrate(case.samples, start), again=False)
    yield case.row("Python", cost, result.detector)


def by_command(bench: Bench, case: Case, cores: int = 1) -> Row:
    files, output = [saved(bench, each, f"source-{i}") for i, each in enumerate(case.samples)], bench.folder / "fitted"
    cost = command(bench, "calibrate", *files, "--detector", case.start, "-o", output, cache="fit", cores=cores)
    return case.row("CLI", cost, output)

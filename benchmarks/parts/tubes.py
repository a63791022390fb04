"""The same methods in detectors of three sizes, each on its own simulation."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.clock import measured
from benchmarks.inputs.events import ELECTRONS, chamber, simulated
from benchmarks.processes import isolated
from benchmarks.reconstructing import Case, in_python
from benchmarks.rows import Row
from jaxtpc import Detector
from jaxtpc.detector.simulation.sources import uniform_source

METHODS = {"likelihood": (100_000, {}), "npe": (100_000, {}), "bolfi": (64, {"electrons": ELECTRONS})}


def rows(bench: Bench) -> Iterator[Row]:
    """At 248 tubes, `npe` and `bolfi` have tables of their own. At 494, `npe` is left out for its long training."""
    detectors = [
        (7, chamber(bench, "real"), METHODS),
        (248, "xenon1t", ["likelihood"]),
        (494, "xenonnt", ["likelihood", "bolfi"]),
    ]
    for tubes, detector, methods in detectors:
        yield from isolated(bench, simulation, f"{tubes} tubes, `simulate`, Python", detector)
        for method in bench.pick(methods, ["likelihood"]):
            size, options = METHODS[method]
            label, sizes = f"{tubes} tubes, `{method}`", (bench.pick(size, 1000),)
            yield from isolated(
                bench, in_python, Case(label, detector, simulated(detector), sizes, {"method": method} | options)
            )


def simulation(bench: Bench, label: str, detector: Path | str) -> Iterator[Row]:
    size = bench.pick(100_000, 1000)
    yield Row(label, measured(bench, partial(uniform_source, 0, Detector.load(detector), size))[1], size)

"""Time a method of reconstruction, through Python and through the command."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxtpc
from benchmarks import scores
from benchmarks.bench import Bench
from benchmarks.clock import measured
from benchmarks.environments import peer
from benchmarks.inputs.events import repeated, saved, simulated, top_array
from benchmarks.processes import command, isolated
from benchmarks.rows import Row

SCAN = "NumPy scan"


@dataclass(frozen=True)
class Case:
    """The `events` are cut or repeated to each of the `sizes`. `options` are the keywords of `reconstruct`."""

    label: str
    detector: Path | str
    events: dict[str, np.ndarray]
    sizes: tuple[int, ...]
    options: dict[str, Any] = field(default_factory=dict)
    versus: str | None = None

    def row(self, through: str, table: pd.DataFrame, **fields: Any) -> Row:
        accuracy = scores.position(table, self.events)
        return Row(f"{self.label}, {through}", events=len(table), accuracy=accuracy, versus=self.versus, **fields)


def all_sizes(bench: Bench) -> tuple[int, ...]:
    return bench.pick((1, 1000, 1_000_000), (1, 1000))


def numpy_scan(bench: Bench, events: dict[str, np.ndarray]) -> Row:
    return peer(
        bench,
        SCAN,
        "numpy_scan",
        top_array(bench) | {"areas": events["area_per_channel"]},
        lambda found: {"events": len(found["x"]), "accuracy": scores.position(found, events)},
    )


def in_python(bench: Bench, *cases: Case) -> Iterator[Row]:
    """In this process, so the cases share what is compiled."""
    for case in cases:
        detector = jaxtpc.Detector.load(case.detector)
        for size in case.sizes:
            table, cost = measured(
                bench, partial(jaxtpc.reconstruct, repeated(case.events, size), detector, **case.options)
            )
            yield case.row("Python", table, cost=cost)


def warmed_up(bench: Bench, case: Case) -> Row:
    """In a fresh process, at the case's one size, after a call on its distinct events has compiled and trained."""
    *_, row = isolated(bench, _after_one_call, case)
    return replace(row, name=case.label)


def _after_one_call(bench: Bench, case: Case) -> Iterator[Row]:
    jaxtpc.reconstruct(repeated(case.events, min(*case.sizes, len(case.events["x"]))), case.detector, **case.options)
    return in_python(bench, case)


def by_command(bench: Bench, case: Case, cache: str = "", cores: int = 1) -> Iterator[Row]:
    output, options = bench.folder / "found.parquet", [f"--{name}={value}" for name, value in case.options.items()]
    for size in case.sizes:
        line = "reconstruct", saved(bench, repeated(case.events, size)), "--detector", case.detector, "-o", output
        cost = command(bench, *line, *options, cache=cache or case.label, cores=cores)
        yield case.row("CLI", pd.read_parquet(output), cost=cost)


def both_ways(bench: Bench, case: Case, *only_in_python: Case) -> Iterator[Row]:
    """The command goes first, so its first run includes any training, and Python's none."""
    yield from by_command(bench, case)
    yield from isolated(bench, in_python, case, *only_in_python)


def at_charges(bench: Bench, case: Case, charges: tuple[int, ...], size: int) -> list[Case]:
    """The same case on our own simulation, at other numbers of electrons."""
    return [
        replace(case, label=f"{case.label}, {charge:,} e", events=simulated(case.detector, charge), sizes=(size,))
        for charge in bench.pick(charges, charges[-1:])
    ]

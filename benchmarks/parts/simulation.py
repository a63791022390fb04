"""Simulating areas and waveforms. The accuracy is the mean area of an electron, over that in pax's events."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

import jaxtpc
from benchmarks import scores
from benchmarks.bench import Bench
from benchmarks.clock import measured
from benchmarks.inputs.events import ELECTRONS, pax_detector, pax_events, repeated
from benchmarks.processes import command, isolated
from benchmarks.rows import Cost, Row

PAX = Row("pax, with waveforms and processing (published)", Cost(0.064), events=1, peer=True)
SIZES = {"areas": (1, 1000, 1_000_000), "waveforms": (1, 1000, 20_000)}
# A label, how many events, and what differs from the usual waveforms.
VARIANTS = [
    ("each tube's trace kept", 256, {"per_tube": True}),
    ("90 cm deep", 1024, {"depth": 90}),
    ("1,000 e", 64, {"electrons": 1000}),
    ("1,000,000 e", 16, {"electrons": 1e6}),
]


def rows(bench: Bench) -> Iterator[Row]:
    yield PAX
    for kind, sizes in SIZES.items():
        yield from by_command(bench, kind, bench.pick(sizes, sizes[:2]))
        yield from isolated(bench, in_python, kind, bench.pick(sizes, sizes[:2]))
    yield from isolated(bench, variants)


def by_command(bench: Bench, kind: str, sizes: tuple[int, ...], cores: int = 1) -> Iterator[Row]:
    output, flag = bench.folder / "made.npz", "--waveforms" if kind == "waveforms" else "--no-waveforms"
    for size in sizes:
        line = "simulate", flag, "-n", size, "--detector", pax_detector(bench), "-o", output
        cost = command(bench, *line, cache=kind, cores=cores)
        yield Row(f"`simulate`, {kind}, CLI", cost, size, scores.area(np.load(output), pax_events(bench)), PAX.name)


def in_python(bench: Bench, kind: str, sizes: tuple[int, ...]) -> Iterator[Row]:
    for size in sizes:
        made, cost = _at_paxs_positions(bench, kind, size)
        yield Row(f"`simulate`, {kind}, Python", cost, size, scores.area(made, pax_events(bench)), PAX.name)


def variants(bench: Bench) -> Iterator[Row]:
    for label, size, changes in bench.pick(VARIANTS, VARIANTS[:1]):
        yield Row(f"Waveforms, {label}, Python", _at_paxs_positions(bench, "waveforms", size, **changes)[1], size)


def _at_paxs_positions(bench: Bench, kind: str, size: int, **changes: object) -> tuple[dict, Cost]:
    function = jaxtpc.simulate if kind == "areas" else partial(jaxtpc.simulate_waveforms, per_tube=False)
    settings = repeated(pax_events(bench, fields=("x", "y")), size) | {"electrons": ELECTRONS} | changes
    return measured(bench, partial(function, jax.random.key(0), jaxtpc.Detector.load(pax_detector(bench)), **settings))

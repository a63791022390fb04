"""The neural posterior of a detector. The commands' first runs include training: on areas, and then on pulses."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.inputs.events import FIELDS, pax_detector, pax_events
from benchmarks.processes import isolated
from benchmarks.reconstructing import SCAN, Case, all_sizes, at_charges, by_command, in_python, numpy_scan
from benchmarks.rows import Row


def rows(bench: Bench) -> Iterator[Row]:
    yield numpy_scan(bench, pax_events(bench))
    size = bench.pick(200_000, 1000)
    areas = Case("`npe`", pax_detector(bench), pax_events(bench), all_sizes(bench), {"method": "npe"}, SCAN)
    dead, pulses = (
        replace(areas, label=f"`npe`, {label}", events=pax_events(bench, name, (*FIELDS, field)), sizes=(size,))
        for label, name, field in [("dead tubes", "e25_dead", "alive"), ("with depth", "e25", "sum_waveform")]
    )
    yield from by_command(bench, areas)
    yield from by_command(bench, replace(pulses, sizes=(1000,)), cache=areas.label)
    yield from isolated(bench, in_python, areas, dead, *at_charges(bench, areas, (1, 40_000), size))
    yield from isolated(bench, in_python, pulses)

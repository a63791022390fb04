"""`likelihood` and the baselines, on pax's events."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.inputs.events import pax_detector, pax_events
from benchmarks.reconstructing import SCAN, Case, all_sizes, at_charges, both_ways, numpy_scan
from benchmarks.rows import Row


def rows(bench: Bench) -> Iterator[Row]:
    yield numpy_scan(bench, pax_events(bench))
    for method in ("likelihood", "tpf", "nn", "centroid", "max-pmt"):
        case = Case(f"`{method}`", pax_detector(bench), pax_events(bench), all_sizes(bench), {"method": method}, SCAN)
        others = at_charges(bench, case, (1, 10, 40_000), bench.pick(50_000, 1000)) if method == "likelihood" else []
        yield from both_ways(bench, case, *others)

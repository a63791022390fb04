"""Check accuracy on the device that JAX finds, and set its speed against the aims for a GPU.

Position errors are divided by those of `tpf` on the CPU, on the same events: pax's, or without --data, simulated ones.
Only accuracy can fail the check, and only by more than two standard errors.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import jaxtpc
from benchmarks import reconstructing, scores, unfolding
from benchmarks.bench import Bench
from benchmarks.clock import measured
from benchmarks.inputs.events import ELECTRONS, pax_detector, pax_events, repeated, simulated
from benchmarks.inputs.jets import toy_jets, zjets
from benchmarks.processes import isolated
from benchmarks.rows import Cost, Row
from jaxtpc.detector.simulation.sources import uniform_source
from jaxtpc.unfolding.scores import BINS, noise

AIMS = {
    "likelihood": Row("Aim for `likelihood`", Cost(1), events=5_000_000, peer=True),
    "bolfi": Row("Aim for `bolfi`", Cost(1e-3), events=1, peer=True),
    "pfn": Row("Aim for `pfn`", Cost(10), peer=True),
}
# For each method: events in a full run and in a quick one, its options, and the largest error ratio.
METHODS = {
    "likelihood": (1_000_000, 1000, {}, 1.02),
    "npe": (1_000_000, 1000, {}, 1.03),
    "tpf": (1_000_000, 1000, {}, 1.01),
    "nn": (1_000_000, 1000, {}, 1.2),
    "bolfi": (2000, 64, {"electrons": ELECTRONS}, 1.03),
    "abc": (1000, 32, {"electrons": ELECTRONS}, 1.03),
}
SIMULATORS = {"areas": 500_000, "waveforms": 50_000}
COVERAGE, AREA_RATIO = (0.93, 0.97), (0.97, 1.03)
MOST_DELTA = 2  # times that of two samples of these sizes from one distribution


def rows(bench: Bench) -> Iterator[Row]:
    detector, events = (pax_detector(bench), pax_events(bench)) if bench.data else ("xenon1t", simulated("xenon1t"))
    reference = scores.each_event(jaxtpc.reconstruct(events, detector, "tpf"), events).error
    yield from AIMS.values()
    for method, (full, quick, options, limit) in METHODS.items():
        sizes, options = (bench.pick(full, quick),), {"method": method} | options
        case = reconstructing.Case(f"`{method}`", detector, events, sizes, options, _aim(method))
        yield from isolated(bench, reconstruction, case, reference, limit, cores=None)
    yield from isolated(bench, simulation, detector, events, cores=None)
    sources = zjets(bench) if bench.data else toy_jets(bench, bench.pick(120_000, 10_000))
    for model in ("mlp", "pfn"):
        case = unfolding.Case(f"`{model}`", sources, model, again=not bench.quick, versus=_aim(model))
        yield from isolated(bench, unfold, case, cores=None)


def reconstruction(bench: Bench, case: reconstructing.Case, reference: pd.Series, limit: float) -> Iterator[Row]:
    events, detector = repeated(case.events, *case.sizes), jaxtpc.Detector.load(case.detector)
    table, cost = measured(bench, partial(jaxtpc.reconstruct, events, detector, **case.options))
    each = scores.each_event(table, case.events)
    reference = reference[each.index]
    ratio = each.error.mean() / reference.mean()
    checks = {"error_ratio": (ratio, (each.error - ratio * reference).sem() / reference.mean(), (0, limit))}
    if "coverage" in each:
        checks["coverage"] = each.coverage.mean(), np.sqrt(0.95 * 0.05 / (2 * len(each))), COVERAGE
    row = checked(case.row("Python", table, cost=cost), checks)
    lost = table.x.isna().mean()
    yield replace(row, fault=f"FAILED: {lost:.1%} have no answer") if lost > 0.01 else row


def simulation(bench: Bench, detector: str, events: dict) -> Iterator[Row]:
    totals = events["area_per_channel"].sum(axis=1)
    for kind, size in SIMULATORS.items():
        size = bench.pick(size, 1000)
        made, cost = measured(bench, partial(uniform_source, 0, jaxtpc.Detector.load(detector), size, simulator=kind))
        error = totals.std() / totals.mean() * np.sqrt(1 / len(totals) + 1 / size)
        ratio = scores.area(made, events)["area_ratio"]
        yield checked(Row(f"`simulate`, {kind}, Python", cost, size), {"area_ratio": (ratio, error, AREA_RATIO)})


def unfold(bench: Bench, case: unfolding.Case) -> Iterator[Row]:
    """Between two samples of one distribution, 4 Δ / (1 / n + 1 / m) follows a χ²."""
    [row], study, freedom = unfolding.in_python(bench, case), case.study(), BINS - 1
    level = noise(study.truth.weights, study.mc.gen.weights)
    yield checked(row, {"delta": (row.accuracy["delta"], level * np.sqrt(2 / freedom), (0, MOST_DELTA * level))})


def checked(row: Row, checks: dict[str, tuple[float, float, tuple[float, float]]]) -> Row:
    """Each check is a score, its standard error and its limits."""
    faults = [
        f"FAILED: {name} is outside {low:.3g} to {high:.3g}"
        for name, (score, error, (low, high)) in checks.items()
        if not low - 2 * error <= score <= high + 2 * error
    ]
    return replace(row, accuracy={name: float(check[0]) for name, check in checks.items()}, fault=", ".join(faults))


def _aim(name: str) -> str | None:
    return AIMS[name].name if name in AIMS else None

"""Batch work on two cores, against the same on one. A small run goes first, to compile and to train."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks import reconstructing, unfolding
from benchmarks.bench import Bench, Failure
from benchmarks.inputs.events import ELECTRONS, pax_detector, pax_events
from benchmarks.inputs.jets import zjets
from benchmarks.parts import simulation
from benchmarks.processes import isolated
from benchmarks.rows import Cost, Row

METHODS = {"likelihood": (1_000_000, {}), "npe": (1_000_000, {}), "bolfi": (256, {"electrons": ELECTRONS})}


def rows(bench: Bench) -> Iterator[Row]:
    if len(bench.cores) < 2:
        raise Failure("needs two cores")
    for method, (size, options) in METHODS.items():
        events, sizes = pax_events(bench), (min(size // 16, 1000), bench.pick(size, 32))
        case = reconstructing.Case(f"`{method}`", pax_detector(bench), events, sizes, {"method": method} | options)
        yield from compared(partial(reconstructing.by_command, bench, case))
        yield from compared(partial(isolated, bench, reconstructing.in_python, case, cache=case.label))
    sizes = 100, bench.pick(500_000, 200)
    yield from compared(partial(simulation.by_command, bench, "areas", sizes))
    yield from compared(partial(isolated, bench, simulation.in_python, "areas", sizes, cache="areas"))
    count = bench.pick(4, 2)
    label = f"`unfold` and {count} replicas"
    case = unfolding.Case(label, zjets(bench), iterations=bench.pick(None, 1), bootstrap=count)
    yield from compared(partial(unfolding.by_command, bench, case))
    small, whole = replace(case, bootstrap=2, iterations=1, again=False), replace(case, again=False)
    yield from compared(partial(isolated, bench, unfolding.in_python, small, whole, cache=label))


def compared(run: Callable[..., Iterable[Row]]) -> Iterator[Row]:
    """The last row of `run(cores=...)`, for one core and for two."""
    versus = None
    for cores, label in [(1, "one core"), (2, "two cores")]:
        *_, row = run(cores=cores)
        name, cost = f"{row.name}, {label}", Cost(row.cost.seconds, memory=row.cost.memory)
        yield replace(row, name=name, cost=cost, versus=versus, flops=None)
        versus = name

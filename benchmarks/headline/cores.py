"""Long commands on two cores, against the same on one. A shorter run goes first, to compile and to train."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from benchmarks import reconstructing
from benchmarks.bench import Bench, Failure
from benchmarks.inputs.events import ELECTRONS, pax_detector, pax_events
from benchmarks.parts import simulation
from benchmarks.rows import Row
from jaxtpc.parallel.events import FEW_EVENTS

ONE_CORE = "One core"


def cores_likelihood(bench: Bench) -> Iterator[Row]:
    return _reconstruct(bench, "likelihood", 1_000_000)


def cores_npe(bench: Bench) -> Iterator[Row]:
    return _reconstruct(bench, "npe", 2_000_000)


def cores_bolfi(bench: Bench) -> Iterator[Row]:
    return _reconstruct(bench, "bolfi", 2000, electrons=ELECTRONS)


def cores_simulate(bench: Bench) -> Iterator[Row]:
    return _compared(
        bench, "simulate", 1_000_000, lambda size, cores: simulation.by_command(bench, "areas", (size,), cores)
    )


def _reconstruct(bench: Bench, method: str, count: int, **options: float) -> Iterator[Row]:
    case = reconstructing.Case(method, pax_detector(bench), pax_events(bench), (), {"method": method} | options)

    def run(size: int, cores: int) -> Iterator[Row]:
        return reconstructing.by_command(bench, replace(case, sizes=(size,)), cores=cores)

    return _compared(bench, method, count, run)


def _compared(bench: Bench, name: str, count: int, run: Callable[[int, int], Iterable[Row]]) -> Iterator[Row]:
    if len(bench.cores) < 2:
        raise Failure("needs two cores")
    count = bench.pick(count, 32)
    list(run(min(count, 1000) if count <= FEW_EVENTS else 2 * FEW_EVENTS, 2))  # needs the same programs
    [one], [two] = run(count, 1), run(count, 2)
    yield replace(one, name=ONE_CORE, events=None, versus=None)
    yield replace(two, name=f"`{name}` command, {count:,} events, two cores", events=None, versus=ONE_CORE)

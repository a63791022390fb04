"""Beside other tools, on one core and without compiling."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import unfolding
from benchmarks.bench import Bench
from benchmarks.inputs.events import pax_detector, pax_events, simulated
from benchmarks.inputs.jets import zjets
from benchmarks.parts import bolfi as bolfi_part
from benchmarks.parts import inference, omnifold, simulation
from benchmarks.processes import isolated
from benchmarks.reconstructing import SCAN, Case, numpy_scan, warmed_up
from benchmarks.rows import Row


def likelihood(bench: Bench) -> Iterator[Row]:
    yield from _beside_the_scan(bench, "`likelihood`, 25 electrons", pax_events(bench))


def single(bench: Bench) -> Iterator[Row]:
    events = simulated(pax_detector(bench), 1)
    arrived = events["area_per_channel"].sum(axis=1) > 0  # the scan cannot take an empty event
    yield from _beside_the_scan(
        bench, "`likelihood`, single electrons", {name: events[name][arrived] for name in events}
    )


def neural(bench: Bench) -> Iterator[Row]:
    yield from _beside_the_scan(bench, "`npe`, 25 electrons", pax_events(bench), method="npe")


def _beside_the_scan(bench: Bench, label: str, events: dict, **options: str) -> Iterator[Row]:
    yield numpy_scan(bench, events)
    yield warmed_up(bench, Case(label, pax_detector(bench), events, (bench.pick(100_000, 1000),), options, SCAN))


def elfi_bolfi(bench: Bench) -> Iterator[Row]:
    yield (theirs := bolfi_part.elfi(bench))
    sizes, label = (bench.pick(400, 8),), "`bolfi`, 25 electrons"
    yield warmed_up(bench, Case(label, pax_detector(bench), pax_events(bench), sizes, bolfi_part.GIVEN, theirs.name))


def elfi_smc(bench: Bench) -> Iterator[Row]:
    theirs, ours = inference.sequential(bench, inference.TOY, "elfi_smc")
    yield from (theirs, replace(ours, name="`abc_pmc`, a simulation of the toy TPC"))


def waveforms(bench: Bench) -> Iterator[Row]:
    *_, ours = isolated(bench, simulation.in_python, "waveforms", (16, bench.pick(4000, 32)))
    yield from (simulation.PAX, replace(ours, name="Waveforms, 25 electrons"))


def mlp(bench: Bench) -> Iterator[Row]:
    case = unfolding.Case("`mlp`", zjets(bench), versus=omnifold.MULTIFOLD)
    yield omnifold.multifold(bench, case.study(), omnifold.MULTIFOLD, "keras_multifold")
    yield _whole_unfolding(bench, case)


def pfn(bench: Bench) -> Iterator[Row]:
    case = unfolding.Case("`pfn`", zjets(bench), "pfn", again=False, versus=omnifold.EXTRAPOLATED)
    yield omnifold.keras_pfn(bench, case.study())[1]
    yield _whole_unfolding(bench, case)


def _whole_unfolding(bench: Bench, case: unfolding.Case) -> Row:
    [row] = isolated(bench, unfolding.in_python, case)
    return replace(row, name=f"Unfolding with {case.label}, errors included")

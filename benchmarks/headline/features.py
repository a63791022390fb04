"""What a feature adds to `likelihood`, and the memory of a large unfolding."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import unfolding
from benchmarks.bench import Bench
from benchmarks.inputs.events import FIELDS, pax_detector, pax_events
from benchmarks.inputs.jets import resampled
from benchmarks.reconstructing import Case, warmed_up
from benchmarks.rows import Row
from jaxtpc import Detector
from jaxtpc.detector.simulation.sources import uniform_source

PLAIN = "`likelihood` alone"


def energy(bench: Bench) -> Iterator[Row]:
    """pax's events have no S1, so these are simulated, throughout the drift length."""
    made = uniform_source(0, Detector.load("xenon1t"), 1000, (100, 400), (0, 90), photons=(100, 400))
    events = {name: made[name] for name in (*FIELDS, "drift_time")}
    yield warmed_up(bench, plain := Case(PLAIN, "xenon1t", events, (bench.pick(100_000, 1000),)))
    label, with_s1 = "`likelihood` with energy and `p_fiducial`", events | {"s1_area": made["s1_area"]}
    yield warmed_up(bench, replace(plain, label=label, events=with_s1, options={"fiducial_radius": 42}, versus=PLAIN))


def two_site(bench: Bench) -> Iterator[Row]:
    yield warmed_up(bench, plain := Case(PLAIN, pax_detector(bench), pax_events(bench), (bench.pick(20_000, 1000),)))
    label = "`two-site`, single scatters of 25 electrons"
    yield warmed_up(bench, replace(plain, label=label, options={"method": "two-site"}, versus=PLAIN))


def memory(bench: Bench) -> Iterator[Row]:
    count = bench.pick(2_000_000, 10_000)
    [row] = unfolding.by_command(bench, unfolding.Case("`pfn`", resampled(bench, count), "pfn", again=False))
    yield replace(row, name=f"`jaxtpc unfold --model pfn`, {count:,} jets")

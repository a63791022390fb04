"""What a user waits for: each command on a small file, cold and warm, with up to two cores."""

from collections.abc import Iterator

from benchmarks import reconstructing, unfolding
from benchmarks.bench import Bench
from benchmarks.inputs.events import pax_detector, pax_events
from benchmarks.inputs.jets import resampled
from benchmarks.parts import calibration, simulation
from benchmarks.processes import command
from benchmarks.rows import Row

CORES = 2


def rows(bench: Bench) -> Iterator[Row]:
    yield Row("`--help`", command(bench, "--help", cache="help", cores=CORES))
    for kind in simulation.SIZES:
        yield from simulation.by_command(bench, kind, (1000,), CORES)
    events = reconstructing.Case("`reconstruct`", pax_detector(bench), pax_events(bench), (1000,))
    yield from reconstructing.by_command(bench, events, cores=CORES)
    yield calibration.by_command(bench, calibration.small_chamber(bench), CORES)
    jets = unfolding.Case("`unfold`, 10,000 jets", resampled(bench, 10_000), iterations=bench.pick(None, 1))
    yield from unfolding.by_command(bench, jets, cores=CORES)
    line = "convert", bench.reference("zjets/sm_delphes.root"), "-o", "converted.npz"
    yield Row("`convert`, a small Delphes file", command(bench, *line, cache="convert", cores=CORES))

"""`jaxtpc simulate`."""

from typing import Annotated

from typer import Option

from jaxtpc.cli.options import DetectorName, Output, Seed, check_outputs, number_range
from jaxtpc.cli.terminal import progress_bars


def simulate(
    count: Annotated[int, Option("-n", "--events", min=1, metavar="N", help="How many events.")],
    output: Output,
    electrons: Annotated[str, Option(metavar="N|LOW-HIGH", help="Electrons made, such as 25 or 5-200.")] = "25",
    depth: Annotated[str, Option(metavar="CM|LOW-HIGH", help="Depth below the surface, such as 0 or 0-90.")] = "0",
    detector: DetectorName = "xenon1t",
    waveforms: Annotated[bool, Option(help="Simulate and process waveforms; without, areas come 50 x faster.")] = True,
    seed: Seed = 0,
) -> None:
    """Simulate events spread evenly over the disc, and save them with their truth."""
    from jaxtpc.detector.api import Detector
    from jaxtpc.detector.files.config import files_of
    from jaxtpc.detector.simulation.areas import UNITS
    from jaxtpc.detector.simulation.sources import uniform_source
    from jaxtpc.io.tables import write_table
    from jaxtpc.parallel.cluster import leads

    ranges = number_range("--electrons", electrons), number_range("--depth", depth)
    check_outputs(files_of(detector), output)
    tpc = Detector.load(detector)
    simulator = "waveforms" if waveforms else "areas"
    with progress_bars() as bar:
        events = uniform_source(seed, tpc, count, *ranges, bar("simulate", count), simulator)
    if not leads():
        return
    settings = {"electrons": electrons, "depth": depth, "detector": detector, "simulator": simulator, "seed": seed}
    write_table(output, events, {"settings": settings, "units": UNITS})
    print(f"Wrote {count:,} events to {output}")

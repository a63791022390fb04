"""`jaxtpc simulate`."""

from collections import deque
from typing import Annotated

from typer import Option

from jaxtpc.cli.options import DetectorName, Output, Seed, check_outputs, number_range
from jaxtpc.cli.reading import print_input
from jaxtpc.cli.terminal import progress_bars


def simulate(
    count: Annotated[int, Option("-n", "--events", min=1, metavar="N", help="How many events.")],
    output: Output,
    electrons: Annotated[str, Option(metavar="N|LOW-HIGH", help="Electrons made, such as 25 or 5-200.")] = "25",
    photons: Annotated[str, Option(metavar="N|LOW-HIGH", help="Photons made. With them, each event has an S1.")] = "",
    depth: Annotated[str, Option(metavar="CM|LOW-HIGH", help="Depth below the surface, such as 0 or 0-90.")] = "0",
    detector: DetectorName = "xenon1t",
    waveforms: Annotated[bool, Option(help="Simulate and process waveforms; without, areas come 50 x faster.")] = True,
    seed: Seed = 0,
) -> None:
    """Simulate events spread evenly over the disc, and save them with their truth."""
    from jaxtpc.detector.api import Detector
    from jaxtpc.detector.files.config import files_of
    from jaxtpc.detector.simulation.areas import UNITS
    from jaxtpc.detector.simulation.sources import uniform_pieces, values_per_event
    from jaxtpc.io.files import check_room
    from jaxtpc.io.tables import least_size, write_pieces
    from jaxtpc.parallel.cluster import leads
    from jaxtpc.parallel.devices import one_ahead

    ranges = number_range("--electrons", electrons), number_range("--depth", depth)
    light = number_range("--photons", photons) if photons else None
    check_outputs(files_of(detector), output)
    with print_input():
        tpc = Detector.load(detector)
    simulator = "waveforms" if waveforms else "areas"
    settings = {"electrons": electrons, "depth": depth, "detector": detector, "simulator": simulator, "seed": seed}
    settings |= {"photons": photons} if photons else {}
    with progress_bars() as bar:
        pieces = uniform_pieces(seed, tpc, count, *ranges, bar("simulate", count), simulator, photons=light)
        check_room(output, least_size(output, count * values_per_event(tpc, simulator)))
        if not leads():
            deque(pieces, maxlen=0)  # makes this process's share of each
            return
        write_pieces(output, one_ahead(pieces), count, {"settings": settings, "units": UNITS})
    print(f"Wrote {count:,} events to {output}")

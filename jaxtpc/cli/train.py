"""`jaxtpc train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxtpc.cli.options import Dead, DetectorName, Field, Ignore, Rename, Seed, channels, naming_of
from jaxtpc.cli.reading import print_input
from jaxtpc.cli.terminal import print_training, progress_bars
from jaxtpc.errors import InputError


def train(
    events: Annotated[list[Path], Argument(metavar="LABELLED...", help="Areas, with the true x, y and electrons.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE.npz", help="The network to write.")],
    detector: DetectorName = "xenon1t",
    dead: Dead = "",
    field: Field = None,
    rename: Rename = None,
    ignore: Ignore = None,
    seed: Seed = 0,
) -> None:
    """Train the neural posterior on labelled events, such as your own Monte Carlo's."""
    from jaxtpc.detector.api import Detector
    from jaxtpc.detector.files.config import files_of
    from jaxtpc.io.files import check_writable
    from jaxtpc.reconstruction.fields import read_events, request_for
    from jaxtpc.reconstruction.training import STAGES, train_on_samples

    if output.suffix.lower() != ".npz":
        raise InputError(f"{output}: a network's name must end in .npz")
    check_writable(output, [*events, *files_of(detector)])
    request = request_for(field, [], with_pulses=False, rows=None, naming=naming_of(rename, ignore))
    with print_input(), progress_bars() as bars:
        tpc = Detector.load(detector).with_dead(channels(dead))
        samples = [(str(path), piece.fields) for path in events for piece in read_events(path, request, field)]
        network = train_on_samples(samples, tpc, seed, bars("stages", STAGES))
    network.save(output)
    print_training(network.scores.to_dict("index"))
    print(f"Wrote {output}. Use it with jaxtpc reconstruct --detector {detector} --method npe --network {output}")

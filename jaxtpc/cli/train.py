"""`jaxtpc train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxtpc.cli.options import Dead, DetectorName, Field, Seed, channels
from jaxtpc.cli.terminal import _print_table, progress_bars
from jaxtpc.errors import InputError

SCORES = {
    "events": ("events\nheld out", ",.0f"),
    "ok": ("status\nok", ".1%"),
    "error": ("mean error\n(cm)", ".3f"),
    "coverage": ("x and y\ncover", ".1%"),
    "charge_bias": ("charge\nbias", "+.1%"),
    "charge_coverage": ("charge\ncovers", ".1%"),
}


def train(
    events: Annotated[list[Path], Argument(metavar="LABELLED...", help="Areas, with the true x, y and electrons.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE.npz", help="The network to write.")],
    detector: DetectorName = "xenon1t",
    dead: Dead = "",
    field: Field = None,
    seed: Seed = 0,
) -> None:
    """Train the neural posterior on labelled events, such as your own Monte Carlo's."""
    from jaxtpc.detector.api import Detector
    from jaxtpc.detector.files.config import files_of
    from jaxtpc.io.files import check_writable
    from jaxtpc.reconstruction import training

    if output.suffix.lower() != ".npz":
        raise InputError(f"{output}: a network's name must end in .npz")
    check_writable(output, [*events, *files_of(detector)])
    with progress_bars() as bars:
        tpc = Detector.load(detector).with_dead(channels(dead))
        network = training.train(events, tpc, seed=seed, field=field, progress=bars("stages", training.STAGES))
    network.save(output)
    _print_table(network.scores.to_dict("index"), SCORES, "electrons")
    print(f"Wrote {output}. Use it with jaxtpc reconstruct --detector {detector} --method npe --network {output}")

"""`jaxtpc convert`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxtpc.cli.options import Seed, check_outputs
from jaxtpc.errors import InputError


def convert(
    source: Annotated[Path, Argument(metavar="DELPHES.root", help="Z+jet events with Z → μμ, as Delphes wrote them.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="The .npz file to write.")],
    cross_section: Annotated[float | None, Option(metavar="PB", help="Of all the file's events.")] = None,
    seed: Seed = 0,
) -> None:
    """Write the leading jet and the Z of each event, at both levels, as `unfold` reads them."""
    from jaxtpc.io.tables import write_table
    from jaxtpc.jets.delphes import COLLECTIONS, read_delphes

    if output.suffix.lower() != ".npz":
        raise InputError(f"{output}: only an .npz file can hold the particles; choose that extension")
    check_outputs([source], output)
    fields = read_delphes(source, cross_section)
    print(f"Read {', '.join(COLLECTIONS)} of the tree Delphes in {source}. Left unread: its other branches.")
    units = {"momenta": "GeV", "angles": "radians", "cross_section": "pb"}
    write_table(output, fields, {"settings": {"source": str(source)}, "units": units})
    gen, sim = fields["passes_gen"], fields["passes_sim"]
    print(
        f"Wrote {len(gen):,} events to {output}: {gen.sum():,} pass at particle level, {sim.sum():,} at detector level"
    )

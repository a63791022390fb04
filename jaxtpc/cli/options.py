"""Options that several commands take, and the parsing of their values."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from jaxtpc.errors import InputError

if TYPE_CHECKING:
    from jaxtpc.io.pieces import Naming

Output = Annotated[
    Path, Option("-o", "--output", metavar="FILE", help="The table to write: .parquet, .h5, .npz, .csv or .tsv.")
]
DetectorName = Annotated[str, Option("--detector", metavar="D", help="A built-in name, a TOML file or a folder.")]
Dead = Annotated[str, Option(metavar="1,2,12", help="Channels to leave out.")]
Field = Annotated[str | None, Option(metavar="NAME", help="The field with the areas, such as alt_s2_area_per_channel.")]
Keep = Annotated[list[str] | None, Option(metavar="FIELD,...", help="Fields to copy to the output.")]
Rename = Annotated[
    list[str] | None, Option(metavar="COLUMN=NAME", help="Read a column as that field. May be repeated.")
]
Ignore = Annotated[list[str] | None, Option(metavar="COLUMN,...", help="Columns to leave out; * stands for anything.")]
Report = Annotated[Path | None, Option(metavar="FILE.pdf", help="Also draw a report.")]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, metavar="N", help="The source of all randomness.")]


def check_outputs(inputs: list[Path], table: Path, report: Path | None = None, tables: Sequence[Path] = ()) -> None:
    """Refuse outputs that could not be written, or would harm the `inputs` or `tables`, before any long work."""
    from jaxtpc.io.files import check_writable
    from jaxtpc.io.tables import source_files, writer_for

    writer_for(table)
    inputs = [*inputs, *(file for path in tables for file in source_files(path))]
    if folders := [path for path in tables if path.is_dir() and table.resolve().is_relative_to(path.resolve())]:
        raise InputError(f"{table}: would become a part of the table {folders[0]}; choose another folder")
    check_writable(table, inputs)
    if report:
        check_writable(report, inputs)
        if report.suffix.lower() != ".pdf":
            raise InputError(f"{report}: a report's name must end in .pdf")


def naming_of(rename: list[str] | None, ignore: list[str] | None) -> "Naming":
    """
    >>> naming_of(["T Drift=drift_time_us"], ["dead, weight_*"])
    Naming(renamed={'t_drift': 'drift_time_us'}, ignored=['dead', 'weight_*'])
    """
    from jaxtpc.io.columns import canonical
    from jaxtpc.io.pieces import Naming

    renamed = {canonical(theirs): canonical(ours) for theirs, ours in named("--rename", rename or []).items()}
    if len(set(renamed.values())) < len(renamed):
        raise InputError(f"--rename gives two columns one name, in {', '.join(rename or [])}; read only one as it")
    return Naming(renamed, list(map(canonical, items(*ignore or []))))


def number_range(option: str, text: str) -> tuple[float, float]:
    """The ends of a range; one number is both.

    >>> number_range("--depth", "0-90"), number_range("--electrons", "1e3")
    ((0.0, 90.0), (1000.0, 1000.0))
    """
    number = r"\s*(\d*\.?\d+(?:[eE][+-]?\d+)?)\s*"
    if not (match := re.fullmatch(rf"{number}(?:-{number})?", text)):
        raise InputError(f"{option} is {text!r}; give a number that is not negative, or a range such as 5-90")
    return float(match[1]), float(match[2] or match[1])


def items(*lists: str) -> list[str]:
    """The entries of lists with commas."""
    return [item.strip() for item in ",".join(lists).split(",") if item.strip()]


def channels(text: str) -> list[int]:
    """The channel numbers in a list with commas.

    >>> channels("1, 2,12")
    [1, 2, 12]
    """
    if not all(item.isdecimal() for item in items(text)):
        raise InputError(f"--dead is {text!r}; give channel numbers with commas, such as 1,2,12")
    return [int(item) for item in items(text)]


def named(option: str, pairs: list[str]) -> dict[str, str]:
    """
    >>> named("--variation", ["scale=weight_up"])
    {'scale': 'weight_up'}
    """
    found: dict[str, str] = {}
    for pair in pairs:
        name, _, value = map(str.strip, pair.partition("="))
        if not (name and value) or name in found:
            raise InputError(f"{option} is {pair!r}; give NAME=VALUE, with each name once")
        found[name] = value
    return found

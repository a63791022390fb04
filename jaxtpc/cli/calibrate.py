"""`jaxtpc calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxtpc.cli.options import Dead, DetectorName, Field, Ignore, Rename, Seed, channels, items, naming_of
from jaxtpc.cli.reading import print_input
from jaxtpc.cli.terminal import print_calibration, progress_bars
from jaxtpc.errors import InputError

REPORT, RESIDUALS = "report.pdf", "residuals.csv"
CREATOR = "jaxtpc calibrate"
# What a file of each name holds if this command wrote it.
MARKS = {REPORT: f"/Creator ({CREATOR})", RESIDUALS: '"channel","alive","factor","factor_sd",'}


def calibrate(
    events: Annotated[list[Path], Argument(metavar="EVENTS...", help="Areas per tube, from uniform sources.")],
    output: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="The folder for the detector and its report.")
    ],
    detector: DetectorName = "xenon1t",
    electrons: Annotated[
        str, Option(metavar="N,N,...", help="The mean number that each file's source makes: this sets the yield.")
    ] = "",
    energies: Annotated[
        str, Option(metavar="keV,keV,...", help="The energy of each file's line: this fits the S1 map, g1 and g2.")
    ] = "",
    dead: Dead = "",
    field: Field = None,
    rename: Rename = None,
    ignore: Ignore = None,
    seed: Seed = 0,
) -> None:
    """Fit the tubes, the light maps, the distortion and the lifetime to events whose positions are unknown."""
    from jaxtpc.calibration.api import calibrate_samples
    from jaxtpc.detector.api import Detector
    from jaxtpc.detector.files.config import files_of
    from jaxtpc.detector.files.saving import save
    from jaxtpc.io.tables import source_files, write_table
    from jaxtpc.plots.calibration import report_figures
    from jaxtpc.plots.saving import save_pdf
    from jaxtpc.reconstruction.fields import read_events, request_for
    from jaxtpc.reconstruction.stream import ROWS

    means, lines = _numbers("--electrons", electrons, "600,6000"), _numbers("--energies", energies, "41.5,163.9")
    if len({path.resolve() for path in events}) < len(events):
        raise InputError("a file of events is given twice; give each once")
    request = request_for(field, [], False, ROWS, naming_of(rename, ignore))
    samples = {str(path): (piece.fields for piece in read_events(path, request, field)) for path in events}
    _prepare(output, [*files_of(detector), *(file for path in events for file in source_files(path))])
    with print_input(), progress_bars() as bar:
        start = Detector.load(detector).with_dead(channels(dead))
        result = calibrate_samples(samples, start, means or None, lines or None, seed, bar("rounds", None))

    notes = {"start": detector, "events": list(samples), "seed": seed, "undetermined": result.undetermined}
    given = {name: numbers for name, numbers in [("electrons", means), ("energies", lines)] if numbers}
    path = save(result.detector, output, notes | given)
    write_table(output / RESIDUALS, result.tubes.reset_index(), {})
    save_pdf(output / REPORT, report_figures(result), f"Calibration on {len(result.after):,} events", CREATOR)
    print_calibration(result.headline(), result.determined(), result.undetermined)
    print(f"Wrote {path}, {RESIDUALS} and {REPORT}. Use it with --detector {output}")


def _numbers(option: str, text: str, example: str) -> list[float]:
    try:
        return [float(item) for item in items(text)]
    except ValueError:
        raise InputError(f"{option} is {text!r}; give one number for each file, such as {example}") from None


def _prepare(folder: Path, inputs: list[Path]) -> None:
    """Make the folder, and refuse it before any long work if a file of someone else's would be lost."""
    from jaxtpc.detector.files.config import FILE_NAME
    from jaxtpc.detector.files.saving import replaced_files
    from jaxtpc.io.files import check_writable, make_folder

    make_folder(folder)
    for name in (FILE_NAME, *MARKS):
        check_writable(folder / name, inputs)
    replaced_files(folder)
    for name, mark in MARKS.items():
        if (path := folder / name).exists() and mark.encode() not in path.read_bytes():
            raise InputError(
                f"{path}: was not written by this command, and would be lost; move it, or choose another folder"
            )

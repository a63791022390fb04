"""`jaxtpc calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxtpc.cli.options import Dead, DetectorName, Field, Seed, channels
from jaxtpc.cli.terminal import print_calibration, progress_bars


def calibrate(
    events: Annotated[list[Path], Argument(metavar="EVENTS...", help="Areas per tube, from a uniform source.")],
    output: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="The folder for the detector and its report.")
    ],
    detector: DetectorName = "xenon1t",
    electrons: Annotated[
        float | None, Option(metavar="N", help="What a source of fixed energy makes: this sets the absolute yield.")
    ] = None,
    dead: Dead = "",
    field: Field = None,
    seed: Seed = 0,
) -> None:
    """Fit gains, dead tubes, the light map and the yield map to events whose positions are unknown."""
    from jaxtpc.calibration.api import calibrate_samples
    from jaxtpc.detector.api import Detector
    from jaxtpc.detector.files.config import FILE_NAME, files_of
    from jaxtpc.detector.files.saving import replaced_files, save
    from jaxtpc.io.files import check_writable, make_folder
    from jaxtpc.io.tables import read_pieces, write_table
    from jaxtpc.plots.calibration import report_figures
    from jaxtpc.plots.saving import save_pdf
    from jaxtpc.reconstruction.fields import request_for
    from jaxtpc.reconstruction.stream import ROWS

    start = Detector.load(detector).with_dead(channels(dead))
    request = request_for(field, [], with_pulses=False, rows=ROWS)
    samples = {str(path): (piece.fields for piece in read_pieces(path, request)) for path in events}
    make_folder(output)
    report, residuals, inputs = output / "report.pdf", output / "residuals.csv", [*events, *files_of(detector)]
    for path in (output / FILE_NAME, report, residuals):
        check_writable(path, inputs)
    replaced_files(output)
    with progress_bars() as bar:
        result = calibrate_samples(samples, start, electrons, seed, field, bar("rounds", None))

    notes = {"start": detector, "events": list(samples), "seed": seed, "undetermined": result.undetermined}
    path = save(result.detector, output, notes | ({"electrons": electrons} if electrons else {}))
    write_table(residuals, result.tubes.reset_index(), {})
    save_pdf(report, report_figures(result), f"Calibration on {len(result.after):,} events")
    print_calibration(result.headline(), result.found_dead, result.undetermined)
    print(f"Wrote {path}, {residuals.name} and {report.name}. Use it with --detector {output}")

"""`jaxtpc reconstruct`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxtpc.cli.options import (
    Dead,
    DetectorName,
    Field,
    Ignore,
    Keep,
    Output,
    Rename,
    Report,
    Seed,
    channels,
    check_outputs,
    items,
    naming_of,
)
from jaxtpc.cli.reading import print_input
from jaxtpc.cli.terminal import print_reconstruction, progress_bars


def _sampling(text: str) -> Any:
    return Option(metavar="NAME", help=text, rich_help_panel="For bolfi and abc")


def reconstruct(
    events: Annotated[
        list[Path], Argument(metavar="EVENTS...", help="Areas in pe: NumPy, Parquet, HDF5, ROOT or CSV.")
    ],
    output: Output,
    detector: DetectorName = "xenon1t",
    method: Annotated[
        str, Option(metavar="M", help="likelihood, two-site, bolfi, abc, npe, tpf, nn, centroid or max-pmt.")
    ] = "likelihood",
    network: Annotated[Path | None, Option(metavar="FILE.npz", help="For npe: a network from jaxtpc train.")] = None,
    electrons: Annotated[float | None, Option(metavar="N", help="Fix the charge instead of inferring it.")] = None,
    fiducial_radius: Annotated[
        float | None, Option(metavar="CM", help="Add p_fiducial, the chance to lie within this radius.")
    ] = None,
    dead: Dead = "",
    field: Field = None,
    keep: Keep = None,
    rename: Rename = None,
    ignore: Ignore = None,
    report: Report = None,
    preset: Annotated[str | None, _sampling("default, or the recipe of the paper: paper.")] = None,
    discrepancy: Annotated[str | None, _sampling("euclidean, bray-curtis or energy; by default it is learned.")] = None,
    simulator: Annotated[str | None, _sampling("areas (the default) or waveforms.")] = None,
    charge_prior: Annotated[str | None, _sampling("log-uniform (the default), log-normal or poisson.")] = None,
    seed: Seed = 0,
) -> None:
    """Find each event's position and charge, with their uncertainties."""
    from jaxtpc.detector.api import Detector
    from jaxtpc.detector.files.config import files_of
    from jaxtpc.io.tables import write_table
    from jaxtpc.parallel.cluster import leads
    from jaxtpc.parallel.events import expecting
    from jaxtpc.reconstruction.api import method_function, units_of
    from jaxtpc.reconstruction.scores import headline
    from jaxtpc.reconstruction.screening.advice import advice
    from jaxtpc.reconstruction.stream import reconstruct_file
    from jaxtpc.store.entries import checkpoints_for, finished

    given = {"preset": preset, "discrepancy": discrepancy, "simulator": simulator, "charge_prior": charge_prior}
    options: dict[str, Any] = {name: value for name, value in given.items() if value}
    if network:
        from jaxtpc.reconstruction.methods.labelled.network import TpcNetwork

        options["network"] = TpcNetwork.load(network)
    method_function(method, options)
    check_outputs([*files_of(detector), *filter(None, [network])], output, report, events)
    naming = naming_of(rename, ignore)

    settings: dict[str, Any] = {"electrons": electrons, "seed": seed, **options}
    with print_input(), progress_bars() as bars:
        tpc = Detector.load(detector).with_dead(channels(dead))
        reading: dict[str, Any] = {"keep": items(*keep or []), "field": field, "checkpoints": checkpoints_for(output)}
        table, truth, first_events = reconstruct_file(
            events, tpc, method, bars=bars, naming=naming, fiducial_radius=fiducial_radius, **reading, **settings
        )
    if not leads():
        return
    files = str(events[0]) if len(events) == 1 else list(map(str, events))
    made_from = {"events": files, "field": field, "detector": detector, "method": method, "dead": channels(dead)}
    optional = {"network": network and str(network), "fiducial_radius": fiducial_radius}
    recorded = made_from | naming._asdict() | settings | {name: value for name, value in optional.items() if value}
    write_table(output, table, {"settings": recorded, "units": units_of(table)})
    finished(output)

    statuses = ", ".join(f"{count:,} {status}" for status, count in table.status.value_counts().items())
    print(f"Wrote {len(table):,} events to {output}: {statuses or 'the file has none'}")
    if text := advice(table):
        print(text)
    if truth is not None:
        print_reconstruction({method: headline(table, truth, float(tpc.radius))})
    if report:
        from jaxtpc.plots.reconstruction import report_figures
        from jaxtpc.plots.saving import save_pdf

        with expecting(len(table)):
            figures = report_figures(first_events, table, truth, tpc, method, **settings)
        save_pdf(report, figures.values(), f"{', '.join(path.name for path in events)}: {method}")
        print(f"Wrote the report to {report}")

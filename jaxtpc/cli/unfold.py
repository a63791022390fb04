"""`jaxtpc unfold`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from jaxtpc.cli.options import Keep, Output, Report, Seed, check_outputs, items
from jaxtpc.cli.terminal import print_unfolding, progress_bars
from jaxtpc.errors import concerning


def unfold(
    data: Annotated[list[Path], Option(metavar="FILE", help="Observed events: sim_NAME or NAME. May be repeated.")],
    mc: Annotated[list[Path], Option(metavar="FILE", help="Simulation: gen_NAME and sim_NAME. May be repeated.")],
    output: Output,
    model: Annotated[str, Option(metavar="mlp|pfn", help="mlp reads the features; pfn adds the particles.")] = "mlp",
    features: Annotated[str, Option(metavar="a,b", help="The features to use; by default all.")] = "",
    iterations: Annotated[int, Option(min=1, metavar="N", help="Of the two steps.")] = 5,
    preset: Annotated[str, Option(metavar="P", help="default, or paper for its sizes and schedules.")] = "default",
    keep: Keep = None,
    report: Report = None,
    seed: Seed = 0,
) -> None:
    """Weight the simulated events so that their particle level is the unfolded data."""
    from jaxtpc.io.cache import keep_compiled_programs
    from jaxtpc.io.identifiers import beside
    from jaxtpc.io.tables import write_table
    from jaxtpc.unfolding.files import read_study
    from jaxtpc.unfolding.presets import network_for
    from jaxtpc.unfolding.scores import headline

    network_for(model, preset)
    check_outputs([*data, *mc], output, report)
    keep_compiled_programs()
    study, copies = read_study(data, mc, items(features), with_particles=model == "pfn", keep=items(*keep or []))
    settings = {"model": model, "iterations": iterations, "preset": preset}
    files = {"data": list(map(str, data)), "mc": list(map(str, mc))}
    with concerning(" against ".join(map(", ".join, files.values()))), progress_bars() as bar:
        result = study.unfold(seed, progress=bar("iterations", iterations), **settings)
    made_from = files | settings | {"seed": seed, "features": {"sim": study.sim.names, "gen": study.gen.names}}
    write_table(
        output, beside(copies, {"weight": result.weights}), {"settings": made_from, "units": {"weight": "data events"}}
    )

    print(f"Wrote {len(result.weights):,} weights to {output}: worth {result.effective_events:,.0f} unweighted events")
    print_unfolding(headline(study, result))
    if report:
        from jaxtpc.plots.saving import save_pdf
        from jaxtpc.plots.unfolding import report_figures

        save_pdf(report, report_figures(study, result), f"{', '.join(path.name for path in data)}: {model}")
        print(f"Wrote the report to {report}")

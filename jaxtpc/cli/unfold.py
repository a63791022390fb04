"""`jaxtpc unfold`."""

from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jaxtpc.cli.options import Ignore, Keep, Output, Rename, Report, Seed, check_outputs, items, named, naming_of
from jaxtpc.cli.reading import print_input
from jaxtpc.cli.terminal import print_rates, print_regions, print_unfolding, progress_bars
from jaxtpc.errors import concerning


def _files(text: str) -> Any:
    return Option(metavar="FILE", help=f"{text} May be repeated.")


def unfold(
    data: Annotated[list[Path], _files("Observed events: sim_NAME or NAME.")],
    mc: Annotated[list[Path], _files("Simulation: gen_NAME and sim_NAME.")],
    output: Output,
    signal: Annotated[list[Path] | None, _files("A simulated process whose rate in the data is fitted.")] = None,
    background: Annotated[list[Path] | None, _files("Events to subtract, weighted in data events.")] = None,
    model: Annotated[str, Option(metavar="mlp|pfn", help="mlp reads the features; pfn adds the particles.")] = "mlp",
    features: Annotated[str, Option(metavar="a,b", help="The features to use; by default all.")] = "",
    optional: Annotated[str, Option(metavar="a,b", help="Features that an event may lack.")] = "",
    angles: Annotated[str, Option(metavar="a,b", help="Features that are angles, in radians.")] = "",
    iterations: Annotated[
        int | None, Option(min=1, metavar="N", help="Plain iterations; by default a few, then a fit.")
    ] = None,
    bootstrap: Annotated[int, Option(min=0, metavar="N", help="Replicas that resample data and simulation.")] = 0,
    bootstrap_mc: Annotated[int, Option(min=0, metavar="N", help="Replicas that take over the simulation's part.")] = 0,
    ensemble: Annotated[int, Option(min=1, metavar="N", help="Seeds to average over.")] = 1,
    variation: Annotated[
        list[str] | None,
        Option(metavar="NAME=COLUMN|FILE", help="Other weights, or another simulation. May be repeated."),
    ] = None,
    luminosity: Annotated[float | None, Option(min=0, metavar="1/PB", help="For a background's cross_section.")] = None,
    luminosity_error: Annotated[float, Option(min=0, metavar="SHARE", help="The luminosity's, such as 0.017.")] = 0,
    background_error: Annotated[float, Option(min=0, metavar="SHARE", help="Of each background's normalisation.")] = 0,
    background_variation: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="Another background. May be repeated.")
    ] = None,
    checks: Annotated[bool, Option("--checks", help="Test closure and stressed truths, and find the binning.")] = False,
    hidden: Annotated[str, Option(metavar="a,b", help="Variables to leave out, and check the dependence on.")] = "",
    release: Annotated[Path | None, Option(metavar="FILE.parquet", help="Also write events with weights.")] = None,
    epochs: Annotated[int | None, Option(min=1, metavar="N", help="The most in each training.")] = None,
    batch_size: Annotated[int | None, Option(min=1, metavar="N", help="Events in a batch.")] = None,
    learning_rate: Annotated[float | None, Option(metavar="RATE", help="Adam's greatest.")] = None,
    preset: Annotated[str, Option(metavar="P", help="default, or paper for the published algorithm.")] = "default",
    keep: Keep = None,
    rename: Rename = None,
    ignore: Ignore = None,
    report: Report = None,
    seed: Seed = 0,
) -> None:
    """Weight the simulated events so that their particle level is the unfolded data."""
    import jax

    from jaxtpc.io.identifiers import beside
    from jaxtpc.io.tables import write_table
    from jaxtpc.parallel.cluster import leads
    from jaxtpc.store.entries import checkpoints_for, finished
    from jaxtpc.unfolding.api import unfold
    from jaxtpc.unfolding.histograms import export
    from jaxtpc.unfolding.inputs.files import Sources, read_study
    from jaxtpc.unfolding.omnifold.presets import Training, network_for
    from jaxtpc.unfolding.scores import headline, noise
    from jaxtpc.unfolding.uncertainty.replicas import Replicas
    from jaxtpc.unfolding.validation import run_checks

    network_for(model, preset)
    training = Training(epochs, batch_size, learning_rate)
    method: dict[str, Any] = {"iterations": iterations, "model": model, "preset": preset, "training": training}
    varied, backgrounds = (
        named("--variation", variation or []),
        named("--background-variation", background_variation or []),
    )
    sources = Sources(
        data, mc, signal or [], background or [], varied, luminosity, luminosity_error, background_error, backgrounds
    )
    check_outputs([], output, report, sources.paths)
    if release:
        export.check_release(release, output)
        check_outputs([], release, None, sources.paths)
    naming = naming_of(rename, ignore)
    with print_input():
        study, copies = read_study(
            sources,
            items(features),
            model == "pfn",
            items(optional),
            items(angles),
            items(*keep or []),
            naming,
            items(hidden),
        )
    replicas = Replicas(bootstrap, bootstrap_mc, ensemble, checkpoints_for(output))
    with concerning(" against ".join(", ".join(map(str, files)) for files in (data, mc))), progress_bars() as bars:
        result, checked = unfold(jax.random.key(seed), study, **method, replicas=replicas, bars=bars), None
        if checks or study.hidden:
            checked = run_checks(jax.random.key(seed), study, result, {}, bars("checks", None), **method)

    if not leads():
        return
    names = {"sim": study.mc.sim.names, "gen": study.mc.gen.names, "optional": items(optional), "angles": study.angles}
    settings = (
        sources.described() | result.settings | {"model": model, "seed": seed, "features": names, **naming._asdict()}
    )
    rates, regions = result.rates.to_dict("index"), result.unsupported.to_dict("records")
    p_value = result.agreement.p_value.iloc[-1]
    findings = {"rates": rates, "unsupported": regions, "p_value": p_value, "status": result.status}
    findings |= {"checks": checked.summary.to_dict("index")} if checked else {}
    write_table(
        output, beside(copies, result.columns), {"settings": settings, "units": {"weight": "data events"}} | findings
    )
    finished(output)

    print(f"Wrote {len(result.weights):,} weights to {output}: worth {result.effective_events:,.0f} unweighted events")
    then = ", then fitted" if settings["fitted"] else ""
    print(f"Stopped at iteration {settings['iterations']}{then}. {result.verdict}")
    if study.mc.sim.names:
        print_unfolding(headline(study, result), noise(result.start.observed, result.sim_weights))
    if rates:
        print_rates(rates)
    print_regions(regions)
    if checked:
        print(f"Checks on a split of the simulation:\n{checked}")
    if release:
        export.release(
            release, result.columns, beside(copies, export.particle_level(study.simulated().gen)), luminosity
        )
        print(f"Wrote the release to {release}")
    if report:
        from jaxtpc.plots.checks import check_figures
        from jaxtpc.plots.saving import save_pdf
        from jaxtpc.plots.unfolding import report_figures

        figures = chain(report_figures(study, result), check_figures(checked) if checked else ())
        save_pdf(report, figures, f"{', '.join(path.name for path in data)}: {model}")
        print(f"Wrote the report to {report}")

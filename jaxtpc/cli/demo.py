"""`jaxtpc demo`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jaxtpc.cli.options import Seed
from jaxtpc.cli.terminal import print_reconstruction, print_unfolding, progress_bars

EVENTS = 200
ELECTRONS = 25
BASELINES = "tpf", "centroid", "max-pmt"  # each further one would add to the compiling
# Events, and their range of electrons. The data have a line that the simulation lacks.
SIMULATION, CONTINUUM, LINE = (40_000, (10, 100)), (17_000, (10, 100)), (3_000, (46, 54))
DEPTH = 0.0, 30.0


def demo(
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder for the figures.")] = Path(
        "jaxtpc-demo"
    ),
    seed: Seed = 0,
) -> None:
    """Reconstruct simulated XENON1T events with five methods, and unfold a spectrum from its reconstruction."""
    import jax

    from jaxtpc.detector.api import Detector
    from jaxtpc.detector.simulation.sources import uniform_source
    from jaxtpc.io.files import make_folder
    from jaxtpc.parallel.events import expecting
    from jaxtpc.plots.reconstruction import report_figures
    from jaxtpc.plots.samples import truth_figure
    from jaxtpc.plots.saving import save_png
    from jaxtpc.plots.unfolding import spectra_figure
    from jaxtpc.reconstruction.api import reconstruct
    from jaxtpc.reconstruction.scores import headline, truth_of
    from jaxtpc.unfolding import scores
    from jaxtpc.unfolding.api import unfold
    from jaxtpc.unfolding.inputs.study import Process, Study, joined, process_of

    make_folder(output)
    detector = Detector.load("xenon1t")
    print(f"Simulating {EVENTS} events of {ELECTRONS} electrons in XENON1T. A first run is mostly compiling.")
    events = uniform_source(seed, detector, EVENTS, (ELECTRONS, ELECTRONS))
    truth = truth_of(events, EVENTS)

    def measured(part: int, count: int, electrons: tuple[int, int]) -> Process:
        made = uniform_source(seed + part, detector, count, electrons, DEPTH)
        found = reconstruct(made, detector)
        good = (found.status == "ok").to_numpy()
        return process_of({"electrons": found.electrons[good]}, {"electrons": made["electrons"][good]})

    def found_by(method: str, **given: Any) -> Any:
        with expecting(EVENTS):
            return reconstruct(events, detector, method, seed=seed, progress=bar(method, EVENTS), **given)

    # BOLFI takes as long as all the rest together, so it gets a thread of its own.
    with progress_bars() as bar, ThreadPoolExecutor(1) as pool, expecting(EVENTS):
        bolfi = pool.submit(found_by, "bolfi", electrons=ELECTRONS)
        tables = {"likelihood": found_by("likelihood")}
        data = joined([measured(1, *CONTINUUM), measured(2, *LINE)])
        study = Study(data.sim, measured(3, *SIMULATION), truth=data.gen)
        unfolded = unfold(jax.random.key(seed), study, bars=bar)
        baselines = {method: found_by(method) for method in BASELINES}
        figures = report_figures(events, tables["likelihood"], truth, detector, "likelihood")
        figures["unfolding"] = spectra_figure(study, unfolded, study.mc.sim.names)
        del figures["truth"]  # it is drawn for all the methods
        for name, figure in figures.items():
            save_png(output / f"{name}.png", figure)
        tables |= {"bolfi": bolfi.result(), **baselines}
    save_png(output / "truth.png", truth_figure(detector, tables, truth))

    print_reconstruction({method: headline(table, truth, float(detector.radius)) for method, table in tables.items()})
    print("bolfi was told the charge; the other methods inferred it.")
    print("\nUnfolding the electrons that `likelihood` found, with a simulation that lacks the data's line at 50.")
    print_unfolding(scores.headline(study, unfolded), scores.noise(study.data.weights, unfolded.weights))
    print(f"Wrote {', '.join(f'{name}.png' for name in [*figures, 'truth'])} to {output}")

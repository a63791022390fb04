"""BOLFI in (x, y) on full waveforms, as in arXiv:1810.09930, Sec. 4.2: Figs. 5 to 7 and Tables 2 and 3.

python -m experiments.position [FILE_25 FILE_10] [--detector D] [--quick | --full | --events N]
"""

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.full_model import distances, draw_discrepancies, example, radius_of, results, samples
from experiments.paper import EXAMPLE, against, errors_figure, parse, save
from jaxtpc import Detector, DiscNormal
from jaxtpc.inference.bolfi.api import strategy_for
from jaxtpc.inference.bolfi.strategies import PaperStrategy
from jaxtpc.plots.posteriors import draw_regions

ANALYSES = {
    "BOLFI, Bray-Curtis": {"preset": "paper"},
    "BOLFI, Euclidean": {"preset": "paper", "discrepancy": "euclidean"},
    "BOLFI, default": {},
}


def one_event(detector: Detector) -> tuple[Figure, pd.DataFrame]:
    """Fig. 5, and Table 2 as the run used it."""
    posterior = example(detector, electrons=25, preset="paper")
    evidence = posterior.evidence._replace(theta=posterior.evidence.theta[:, :2])
    figure = Figure(figsize=(10, 8.4), layout="constrained")
    upper, (surface, joint) = figure.subplots(2, 2)
    draw_discrepancies(upper, evidence)

    strategy = strategy_for(
        DiscNormal(EXAMPLE, 15.0, detector.radius), evidence.summary[0], None, len(evidence.used), "lcb", "paper"
    )
    x, y = np.meshgrid(*(centre + np.linspace(-25, 25, 60) for centre in EXAMPLE))
    mean = jax.vmap(strategy.learn(strategy.start(), jax.device_put(evidence), cold=True)[1].gp.mean)(
        np.column_stack([x.ravel(), y.ravel()])
    )
    figure.colorbar(surface.contourf(x, y, mean.reshape(x.shape), 14), label="the GP's mean")
    surface.plot(*evidence.theta.T, ".", color="white", markersize=2)
    surface.set(xlabel="x (cm)", ylabel="y (cm)", aspect="equal", xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
    draw_regions(joint, posterior.samples, posterior.weights)
    joint.plot(*EXAMPLE, "^", color="crimson")
    title = "95% HPD: x ({:.2f}, {:.2f}), y ({:.2f}, {:.2f})".format(*posterior.hpd().ravel())
    joint.set(xlabel="x (cm)", ylabel="y (cm)", aspect="equal", title=title)

    settings = {
        "initial evidence": strategy.initial,
        "update interval": strategy.batch,
        "acq noise var": PaperStrategy.acquisition_variance,
        "n evidence": len(evidence.used),
        "n sample": PaperStrategy.sampler.warmup + PaperStrategy.sampler.draws,
    }
    return figure, pd.Series(settings, name="value").to_frame()


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    given = parse(__doc__, full=1000, usual=80, arguments=arguments)
    detector, events = given.detector, samples(given)
    found = results(detector, events, dict(list(ANALYSES.items())[: 1 if given.quick else None]), fixed_charge=True)
    first, settings = one_event(detector)
    figures, tests = {5: first}, {}
    for number, (charge, some) in enumerate(events.items(), 6):
        errors = distances(found[charge], some, ["x", "y"])
        figures[number] = errors_figure(errors, radius_of(some), detector, "distance from the input (cm)")
        tests[charge] = against(errors, "TPF", radius_of(some), detector)
    table = pd.concat(tests, names=["electrons"])
    save(given.output, figures, {"table-2": settings, "table-3": table})
    return table


if __name__ == "__main__":
    main()

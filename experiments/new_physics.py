"""The studies of arXiv:2105.09923, by its recipe and by the default.

python -m experiments.new_physics resonance DATA [--model pfn]     # Figs. 2 to 4
python -m experiments.new_physics exotic DATA [--model pfn]        # Figs. 5 and 6, or 7 and 8; and 9
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import expit

from experiments.paper import save
from experiments.zjets import MASS_EDGES, Samples, mass_scores, parted
from jaxtpc import MLP
from jaxtpc.nn.batches import in_batches, padded
from jaxtpc.unfolding.api import unfold
from jaxtpc.unfolding.inputs.study import Study, joined
from jaxtpc.unfolding.omnifold.classifier import Classifier, logits_of
from jaxtpc.unfolding.problem import Level
from jaxtpc.unfolding.result import Unfolding
from jaxtpc.unfolding.samples import Sample, pooled

EVENTS = {"mlp": 50_000, "pfn": 6000}  # of data, and of the Standard Model in the Generation
QUICK = 1500
ENRICHMENT = 0.05  # each signal's weight in the paper's Generation, against the Standard Model's
SIGNAL_EVENTS = 0.1  # the most of each signal, for each of the Standard Model's
CUTS = {0.1: [0.5, 0.6, 0.7, 0.8, 0.9, 0.95], 0.001: [0.8, 0.85, 0.9, 0.95, 0.98]}
type Recipes = dict[str, dict]
RECIPES: Recipes = {"paper": {"preset": "paper", "iterations": 5}, "default": {}}
type Runs = dict[str, tuple[Study, Unfolding]]


def by_recipe(study: Study, offered: str | None, model: str, recipes: Recipes) -> Runs:
    """With the signals whose names start with `offered`: the paper pools them, and the default fits their rates."""
    names = [name for name in study.signals if offered and name.startswith(offered)]
    count = round(SIGNAL_EVENTS * len(study.mc.gen))
    study = replace(study, signals={k: parted(np.random.default_rng(0), study.signals[k], count)[0] for k in names})
    share = ENRICHMENT * len(study.mc.gen)
    extra = [
        process.with_prior(np.full(len(process.gen), share / len(process.gen))) for process in study.signals.values()
    ]
    enriched = replace(study, mc=joined([study.mc, *extra]), signals={})
    studies = {name: enriched if name == "paper" else study for name in recipes}
    return {name: (own, unfold(jax.random.key(0), own, model=model, **recipes[name])) for name, own in studies.items()}


def spectra(axes: Axes, runs: Runs, values: Callable[[Sample], np.ndarray], edges: np.ndarray, level: str) -> None:
    study, first = next(iter(runs.values()))
    target, label = (study.truth, "truth") if level == "gen" else (study.data, "data")
    counts = np.histogram(values(target), edges)[0]
    axes.errorbar((edges[1:] + edges[:-1]) / 2, counts, np.sqrt(counts), fmt="k.", label=label)
    start = getattr(study.simulated(), level)
    axes.stairs(
        np.histogram(values(start), edges, weights=getattr(first.start, level))[0], edges, color="gray", label="prior"
    )
    for name, (own, result) in runs.items():
        weights = result.weights if level == "gen" else result.sim_weights
        axes.stairs(np.histogram(values(getattr(own.simulated(), level)), edges, weights=weights)[0], edges, label=name)
    axes.set_ylabel("data events")
    axes.legend(frameon=False)


def mass_figure(runs: Runs, title: str) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, level, name in zip(figure.subplots(1, 2), ("sim", "gen"), ("detector", "particle"), strict=True):
        spectra(axes, runs, lambda sample: sample.column("m_zjet"), MASS_EDGES, level)
        axes.set_xlabel(f"m(Z+jet) at {name} level (GeV)")
    figure.suptitle(title)
    return figure


def resonance(samples: Samples, model: str, events: int, recipes: Recipes) -> tuple[dict, pd.DataFrame]:
    cases = {2: ("10% signal, SM Generation", 0.1, None), 3: ("10% signal, signals known", 0.1, "h")}
    figures, rows = {}, {}
    for number, (title, share, offered) in (cases | {4: ("no signal, signals known", 0, "h")}).items():
        runs = by_recipe(samples.split(0, events, "h250_a16", share, events), offered, model, recipes)
        figures[f"{number}-{model}"] = mass_figure(runs, f"{title}: {model}")
        for name, (study, result) in runs.items():
            rows[title, name] = mass_scores(study, result.prior_weights)[0], *mass_scores(study, result.weights)
    return figures, pd.DataFrame(rows, ["1000 Δ before", "after", "peak over truth"]).T


def signal_classifier(sm: Sample, signal: Sample, model: str, study: Study) -> Callable[[Sample], np.ndarray]:
    """A supervised classifier of the particle level, as a search in unfolded data would use."""
    both, is_signal = pooled([sm, signal]), np.repeat(np.float32([0, 1]), [len(sm), len(signal)])
    level = Level.of(both, MLP((100,) * 3, "relu") if model == "mlp" else model, "default", study)
    classifier = level.classifier(level.encoding(both), [sm, signal], np.random.default_rng(0))
    key = jax.random.key(0)
    classes = (padded(each, classifier.rows) for each in (is_signal, 1 - is_signal))
    fit, _ = jax.jit(Classifier.fit)(classifier, key, classifier.init(key), *classes, 1.0)

    def score(sample: Sample) -> np.ndarray:
        batches = jax.device_put(in_batches(level.encoding(sample), np.arange(len(sample)), 1024))
        return expit(np.asarray(logits_of(fit.variables, batches, level.network.apply, len(sample))))

    return score


def exotic(samples: Samples, model: str, events: int, recipes: Recipes) -> tuple[dict, pd.DataFrame]:
    random, name = np.random.default_rng(1), "h125_a16"
    (sm, others), (signal, left) = parted(random, samples.sm, 20_000), parted(random, samples.signals[name], 2500)
    samples = Samples(others, samples.signals | {name: left})
    score = signal_classifier(sm.gen, signal.gen, model, samples.split(0, events, name, 0))
    numbers = {None: (5, 6) if model == "mlp" else (7, 8), "h125": (f"9-mass-{model}", f"9-{model}")}
    figures, rows = {}, {}
    for offered, (mass_number, score_number) in numbers.items():
        figures[score_number] = Figure(figsize=(9, 3.6), layout="constrained")
        for axes, (share, cuts) in zip(figures[score_number].subplots(1, 2), CUTS.items(), strict=True):
            title = f"{share:.1%} signal, {'signals known' if offered else 'SM Generation'}"
            runs = by_recipe(samples.split(0, events, name, share, events), offered, model, recipes)
            figures.setdefault(mass_number, mass_figure(runs, f"{title}: {model}"))
            spectra(axes, runs, score, np.linspace(0, 1, 21), "gen")
            axes.set(title=f"{title}: {model}", xlabel="the classifier's score", yscale="log")
            for recipe, (study, result) in runs.items():
                true, unfolded = score(study.truth), score(study.simulated().gen)
                for cut in cuts:
                    row = rows.setdefault((title, cut), {"truth": (true > cut).sum()})
                    row[recipe] = result.weights[unfolded > cut].sum()
                    row[f"{recipe}, noise"] = np.sqrt(row["truth"] + (result.weights[unfolded > cut] ** 2).sum())
    return figures, pd.DataFrame(rows).T


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=["resonance", "exotic"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", choices=list(EVENTS), default="mlp")
    parser.add_argument("-o", "--output", type=Path, default=Path("results"))
    parser.add_argument("--recipes", nargs="+", choices=list(RECIPES), default=list(RECIPES))
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--events", type=int, help="by default 50,000 for mlp and 6,000 for pfn")
    size.add_argument("--quick", action="store_true", help="a few events, and one iteration of the default")
    given = parser.parse_args(arguments)
    given.output.mkdir(parents=True, exist_ok=True)
    samples = Samples.read(given.data, with_particles=given.model == "pfn")
    events = QUICK if given.quick else given.events or EVENTS[given.model]
    recipes = {"default": {"iterations": 1}} if given.quick else {name: RECIPES[name] for name in given.recipes}
    figures, table = {"resonance": resonance, "exotic": exotic}[given.study](samples, given.model, events, recipes)
    save(given.output, figures, {f"{given.study}-{given.model}": table})


if __name__ == "__main__":
    main()

"""ABC-PMC on the toy model of arXiv:1810.09930, Sec. 4.1: Figs. 2 to 4 and Table 1.

python -m experiments.toy [FILE] [--detector D] [--quick | --full | --events N]     # a file gives the positions
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array
from matplotlib import colormaps
from matplotlib.figure import Figure

import jaxtpc
from experiments.paper import EXAMPLE, against, errors_figure, parse, save, side_by_side
from jaxtpc import Detector, DiscNormal, Posterior
from jaxtpc.detector.simulation.sources import uniform_source
from jaxtpc.inference.abc import pmc
from jaxtpc.inference.discrepancies import euclidean
from jaxtpc.inference.layout import Layout
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.problem import traced_simulator
from jaxtpc.io.tables import read_table
from jaxtpc.plots.events import draw_tubes, draw_wall
from jaxtpc.plots.posteriors import draw_regions

PHOTONS = 500
MOST_SIMULATIONS = 3_000_000  # enough for the paper's 40 generations
ANALYSES: dict[str, dict[str, Any]] = {
    "ABC, Euclidean": {"preset": "paper", "max_simulations": MOST_SIMULATIONS},
    "ABC, Bray-Curtis": {"preset": "paper", "max_simulations": MOST_SIMULATIONS, "discrepancy": "bray-curtis"},
    "ABC, default": {},
}


def mean_pattern(detector: Detector, theta: Array) -> Array:
    light = detector.top_light(theta[0], theta[1])
    return PHOTONS * light / light.sum()


def simulator(detector: Detector, key: Array, theta: Array) -> Array:
    return mean_pattern(detector, theta) + jax.random.normal(key, (detector.tubes.n_top,))


def prior(detector: Detector, pattern: Array) -> DiscNormal:
    """Eqs. 4.1 and 4.2."""
    return DiscNormal(detector.tubes.position[pattern.argmax()], 15.0, detector.radius)


def exact_mean(detector: Detector, pattern: Array) -> Array:
    """The likelihood is normal, so the posterior is summed on a grid, which closes in on its peak."""
    belief, centre = prior(detector, pattern), jnp.zeros(2)
    square = np.stack(np.meshgrid(*[np.linspace(-1, 1, 61)] * 2), axis=-1).reshape(-1, 2)
    for reach in (1, 0.06, 0.012):
        nodes = centre[None] + reach * detector.radius * square
        misfit = ((jax.vmap(partial(mean_pattern, detector))(nodes) - pattern[None]) ** 2).sum(axis=1) / 2
        centre = (jax.nn.softmax(belief.log_prob(nodes) - misfit)[:, None] * nodes).sum(axis=0)
    return centre


@partial(jax.jit, static_argnums=0)
def abc_mean(analysis: str, key: Array, detector: Detector, pattern: Array) -> Array:
    toy = partial(simulator, detector)
    return jaxtpc.abc_pmc(key, toy, prior(detector, pattern), pattern, **ANALYSES[analysis]).mean()


def generations(key: Array, detector: Detector, pattern: Array) -> list[Posterior]:
    """The posterior after each generation of the Euclidean analysis."""
    simulate = traced_simulator(
        key, partial(simulator, detector), None, Layout.of(None, pattern, is_observed=True), dim=2
    )
    plan = pmc.Plan.of("paper", MOST_SIMULATIONS)
    task = pmc.Task(plan, Prior.of(prior(detector, pattern)), pattern, euclidean)
    step, state, history = jax.jit(partial(pmc.step, task, simulate)), pmc.init(task), []
    while pmc.should_continue(task, state):
        state = step(state, key)
        history.append(Posterior(state.particles.unconstrained, state.particles.weights, tolerance=state.tolerance))
    return history


def estimates(detector: Detector, patterns: np.ndarray, analyses: list[str]) -> dict[str, np.ndarray]:
    """Each method's (x, y) for every pattern. The toy has no distortion, so the baselines give the S2's position."""

    def abc(analysis: str) -> np.ndarray:
        keys = jax.random.split(jax.random.key(1), len(patterns))
        return np.array([abc_mean(analysis, key, detector, row) for key, row in zip(keys, patterns, strict=True)])

    found = side_by_side({analysis: partial(abc, analysis) for analysis in analyses})
    found["exact"] = np.array([jax.jit(exact_mean)(detector, pattern) for pattern in patterns])
    areas = np.pad(patterns, ((0, 0), (0, len(detector.tubes) - patterns.shape[1])))
    for name, method in {"TPF": "tpf", "NN": "nn", "maximum PMT": "max-pmt"}.items():
        found[name] = jaxtpc.reconstruct(areas, detector, method)[["x_s2", "y_s2"]].to_numpy()
    return found


def pattern_figure(detector: Detector) -> Figure:
    """Fig. 2."""
    figure = Figure(figsize=(5.6, 4.6), layout="constrained")
    axes, event = figure.subplots(), jaxtpc.simulate(jax.random.key(0), detector, *EXAMPLE, 25)
    figure.colorbar(draw_tubes(axes, detector, np.asarray(event["area_per_channel"])), label="area (pe)")
    draw_wall(axes, detector)
    axes.plot(*EXAMPLE, "x", color="tab:blue")
    return figure


def generations_figure(history: list[Posterior], points: pd.DataFrame) -> Figure:
    """Fig. 3."""
    figure, last = Figure(figsize=(10.5, 4.8), layout="constrained"), history[-1]
    panels = figure.subplot_mosaic("xj\nyj")
    for axis, name in enumerate("xy"):
        bins = float(last.mean()[axis]) + float(last.sd()[axis]) * np.linspace(-10, 10, 41)
        for colour, each in zip(colormaps["YlGnBu"](np.linspace(0.2, 1, len(history))), history, strict=True):
            density = np.histogram(each.samples[:, axis], bins, weights=each.weights)[0] / np.diff(bins)
            panels[name].plot((bins[1:] + bins[:-1]) / 2, density, color=colour, lw=1)
        for end in last.hpd()[axis]:
            panels[name].axvline(end, color="brown", linestyle="-.")
        panels[name].set(xlabel=f"{name} (cm)", ylabel="density")
    panels["x"].set_title(f"{len(history)} generations, light to dark; last tolerance {last.tolerance:.1f}")
    draw_regions(panels["j"], last.samples, last.weights)
    for (name, point), marker in zip(points.iterrows(), "^sD+x", strict=True):
        panels["j"].plot(*point, marker, label=name, fillstyle="none")
    panels["j"].set(xlabel="x (cm)", ylabel="y (cm)", aspect="equal", title="68% and 95% of the last")
    panels["j"].legend(frameon=False)
    return figure


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    given = parse(__doc__, full=6297, usual=400, arguments=arguments)
    detector, keys = given.detector, jax.random.split(jax.random.key(0), given.events + 1)
    source = read_table(given.files[0]) if given.files else uniform_source(0, detector, given.events)
    truth = np.vstack([EXAMPLE, np.column_stack([source["x"], source["y"]])[: given.events]])
    patterns = np.asarray(jax.vmap(partial(simulator, detector))(keys[: len(truth)], truth))
    found = estimates(detector, patterns, list(ANALYSES)[: 1 if given.quick else None])

    history = generations(jax.random.key(2), detector, jnp.asarray(patterns[0]))
    points = {"input": EXAMPLE, "ABC": history[-1].mean()} | {name: found[name][0] for name in list(found)[-4:]}
    points |= dict(zip(["ABC, low", "ABC, high"], history[-1].hpd().T, strict=True))
    example = pd.DataFrame(np.array(list(points.values())), points.keys(), ["x", "y"])
    errors = pd.DataFrame({name: np.hypot(*(each - truth)[1:].T) for name, each in found.items()})
    radius = pd.Series(np.hypot(*truth[1:].T))
    figures = {
        2: pattern_figure(detector),
        3: generations_figure(history, example[:5]),
        4: errors_figure(errors.drop(columns="maximum PMT"), radius, detector, "distance from the input (cm)"),
    }
    save(given.output, figures, {"table-1": example, "toy-errors": against(errors, "exact", radius, detector)})
    return errors


if __name__ == "__main__":
    main()

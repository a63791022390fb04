"""One event with its posterior, beside an unfolded spectrum: the figure of README.md.

python -m experiments.front_page -o DIR
"""

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import jaxtpc
from experiments.arguments import output_folder
from jaxtpc.plots.events import TRUTH, draw_tubes, draw_wall
from jaxtpc.plots.posteriors import COLOUR, draw_regions
from jaxtpc.plots.saving import save_png

PLACE, ELECTRONS = (14.0, -20.0), 25
CONTINUUM, LINE, SIMULATED = 14_000, 6_000, 60_000
DEEPEST = 15.0  # cm, from where a fifth of the electrons are lost
BINS = np.arange(14.5, 96, 3)


def draw_event(whole: Axes, close: Axes, detector: jaxtpc.Detector) -> None:
    event = jaxtpc.simulate(jax.random.key(0), detector, *PLACE, ELECTRONS)
    [posterior] = jaxtpc.event_posteriors(event["area_per_channel"], detector)
    draw_tubes(whole, detector, np.asarray(event["area_per_channel"]))
    draw_wall(whole, detector)
    whole.set_title(f"Light of {ELECTRONS} electrons in XENON1T")

    draw_regions(close, posterior.samples, posterior.weights)
    [truth] = close.plot(*PLACE, **TRUTH)
    x, y = posterior.mean().tolist()
    close.set(xlim=(x - 2, x + 2), ylim=(y - 2, y + 2), aspect="equal", xlabel="x (cm)", title="Reconstructed position")
    close.legend([Line2D([], [], color=COLOUR), truth], ["68% and 95%", "truth"], frameon=False, loc="upper left")
    whole.indicate_inset((x - 2, y - 2, 4, 4), edgecolor="deepskyblue", linewidth=1.5, alpha=1)


def draw_spectrum(axes: Axes, detector: jaxtpc.Detector) -> None:
    """The data have a line that the simulation lacks."""
    random = np.random.default_rng(0)
    area_per_electron = float(jaxtpc.expected_signal(detector, 0.0, 0.0, 1000).sum()) / 1000

    def seen(seed: int, electrons: np.ndarray) -> np.ndarray:
        x, y, depth = random.uniform([-30, -30, 0], [30, 30, DEEPEST], (len(electrons), 3)).T
        events = jaxtpc.simulate(jax.random.key(seed), detector, x, y, electrons, depth)
        return np.asarray(events["area_per_channel"]).sum(axis=1) / area_per_electron

    gen = random.integers(5, 111, SIMULATED)
    truth = np.append(random.integers(5, 111, CONTINUUM), random.normal(60, 6, LINE).round())
    data = seen(1, truth)
    result = jaxtpc.omnifold(jax.random.key(0), data, seen(2, gen), gen)
    found = result.histogram(gen, BINS)

    axes.hist(truth, BINS, color="0.87", label="truth")
    axes.hist(data, BINS, histtype="step", color=COLOUR, linewidth=1.3, label="observed")
    axes.hist(gen, BINS, weights=result.prior_weights, histtype="step", color="0.4", linestyle=":", label="prior")
    axes.errorbar((BINS[1:] + BINS[:-1]) / 2, found.values, found.errors, fmt=".", color="crimson", label="unfolded")
    axes.set(xlabel="electrons", ylabel="events", xlim=BINS[[0, -1]], title="Unfolded spectrum")
    axes.legend(frameon=False, loc="upper left")


def main() -> None:
    folder = output_folder(__doc__)
    detector, figure = jaxtpc.Detector.load("xenon1t"), Figure(figsize=(11.5, 3.5), layout="constrained")
    whole, close, spectrum = figure.subplots(1, 3, width_ratios=[1, 1, 1.5])
    draw_event(whole, close, detector)
    draw_spectrum(spectrum, detector)
    save_png(folder / "front-page.png", figure)


if __name__ == "__main__":
    main()

"""The report of an unfolding."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxtpc.unfolding.result import Unfolding
from jaxtpc.unfolding.scores import by_iteration
from jaxtpc.unfolding.study import Study

FEATURES_A_PAGE = 3
BINS = 30


class _Spectrum(NamedTuple):
    label: str
    values: np.ndarray
    weights: np.ndarray
    colour: str
    as_points: bool = False


def report_figures(study: Study, result: Unfolding) -> Iterator[Figure]:
    """A page on the training, then the spectra of every feature."""
    yield training_figure(study, result)
    names = list(dict.fromkeys([*study.sim.names, *study.gen.names]))
    for start in range(0, len(names), FEATURES_A_PAGE):
        yield spectra_figure(study, result, names[start : start + FEATURES_A_PAGE])


def spectra_figure(study: Study, result: Unfolding, names: Sequence[str]) -> Figure:
    """A column per feature: the detector level against the data, and below it the unfolded spectrum."""
    figure = Figure(figsize=(4.3 * max(len(names), 2), 8.8), layout="constrained")
    grid = figure.subplots(4, len(names), squeeze=False, height_ratios=[3, 1, 3, 1])
    levels = [
        ("detector level", study.sim, ("simulation", "reweighted"), "data", study.data),
        ("particle level", study.gen, ("generation", "unfolded"), "truth", study.truth),
    ]
    for name, column in zip(names, grid.T, strict=True):
        for (level, sample, (before, after), label, target), axes in zip(levels, (column[:2], column[2:]), strict=True):
            if name not in sample.names:
                for unused in axes:
                    unused.set_axis_off()
                continue
            spectra = [
                _Spectrum(before, sample.column(name), result.prior_weights, "gray"),
                _Spectrum(after, sample.column(name), result.weights, "crimson"),
            ]
            if target is not None and name in target.names:
                spectra.insert(0, _Spectrum(label, target.column(name), study.data_weights, "black", as_points=True))
            _draw_spectra(axes[0], axes[1], spectra)
            axes[1].set_xlabel(f"{name}, {level}", parse_math=False)
    return figure


def training_figure(study: Study, result: Unfolding) -> Figure:
    """Δ by iteration, the distribution of weights, and the two classifiers' losses."""
    figure = Figure(figsize=(11, 8), layout="constrained")
    (distance, weights), losses = figure.subplots(2, 2)
    for colour, (target, table) in zip(("C0", "C1"), by_iteration(study, result).items(), strict=False):
        distance.plot(table, color=colour, alpha=0.2, linewidth=0.8)
        distance.plot(table.mean(axis=1), "o-", color=colour, label=f"from the {target}: mean of the features")
        distance.legend(frameon=False)
    distance.set_yscale("symlog", linthresh=0.1)
    distance.set(xlabel="iteration", ylabel="1000 Δ", ylim=(0, None))
    distance.xaxis.set_major_locator(MaxNLocator(integer=True))

    used = result.prior_weights > 0
    factor = np.maximum(result.weights[used] / result.prior_weights[used], 1e-30)
    weights.hist(factor, np.geomspace(0.9 * factor.min(), 1.1 * factor.max(), 60), histtype="step", log=True)
    weights.set(xscale="log", xlabel="weight over prior weight", ylabel="events")
    weights.set_title(f"{len(result.weights):,} events, worth {result.effective_events:,.0f} unweighted")

    steps = {"step 1, detector level": result.detector_losses, "step 2, particle level": result.particle_losses}
    for axes, (title, history) in zip(losses, steps.items(), strict=True):
        for index, epochs in enumerate(history):
            epochs = epochs[~np.isnan(epochs[:, 0])]
            place = index + np.arange(1, len(epochs) + 1) / max(len(epochs), 1)
            for values, colour, label in zip(epochs.T, ("C0", "C1"), ("training", "validation"), strict=True):
                axes.plot(place, values, ".-", color=colour, label=None if index else label)
        axes.axhline(np.log(2), color="gray", linestyle=":", label="chance")
        axes.set(title=title, xlabel="iteration (a point for each epoch)", ylabel="weighted cross-entropy")
        axes.legend(frameon=False)
    return figure


def _draw_spectra(axes: Axes, ratio: Axes, spectra: list[_Spectrum]) -> None:
    """Histograms, and their ratios to the first, whose own statistical error is the band."""
    edges = _edges(spectra[0].values)
    reference, variance = (
        np.histogram(spectra[0].values, edges, weights=spectra[0].weights ** power)[0] for power in (1, 2)
    )
    reference = np.where(reference > 0, reference, np.nan)
    for spectrum in spectra:
        counts = np.histogram(spectrum.values, edges, weights=spectrum.weights)[0]
        if spectrum.as_points:
            centres = (edges[1:] + edges[:-1]) / 2
            axes.errorbar(centres, counts, np.sqrt(variance), fmt=".", color="black", label=spectrum.label, zorder=3)
        else:
            axes.stairs(counts, edges, color=spectrum.colour, label=spectrum.label)
            ratio.stairs(counts / reference, edges, baseline=None, color=spectrum.colour)
    band = np.nan_to_num(np.sqrt(variance) / reference)
    ratio.stairs(1 + band, edges, baseline=1 - band, fill=True, color="black", alpha=0.12)
    ratio.sharex(axes)
    ratio.set(ylabel=f"over\n{spectra[0].label}", ylim=(0.5, 1.5))
    axes.set(ylabel="data events", xlim=(edges[0], edges[-1]))
    axes.tick_params(labelbottom=False)
    axes.legend(frameon=False)


def _edges(values: np.ndarray) -> np.ndarray:
    """Even bins over all but the far tails; for counts, a whole number of values in each."""
    low, high = np.quantile(values, [0.002, 0.99], method="nearest")
    if (values % 1 == 0).all():
        width = np.ceil((high - low + 1) / BINS)
        return np.arange(low - 0.5, high + width, width)
    return np.histogram_bin_edges([low, high], BINS)

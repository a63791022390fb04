"""The report of an unfolding."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxtpc.unfolding.histograms.histogram import Histogram
from jaxtpc.unfolding.inputs.study import Study
from jaxtpc.unfolding.result import Unfolding
from jaxtpc.unfolding.scores import by_iteration, net_data

FEATURES_A_PAGE = 3
BINS = 30


class _Spectrum(NamedTuple):
    label: str
    values: np.ndarray
    weights: np.ndarray
    colour: str
    as_points: bool = False


def report_figures(study: Study, result: Unfolding) -> Iterator[Figure]:
    """A page on the training, one on any signals and unsupported regions, then the spectra of every feature."""
    yield training_figure(study, result)
    if len(result.rates) or len(result.unsupported):
        yield findings_figure(result)
    names = list(dict.fromkeys([*study.mc.sim.names, *study.mc.gen.names]))
    for start in range(0, len(names), FEATURES_A_PAGE):
        yield spectra_figure(study, result, names[start : start + FEATURES_A_PAGE])


def spectra_figure(study: Study, result: Unfolding, names: Sequence[str]) -> Figure:
    """A column per feature: the detector level against the data; below it the unfolded spectrum with its errors, and
    the effective events in each of its bins; and last the whole range of both levels, on a logarithmic axis."""
    figure = Figure(figsize=(4.3 * max(len(names), 2), 14), layout="constrained")
    grid = figure.subplots(7, len(names), squeeze=False, height_ratios=[3, 1, 3, 1, 1, 2, 2])
    (sim, gen), data = study.simulated(), net_data(study, result)
    label = "data" if np.array_equal(data.weights, study.data.weights) else "net data"
    levels = [
        ("detector level", sim, {"simulation": result.start.sim, "reweighted": result.sim_weights}, label, data),
        ("particle level", gen, {"generation": result.start.gen, "unfolded": result.weights}, "truth", study.truth),
    ]
    for name, column in zip(names, grid.T, strict=True):
        panels = column[[0, 1, 5]], column[[2, 3, 4, 6]]
        for (level, sample, weightings, label, target), (*axes, tails) in zip(levels, panels, strict=True):
            if name not in sample.names or np.isnan(values := sample.column(name)).all():
                for unused in (*axes, tails):
                    unused.set_axis_off()
                continue
            spectra = [
                _Spectrum(kind, values, weights, colour)
                for (kind, weights), colour in zip(weightings.items(), ("gray", "crimson"), strict=True)
            ]
            if target is not None and name in target.names:
                spectra.insert(0, _Spectrum(label, target.column(name), target.weights, "black", as_points=True))
            shown = values if np.isnan(spectra[0].values).all() else spectra[0].values
            edges, wide = _edges(shown, 0.002, 0.99), _edges(shown, 0, 1)
            reference = _draw_spectra(axes[0], axes[1], spectra, edges)
            _draw_tails(tails, spectra, wide)
            if sample is gen:
                found = result.histogram(values, edges)
                _draw_errors(axes[0], found)
                _draw_errors(axes[1], found, reference)
                _draw_errors(tails, result.histogram(values, wide))
                _draw_support(axes[1], axes[2], found)
            axes[-1].set_xlabel(f"{name}, {level}", parse_math=False)
            tails.set_xlabel(f"{name}, {level}: whole range", parse_math=False)
    return figure


def findings_figure(result: Unfolding) -> Figure:
    """Each signal's share with its interval and significance, and the regions where the result is not supported."""
    figure = Figure(figsize=(11, 8), layout="constrained")
    shares, regions = figure.subplots(2, height_ratios=[2 if len(result.rates) else 0.01, 1])
    if len(rates := result.rates):
        low, best, high = (100 * rates[name].to_numpy() for name in ("share_low", "share", "share_high"))
        shares.errorbar(best, range(len(rates)), xerr=abs(np.stack([low, high]) - best), fmt="o", color="crimson")
        labels = [f"{name}: {sigmas:.1f} σ" for name, sigmas in rates.global_significance.items()]
        shares.set_yticks(range(len(rates)), labels, parse_math=False)
        shares.set(xlabel="share of the data (%), with its 95% interval", ylabel="significance after trials")
        shares.set_title(f"The fit's p-value is {rates.fit_p_value.iloc[0]:.2g}")
        shares.set_ylim(len(rates) - 0.5, -0.5)
    shares.set_visible(len(rates) > 0)
    lines = [
        f"{row.cause.capitalize()}: {row.region}\n    data {row.data:,.0f}; prior {row.prior:,.0f}; "
        f"result {row.reweighted:,.0f}, from {row.effective_events:,.0f} effective events"
        for row in result.unsupported.itertuples()
    ]
    regions.set_title("Where the data have an excess, at detector level", loc="left")
    regions.text(0, 1, "\n".join(lines) or "No such region was found.", va="top", parse_math=False)
    regions.set_axis_off()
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
    distance.set(
        xlabel="iteration (the last with the fit)" if result.settings["fitted"] else "iteration",
        ylabel="1000 Δ",
        ylim=(0, None),
    )
    distance.set_title(f"Status: {result.status}. Against the data, p = {result.agreement.p_value.iloc[-1]:.2g}")
    distance.xaxis.set_major_locator(MaxNLocator(integer=True))

    used = result.prior_weights != 0
    factor = np.maximum(result.weights[used] / result.prior_weights[used], 1e-30)
    weights.hist(factor, np.geomspace(0.9 * factor.min(), 1.1 * factor.max(), 60), histtype="step", log=True)
    weights.set(xscale="log", xlabel="weight over prior weight", ylabel="events")
    weights.tick_params(axis="x", which="minor", labelrotation=45)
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


def _draw_histograms(axes: Axes, spectra: list[_Spectrum], edges: np.ndarray) -> list[np.ndarray]:
    """Each one's counts and their variance are returned."""
    found = []
    for label, values, weights, colour, as_points in spectra:
        counts, variance = (np.histogram(values, edges, weights=weights**power)[0] for power in (1, 2))
        if as_points:
            axes.errorbar(
                (edges[1:] + edges[:-1]) / 2, counts, variance**0.5, fmt=".", color=colour, label=label, zorder=3
            )
        else:
            axes.stairs(counts, edges, color=colour, label=label)
        found.append(np.array([counts, variance]))
    axes.set(ylabel="data events", xlim=(edges[0], edges[-1]))
    return found


def _draw_spectra(axes: Axes, ratio: Axes, spectra: list[_Spectrum], edges: np.ndarray) -> np.ndarray:
    """Histograms, and their ratios to the first, which is returned, and whose own statistical error is the band."""
    drawn = _draw_histograms(axes, spectra, edges)
    reference, variance, reach = np.where(drawn[0][0] > 0, drawn[0][0], np.nan), drawn[0][1], 0.5
    for spectrum, (counts, _) in zip(spectra, drawn, strict=True):
        if not spectrum.as_points:
            ratio.stairs(counts / reference, edges, baseline=None, color=spectrum.colour)
            well_filled = reference**2 > 25 * variance
            reach = max(reach, 1.1 * abs(counts / reference - 1)[well_filled].max(initial=0))
    band = np.nan_to_num(np.sqrt(variance) / reference)
    ratio.stairs(1 + band, edges, baseline=1 - band, fill=True, color="black", alpha=0.12)
    ratio.sharex(axes)
    ratio.set(ylabel=f"over\n{spectra[0].label}", ylim=(max(1 - reach, 0), 1 + min(reach, 4)))
    axes.tick_params(labelbottom=False)
    axes.legend(frameon=False)
    return reference


def _draw_tails(axes: Axes, spectra: list[_Spectrum], edges: np.ndarray) -> None:
    most = max(counts.max() for counts, _ in _draw_histograms(axes, spectra, edges))
    least = min(abs(spectrum.weights).mean() for spectrum in spectra)
    axes.set(yscale="log", ylim=(least / 2, 3 * max(most, least)))


def _draw_errors(axes: Axes, found: Histogram, unit: np.ndarray | float = 1) -> None:
    low, high = (np.nan_to_num((found.values + sign * found.errors) / unit) for sign in (-1, 1))
    axes.stairs(high, found.edges, baseline=np.maximum(low, 1e-30), fill=True, color="crimson", alpha=0.25)


def _draw_support(ratio: Axes, support: Axes, found: Histogram) -> None:
    ratio.tick_params(labelbottom=False)
    support.sharex(ratio)
    support.stairs(np.maximum(found.effective_events, 0.5), found.edges, baseline=None, color="crimson")
    support.set(ylabel="effective\nevents", yscale="log", ylim=(1, 5 * max(found.effective_events.max(), 1)))


def _edges(values: np.ndarray, *quantiles: float) -> np.ndarray:
    """Even bins between two quantiles; for counts, a whole number of values in each."""
    values = values[~np.isnan(values)]
    low, high = np.quantile(values, quantiles, method="nearest")
    if (values % 1 == 0).all():
        width = np.ceil((high - low + 1) / BINS)
        return np.arange(low - 0.5, high + width, width)
    return np.histogram_bin_edges([low, high], BINS)

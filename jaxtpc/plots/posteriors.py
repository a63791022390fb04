"""Any posterior: its marginals, its calibration, and what it predicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.contour import QuadContourSet
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter
from scipy.stats import binom

from jaxtpc.errors import InputError
from jaxtpc.inference.diagnostics import CalibrationCheck, PredictiveCheck
from jaxtpc.inference.posterior import Posterior

COLOUR, TRUTH_COLOUR = "tab:blue", "crimson"
BINS = 32
MOST_PANELS = 12


def corner_figure(posterior: Posterior, names: Sequence[str] | None = None, truth: Any = None) -> Figure:
    """Each parameter's marginal with its 95% HPD interval, and each pair's 68% and 95% regions.

    >>> samples = np.random.default_rng(0).normal(size=(500, 2))
    >>> len(corner_figure(Posterior(samples, np.full(500, 0.002)), ["x", "y"], truth=[0, 0]).axes)
    3
    """
    if posterior.samples.ndim != 2 or np.isnan(np.asarray(posterior.weights)).any():
        raise InputError(f"only a single posterior with an answer can be drawn; the status is {posterior.status!r}")
    samples, weights = np.asarray(posterior.unwrapped()), np.asarray(posterior.weights)
    names, count = _names(names, samples.shape[1], "parameter"), samples.shape[1]
    if truth is not None and np.size(truth) != count:
        raise InputError(f"the truth has {np.size(truth)} values; give {count}, one for each parameter")
    figure = Figure(figsize=(2.2 * count + 1.5, 2.2 * count + 1), layout="constrained")
    grid = figure.add_gridspec(count, count)
    edges: list[Any] = [_edges(values, weights) for values in samples.T]
    for row, column in np.transpose(np.tril_indices(count)).tolist():
        axes = figure.add_subplot(grid[row, column])
        if row == column:
            axes.hist(samples[:, row], edges[row], weights=weights, histtype="step", color=COLOUR)
            axes.axvspan(*posterior.hpd()[row], color=COLOUR, alpha=0.12)
            axes.set_title(f"{posterior.mean()[row]:.4g} ± {posterior.sd()[row]:.2g}", fontsize="medium")
            axes.set_yticks([])
        else:
            draw_regions(axes, samples[:, [column, row]], weights)
            axes.set_ylim(edges[row][[0, -1]])
            axes.set_ylabel(names[row], parse_math=False)
        axes.set_xlim(edges[column][[0, -1]])
        axes.set_xlabel(names[column], parse_math=False)
        axes.label_outer()
        if truth is not None:
            axes.axvline(np.ravel(truth)[column], color=TRUTH_COLOUR, lw=1)
            if row > column:
                axes.axhline(np.ravel(truth)[row], color=TRUTH_COLOUR, lw=1)
    return figure


def calibration_figure(check: CalibrationCheck, names: Sequence[str] | None = None) -> Figure:
    """The ranks of the truths, and coverage against level, in the bands where 95% of right answers fall.

    >>> len(calibration_figure(CalibrationCheck(np.random.default_rng(0).random((100, 2)), 0)).axes)
    2
    """
    (runs, count), levels = check.ranks.shape, np.linspace(0, 1, 51)
    figure = Figure(figsize=(9.5, 4.4), layout="constrained")
    ranks, coverage = figure.subplots(1, 2)
    ranks.axhspan(*binom.interval(0.95, runs, 0.1), color="0.9")
    coverage.fill_between(levels, *np.divide(binom.interval(0.95, runs, levels), runs), color="0.9")
    curves = np.array([check.coverage(level) for level in levels])
    for index, name in enumerate(_names(names, count, "parameter")):
        ranks.hist(check.ranks[:, index].clip(0, 1), 10, range=(0, 1), histtype="step")
        coverage.plot(levels, curves[:, index], label=f" {name}: p = {check.p_values[index]:.2g}")
    ranks.set(xlabel="posterior mass below the truth", ylabel="runs")
    coverage.set(xlabel="level of the central interval", ylabel="share that holds the truth")
    for text in coverage.legend(frameon=False).get_texts():
        text.set_parse_math(False)
    return figure


def predictive_figure(check: PredictiveCheck, names: Sequence[str] | None = None) -> Figure:
    """Each summary's simulated distribution and its observed value; of many, the twelve that agree least.

    >>> len(predictive_figure(PredictiveCheck(np.zeros(2), np.random.default_rng(0).normal(size=(99, 2)))).axes)
    2
    """
    names, shown = _names(names, len(check.observed), "summary"), np.sort(np.argsort(check.p_values)[:MOST_PANELS])
    columns, rows = min(len(shown), 4), -(-len(shown) // 4)
    figure = Figure(figsize=(3 * columns + 1, 2.6 * rows + 0.4), layout="constrained")
    for place, index in enumerate(shown):
        axes = figure.add_subplot(rows, columns, place + 1)
        axes.hist(check.simulated[:, index].astype(float), 25, histtype="step", color=COLOUR)
        axes.axvline(check.observed[index], color=TRUTH_COLOUR)
        axes.set_xlabel(names[index], parse_math=False)
        axes.set_title(f"p = {check.p_values[index]:.2g}", fontsize="medium")
    return figure


def draw_regions(axes: Axes, samples: Any, weights: Any) -> QuadContourSet:
    """The contours around 68% and 95% of weighted samples (draws, 2)."""
    samples, weights = np.asarray(samples, float), np.asarray(weights)
    edges = [_edges(values, weights) for values in samples.T]
    density = gaussian_filter(np.histogramdd(samples, edges, weights=weights)[0], 1.6)
    falling = np.sort(density.ravel())[::-1]
    levels = falling[np.searchsorted(np.cumsum(falling) / falling.sum(), [0.95, 0.68])]
    x, y = ((axis[1:] + axis[:-1]) / 2 for axis in edges)
    return axes.contour(x, y, density.T, np.unique(levels), colors=COLOUR, linewidths=1.2)


def _edges(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of bins over all but the far tails. Values on a lattice, such as integers, fall evenly into them."""
    low, high = np.quantile(values.astype(float), [5e-4, 1 - 5e-4], weights=weights, method="inverted_cdf")
    distinct = np.unique(values)
    step = np.diff(distinct).min() if 1 < len(distinct) <= len(values) / 8 else (high - low) / BINS or 1
    width = step * max(round((high - low) / step / BINS), 1)
    return low - step / 2 + width * np.arange(-2, (high - low) / width + 4)


def _names(given: Sequence[str] | None, count: int, kind: str) -> list[str]:
    if given is not None and len(given) != count:
        raise InputError(f"there are {len(given)} names; give {count}, one for each {kind}")
    return [f"{kind} {index}" for index in range(count)] if given is None else list(given)

"""Iterative Bayesian unfolding (D'Agostini, NIM A 362, 487) of one binned observable: the baseline."""

from typing import Any, NamedTuple

import numpy as np

from jaxtpc.errors import InputError
from jaxtpc.unfolding.histograms.bins import bin_of, edges_of, normalising, unit_of
from jaxtpc.unfolding.histograms.histogram import Histogram
from jaxtpc.unfolding.inputs.study import Process, check, process_of, study_of
from jaxtpc.unfolding.weights import over, typical_weight

OUTER_BINS = 4  # on each side
# The levels share their bins unless their distributions have this Kolmogorov distance, or this ratio of widths.
MOST_DISTANCE, MOST_WIDTH_RATIO = 0.25, 2.0


class _Slopes(NamedTuple):
    """Of each result bin, along the first axis. That by the response's cell (i, j) is a sum of products:
    `by_seen`[i] · `factors`[j] + `by_made`[j] · `ratios`[i], with a term for each iteration and one for the totals."""

    by_count: np.ndarray
    by_seen: np.ndarray
    factors: np.ndarray
    by_made: np.ndarray
    ratios: np.ndarray
    by_fake: np.ndarray

    def by_cells(self, seen: int, made: np.ndarray) -> np.ndarray:
        return (
            self.by_seen[..., seen].T @ self.factors[:, made]
            + np.tensordot(self.ratios[:, seen], self.by_made, 1)[:, made]
        )


def ibu(
    data: Any,
    sim: Any,
    gen: Any,
    bins: Any,
    *,
    sim_bins: Any = None,
    background: Any = None,
    iterations: int = 5,
    scale: str = "events",
    luminosity: float | None = None,
) -> Histogram:
    """Unfold `data` into `bins` by D'Agostini's iterative Bayesian method. Each sample has one value per event, and may
    be given as `Events`.

    What lies below and above the bins is unfolded too, and left out of the result. The covariance is propagated through
    all iterations, from the data and from the simulation. A bin of which the detector sees nothing is NaN. By default
    the detector level has the same bins, or the same quantiles if its scale is another.

    >>> gen, sim = np.repeat([0.5, 1.5], 100), np.repeat([0.5, 1.5, 0.5, 1.5], [80, 20, 20, 80])
    >>> ibu(np.repeat([0.5, 1.5], [65, 35]), sim, gen, bins=[0, 1, 2], iterations=50).values.round(1)
    array([75., 25.])
    """
    mc = process_of(sim, gen)
    if mc.sim.features.shape[1] != 1 or mc.gen.features.shape[1] != 1 or iterations < 1:
        raise InputError("IBU takes one feature at each level, and at least one iteration")
    study = study_of(data, mc, background)
    check(study)
    observed = study.observed()
    edges = edges_of(mc.gen.features, bins)
    sim_edges = _detector_edges(edges, mc) if sim_bins is None else edges_of(mc.sim.features, sim_bins)
    sim_edges, all_edges = _extended(sim_edges, mc.sim.features), _extended(edges, mc.gen.features)
    seen, place = (bin_of(sample.features[:, 0], sim_edges) for sample in (mc.sim, observed))
    made, shape = bin_of(mc.gen.features[:, 0], all_edges), (len(sim_edges), len(all_edges))
    shown, (sim_weights, gen_weights) = np.searchsorted(all_edges, edges[:-1]), (mc.sim.weights, mc.gen.weights)

    def by_place(weights: np.ndarray) -> np.ndarray:
        return np.bincount(place, weights, shape[0])[:-1]

    def by_cell(weights: np.ndarray) -> np.ndarray:
        """The last column holds the fakes."""
        return np.bincount(seen * shape[1] + made, weights, np.prod(shape)).reshape(shape)[:-1]

    response, squares, mixed = map(by_cell, (sim_weights, sim_weights**2, sim_weights * gen_weights))
    generated, generated_squares = (np.bincount(made, gen_weights**power, shape[1])[:-1] for power in (1, 2))
    least = np.sqrt(by_place(observed.weights**2)) * (by_place(observed.weights < 0) > 0)
    picked = np.eye(len(generated))[shown]
    factor, slopes = _iterated(by_place(observed.weights), least, response, iterations, picked * generated)
    events, by_generated = (factor * generated)[shown], picked * factor

    data_part, simulated = (
        slopes.by_count * by_place(observed.weights**2 * part) @ slopes.by_count.T
        for part in (study.is_data(), ~study.is_data())
    )
    simulated += slopes.by_fake * squares[:, -1] @ slopes.by_fake.T + by_generated * generated_squares @ by_generated.T
    shared = np.zeros_like(by_generated)  # an event is in the response and among the generated at once
    for row, cells in enumerate(map(np.flatnonzero, squares[:, :-1])):
        by_cells = slopes.by_cells(row, cells)
        shared[:, cells] += by_cells * mixed[row, cells]
        by_cells *= np.sqrt(squares[row, cells])
        simulated += by_cells @ by_cells.T
    simulated += shared @ by_generated.T + by_generated @ shared.T

    # Only the events that pass both levels tell a bin's content.
    effective = over(response.sum(axis=0) ** 2, squares.sum(axis=0))[shown]
    blind = (response.sum(axis=0)[shown] <= 0) & (generated[shown] != 0)
    if scale == "shape" and blind.any():
        low, high = edges[blind.argmax() :][:2]
        raise InputError(f"the detector sees nothing from {low:g} to {high:g}, so a shape has no total; leave that out")
    unit = unit_of(events, np.diff(edges), scale, luminosity)
    jacobian = normalising(events * unit, np.diff(edges)) * unit if scale == "shape" else np.diag(unit)
    known = np.where(blind, np.nan, 1)
    parts = {"data": data_part, "simulation": simulated}
    covariances = {name: jacobian @ part @ jacobian.T * np.outer(known, known) for name, part in parts.items()}
    return Histogram(
        edges, events * unit * known, covariances, effective, scale, one_event=typical_weight(observed.weights) * unit
    )


def _iterated(
    counts: np.ndarray, least: np.ndarray, response: np.ndarray, iterations: int, wanted: np.ndarray
) -> tuple[np.ndarray, _Slopes]:
    """The factor on each bin's prior, and the slopes of `wanted` times it, by reverse accumulation.

    Bayes's theorem needs a positive prior. So the iterations that only make the next prior raise the counts to the
    `least` that can be told from a subtraction's noise, and the last shares out the counts as they are.
    """
    real, total = response[:, :-1], response.sum(axis=1)
    purity, efficiency = over(real.sum(axis=1), total), real.sum(axis=0)
    factor, steps = np.ones(real.shape[1]), []
    for left in reversed(range(iterations)):
        used, folded = np.maximum(counts, least) if left else counts, real @ factor
        ratio = over(used * purity, folded)
        steps.append((factor, used, folded, ratio, gain := over(ratio @ real, efficiency)))
        factor = factor * gain

    by_count, by_purity = np.zeros((2, len(wanted), len(counts)))
    by_factor, by_efficiency, terms = wanted, np.zeros_like(wanted), []
    for before, used, folded, ratio, gain in reversed(steps):
        by_made = by_factor * over(before, efficiency)
        by_kept = over(by_made @ real.T, folded)
        by_count += by_kept * purity * (used == counts)
        by_purity += by_kept * used
        by_efficiency -= by_made * gain
        terms.append((-by_kept * ratio, before, by_made, ratio))
        by_factor = by_factor * gain - (by_kept * ratio) @ real
    terms.append((by_purity * over(1 - purity, total), np.ones_like(factor), by_efficiency, np.ones_like(counts)))
    by_seen, factors, by_made, ratios = map(np.array, zip(*terms, strict=True))
    return factor, _Slopes(by_count, by_seen, factors, by_made, ratios, -by_purity * over(purity, total))


def _detector_edges(edges: np.ndarray, mc: Process) -> np.ndarray:
    """The same, or those that cut off the same shares of the events if the detector level has another scale."""
    sim, gen = (level.features[mc.sim.passes & mc.gen.passes, 0] for level in mc)
    rises = np.mean(np.sign(sim - np.median(sim)) * np.sign(gen - np.median(gen))) >= 0
    sim, gen = np.sort(sim), np.sort(gen)
    distance = abs(np.searchsorted(sim, gen, "right") - np.searchsorted(gen, gen, "right")).max() / len(gen)
    narrow, wide = sorted(np.ptp(np.quantile(each, [0.1, 0.9])) for each in (sim, gen))
    if distance <= MOST_DISTANCE and wide <= MOST_WIDTH_RATIO * narrow:
        return edges
    shares = np.append(np.searchsorted(gen, edges[:-1]), np.searchsorted(gen, edges[-1], "right")) / len(gen)
    return np.unique(np.quantile(sim, shares if rises else 1 - shares))


def _extended(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """With equally filled bins for what lies beyond. Only the events that fail are then in no bin."""
    below, above = values[values < edges[0]], values[values > edges[-1]]
    beyond = [np.quantile(part, np.arange(1, OUTER_BINS) / OUTER_BINS) for part in (below, above) if len(part)]
    # The last edge belongs to its bin, as in NumPy.
    return np.unique(np.concatenate([[-np.inf, np.inf], edges[:-1], np.nextafter(edges[-1:], np.inf), *beyond]))

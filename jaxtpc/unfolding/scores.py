"""How close two weighted samples are: the triangular discriminator in equally filled bins."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxtpc.unfolding.inputs.study import Study
from jaxtpc.unfolding.result import Unfolding
from jaxtpc.unfolding.samples import Sample
from jaxtpc.unfolding.weights import effective_events

BINS = 20


def equal_edges(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The inner edges of `BINS` equally filled bins. A value that would fill several gets one bin of its own."""
    quantiles = np.quantile(values, np.arange(1, BINS) / BINS, weights=weights, method="inverted_cdf")
    edges, repeats = np.unique(quantiles, return_counts=True)
    return np.union1d(edges, np.nextafter(edges[repeats > 1], np.inf))


def triangular(p: np.ndarray, q: np.ndarray) -> float:
    """1000 Δ, with Δ = ½ Σ (p - q)² / (p + q) over the bins' probabilities.

    >>> triangular(np.array([1.0, 0.0]), np.array([0.0, 5.0]))
    1000.0
    """
    p, q = np.maximum(p / p.sum(), 0), np.maximum(q / q.sum(), 0)
    return float(500 * ((p - q) ** 2 / np.maximum(p + q, 1e-300)).sum())


def noise(first: np.ndarray, second: np.ndarray) -> float:
    """The mean 1000 Δ between two samples of one distribution, which have these weights.

    >>> round(noise(np.ones(10_000), np.ones(10_000)), 2)
    0.95
    """
    return 250 * (BINS - 1) * (1 / effective_events(first) + 1 / effective_events(second))


def distances(target: Sample, sample: Sample, weightings: Sequence[np.ndarray]) -> pd.DataFrame:
    """1000 Δ from `target`, with a row for each weighting of `sample` and a column for each feature of `target`."""
    table = {}
    for name in target.names:
        edges = equal_edges(np.nan_to_num(target.column(name), nan=np.inf), abs(target.weights))
        wanted, bins = (np.digitize(side.column(name), edges) for side in (target, sample))
        counts = np.bincount(wanted, target.weights, len(edges) + 1)
        table[name] = [triangular(counts, np.bincount(bins, weights, len(counts))) for weights in weightings]
    return pd.DataFrame(table, index=range(len(weightings)))


def net_data(study: Study, result: Unfolding) -> Sample:
    """The data, less the background and the fakes."""
    return replace(study.observed(), weights=result.start.observed)


def by_iteration(study: Study, result: Unfolding) -> dict[str, pd.DataFrame]:
    """`distances` from the "data" at detector level and, if known, from the "truth". Row 0 is the prior."""
    sim, gen = study.simulated()
    levels = {"data": (net_data(study, result), sim, result.start.sim), "truth": (study.truth, gen, result.start.gen)}
    return {
        name: distances(target, sample, [prior, *(prior * result.push_factors)])
        for name, (target, sample, prior) in levels.items()
        if target is not None and target.names
    }


def headline(study: Study, result: Unfolding) -> dict[str, dict[str, float]]:
    """For each feature, and for their mean, 1000 Δ before and after."""
    table = pd.DataFrame(
        {
            f"from {name}, {when}": found.iloc[row]
            for name, found in by_iteration(study, result).items()
            for when, row in (("before", 0), ("after", -1))
        }
    )
    return table.to_dict("index") | {"(mean)": table.mean().to_dict()}

"""How close two weighted samples are: the triangular discriminator in equally filled bins."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxtpc.unfolding.result import Unfolding
from jaxtpc.unfolding.samples import Sample
from jaxtpc.unfolding.study import Study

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
    p, q = p / p.sum(), q / q.sum()
    return float(500 * ((p - q) ** 2 / np.maximum(p + q, 1e-300)).sum())


def distances(
    target: Sample, target_weights: np.ndarray, sample: Sample, weightings: Sequence[np.ndarray]
) -> pd.DataFrame:
    """1000 Δ from `target`, with a row for each weighting of `sample` and a column for each feature of `target`."""
    table = {}
    for name in target.names:
        edges = equal_edges(target.column(name), target_weights)
        wanted, bins = (np.digitize(side.column(name), edges) for side in (target, sample))
        counts = np.bincount(wanted, target_weights, len(edges) + 1)
        table[name] = [triangular(counts, np.bincount(bins, weights, len(counts))) for weights in weightings]
    return pd.DataFrame(table, index=range(len(weightings)))


def by_iteration(study: Study, result: Unfolding) -> dict[str, pd.DataFrame]:
    """`distances` from the "data" at detector level and, if known, from the "truth". Row 0 is the prior."""
    weightings = [result.prior_weights, *result.push_weights]
    pairs = {"data": (study.data, study.sim), "truth": (study.truth, study.gen)}
    return {
        name: distances(target, study.data_weights, sample, weightings)
        for name, (target, sample) in pairs.items()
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

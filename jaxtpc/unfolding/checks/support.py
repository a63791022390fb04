"""The regions of the detector level where the data hold what the Generation cannot describe."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxtpc.unfolding.histograms import effective_events
from jaxtpc.unfolding.samples import Sample
from jaxtpc.unfolding.tilt import quadratic_terms, tilted

QUANTILES = np.concatenate([[0.001, 0.003, 0.01], np.linspace(0.025, 0.975, 39), [0.99, 0.997, 0.999]])
MOST_CUTS, MOST_REGIONS = 3, 3
SIGMAS = 5  # the search over boxes finds up to about 4 in noise
THIN = 5  # times the simulation's prior
COLUMNS = ["cause", "region", "data", "prior", "reweighted", "effective_events", "significance"]


def unsupported_regions(
    observed: Sample, weights: np.ndarray, sim: Sample, prior: np.ndarray, final: np.ndarray, encoded: np.ndarray
) -> pd.DataFrame:
    """Boxes in the features where the observed `weights` exceed the simulation's `final` ones; far exceed its
    `prior`, so that the result rests on a few simulated events; or exceed that prior after a smooth tilt, which gives
    the `encoded` features the data's means and covariance."""
    edges, bins = {}, {}
    for name, seen, simulated in zip(sim.names, observed.features.T, sim.features.T, strict=True):
        if (present := ~np.isnan(seen)).any():
            inner = np.unique(np.quantile(seen[present], QUANTILES, method="nearest"))
            edges[name] = np.concatenate([[-np.inf], inner, [np.inf, np.nan]])  # the last bin is for missing values
            bins[name] = np.searchsorted(edges[name][:-1], np.concatenate([seen, simulated]), "right") - 1

    rows = []
    # A thin region may stand out in no single feature, so each cut is held against more of the prior than the last.
    rising = [times * prior for times in np.geomspace(1, THIN, MOST_CUTS)]
    searches = {"unmatched": [final] * MOST_CUTS, "thinly simulated": rising}
    if any(_excesses(bins, [np.concatenate([weights, -prior])] * MOST_CUTS)):
        seen, simulated = np.split(quadratic_terms(encoded), [len(weights)])
        searches["excess"] = [tilted(simulated, prior, weights @ seen / weights.sum())] * MOST_CUTS
    for cause, expected in searches.items():
        for box, inside, significance in _excesses(bins, [np.concatenate([weights, -part]) for part in expected]):
            seen, simulated = inside[: len(weights)], inside[len(weights) :]
            region = " and ".join(_cut(name, *edges[name][list(ends)]) for name, ends in box.items())
            totals = weights[seen].sum(), prior[simulated].sum(), final[simulated].sum()
            rows.append([cause, region, *totals, effective_events(final[simulated]), significance])
    return pd.DataFrame(rows, columns=COLUMNS)


def _excesses(
    bins: dict[str, np.ndarray], excesses: list[np.ndarray]
) -> Iterator[tuple[dict[str, tuple[int, int]], np.ndarray, float]]:
    """Each box with its rows and its significance. A box takes the best cut for each of the `excesses` in turn."""
    free = excesses[-1] != 0
    for _ in range(MOST_REGIONS * bool(bins)):
        box: dict[str, tuple[int, int]] = {}
        rows = np.flatnonzero(free)
        for excess in excesses:
            windows = {name: _window(bins[name][rows], excess[rows]) for name in bins}
            name = max(windows, key=lambda name: windows[name][0])
            significance, low, high = windows[name]
            if significance > 1.1 * max(_significance(excess[rows]), 0):
                before = box.get(name, (low, high))
                box[name] = max(low, before[0]), min(high, before[1])
                rows = rows[(low <= bins[name][rows]) & (bins[name][rows] < high)]
        if not box or (significance := _significance(excesses[-1][rows])) < SIGMAS:
            return
        free[rows] = False
        yield box, np.bincount(rows, minlength=len(free)) > 0, significance


def _significance(excess: np.ndarray) -> float:
    return float(excess.sum() / max(np.linalg.norm(excess), np.finfo(float).tiny))


def _window(bins: np.ndarray, excess: np.ndarray) -> tuple[float, int, int]:
    """The most significant run of bins: its significance, its first bin, and the one after its last."""
    total, variance = (np.append(0, np.bincount(bins, excess**power).cumsum()) for power in (1, 2))
    spread = np.sqrt(np.maximum(variance[None] - variance[:, None], 0))
    significance = np.divide(total[None] - total[:, None], spread, out=np.zeros_like(spread), where=spread > 0)
    low, high = divmod(int(significance.argmax()), len(total))
    return float(significance[low, high]), low, high


def _cut(name: str, low: float, high: float) -> str:
    """
    >>> _cut("mass", 12.0, 16.5), _cut("mass", -np.inf, 3.0)
    ('12 ≤ mass < 16.5', 'mass < 3')
    """
    if low == np.inf:
        return f"no {name}"
    cut = f"{low:.4g} ≤ " * bool(np.isfinite(low)) + name + f" < {high:.4g}" * bool(np.isfinite(high))
    return f"({cut} or none)" if np.isnan(high) else cut

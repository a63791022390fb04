"""The finest binning of an observable that the data support."""

from typing import Any

import numpy as np

from jaxtpc.errors import InputError
from jaxtpc.io.columns import numbers
from jaxtpc.unfolding.histograms.bins import bin_of
from jaxtpc.unfolding.histograms.filling import histogram
from jaxtpc.unfolding.histograms.sources import OWN_SOURCES
from jaxtpc.unfolding.weights import effective_events

FINEST = 60
LEAST_PURITY, FEWEST_EFFECTIVE = 0.5, 50


def supported_bins(weights: Any, values: Any, measured: Any = None, precision: float = 0.1) -> np.ndarray:
    """Return the edges of the finest bins that each have 50 effective events and a relative error within `precision`.

    `values` has one number for each row of the table of `weights`, and systematic variations do not count. `measured`
    is the same observable at detector level, in any units and NaN where the event was missed. With it, at least half of
    each bin's events must also be reconstructed in that bin.

    >>> supported_bins({"weight": np.ones(180)}, np.arange(180)).round()
    array([  0.,  50., 101., 179.])
    """
    values = numbers("values", values, np.float64)
    if not histogram(weights, values, 1).effective_events.any():
        raise InputError("no weighted event has a finite value, so there is nothing to bin")
    nominal = np.asarray(weights["weight"], float)
    edges = equal_bins(values, nominal, FINEST)
    found, place = histogram(weights, values, edges), bin_of(values, edges)
    covariance = np.sum([found.covariances.get(name, np.zeros((len(edges) - 1,) * 2)) for name in OWN_SOURCES], 0)
    seen = place if measured is None else _measured_bins(numbers("measured", measured, np.float64), values, edges)

    def is_supported(low: int, high: int) -> bool:
        inside = (low <= place) & (place < high)
        stays = (
            nominal[inside & (low <= seen) & (seen < high)].sum() >= LEAST_PURITY * nominal[inside & (seen >= 0)].sum()
        )
        is_precise = covariance[low:high, low:high].sum() <= (precision * nominal[inside].sum()) ** 2
        return bool(stays and is_precise and effective_events(nominal[inside]) >= FEWEST_EFFECTIVE)

    cuts, last = [0], len(edges) - 1
    for high in range(1, last):
        cuts += [high] * is_supported(cuts[-1], high)
    while len(cuts) > 1 and not is_supported(cuts[-1], last):
        cuts.pop()
    return edges[[*cuts, last]]


def equal_bins(values: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """The edges of at most so many equally filled bins."""
    used = np.isfinite(values) & (weights != 0)
    edges = np.quantile(values[used], np.linspace(0, 1, count + 1), weights=abs(weights[used]), method="inverted_cdf")
    # The greatest value gets a bin of its own if it fills one.
    return np.unique(np.append(edges[:-1], np.nextafter(edges[-1], np.inf)))


def _measured_bins(measured: np.ndarray, values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The bin of each event, with the detector level calibrated by rank; -1 if it lacks either level."""
    if measured.shape != values.shape:
        raise InputError(f"`measured` has the shape {measured.shape}, and the values {values.shape}")
    both, seen = np.isfinite(measured + values), np.full(len(values), -1)
    ranks = np.argsort(np.argsort(measured[both]))
    seen[both] = bin_of(np.sort(values[both])[ranks], edges)
    return seen

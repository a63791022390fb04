"""Any observable of an unfolding, binned with each column of its table of weights."""

from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from jaxtpc.errors import InputError
from jaxtpc.io.columns import numbers
from jaxtpc.unfolding.histograms.bins import axes_of, bin_of, columns_of, entries_of, unit_of, volumes_of
from jaxtpc.unfolding.histograms.histogram import Histogram
from jaxtpc.unfolding.histograms.sources import covariances_of, effects_of
from jaxtpc.unfolding.weights import over, typical_weight


def histogram(
    weights: Any,
    values: Any,
    bins: Any,
    scale: str = "events",
    luminosity: float | None = None,
    *,
    mean_of: Any = None,
    event: Any = None,
) -> Histogram:
    """Bin one value for each row of a table of `weights`, as `jaxtpc unfold` writes it.

    `bins` holds the edges, or their number. Several columns of `values` take bins for each, as in `numpy.histogramdd`.
    To count objects, give a list of values for each event, or flat values with each one's `event`. With `mean_of`, a
    bin holds the mean of that quantity. A cross-section needs the `luminosity`, in 1/pb.

    >>> weights = {"weight": [1.0, 3.0], "weight_scale_up": [1.5, 3.0], "weight_scale_down": [0.5, 3.0]}
    >>> found = histogram(weights, [0.5, 1.5], bins=[0, 1, 2])
    >>> found.values.tolist(), found.table().error_scale.tolist()
    ([1.0, 3.0], [0.5, 0.0])
    >>> histogram(weights, [[0.2, 0.4], [0.1, 1.5]], bins=[0, 1, 2]).values
    array([5., 3.])
    """
    if isinstance(weights, str | Path) or "weight" not in weights:
        raise InputError("give a table with a column 'weight', such as a DataFrame read from `jaxtpc unfold`'s output")
    if mean_of is not None and scale != "events":
        raise InputError(f"a mean has no scale; leave out scale={scale!r}")
    nominal = numbers("weight", weights["weight"], np.float64)
    columns = columns_of(values, bins, len(nominal if event is None else event))
    entries, row = entries_of([*columns, *([] if mean_of is None else [mean_of])], len(nominal), event)
    counted = nominal[row] != 0
    axes = axes_of([each[counted] for each in entries[: len(columns)]], bins)
    shape, volumes = tuple(len(edges) - 1 for edges in axes), volumes_of(axes)
    places = np.array([bin_of(each, edges) for each, edges in zip(entries, axes, strict=False)])
    inside = np.less(places.T, shape).all(axis=1) & (mean_of is None or np.isfinite(entries[-1]))
    place = np.where(inside, np.ravel_multi_index(tuple(places), shape, mode="clip"), len(volumes))
    is_per_event = np.array_equal(row, np.arange(len(nominal)))
    averaged = None if mean_of is None else np.where(inside, entries[-1], 0)

    def totals(column: np.ndarray, sizes: np.ndarray | None = None) -> np.ndarray:
        each = column if is_per_event else column[row]
        return np.bincount(place, each if sizes is None else each * sizes, len(volumes) + 1)[:-1]

    def filled(name: str) -> np.ndarray:
        if (column := numbers(name, weights[name], np.float64)).shape != nominal.shape:
            raise InputError(f"{name!r} has the shape {column.shape}, and 'weight' {nominal.shape}")
        if not np.isfinite(total := totals(column)).all():
            raise InputError(f"{name!r} is not finite in row {np.isfinite(column).argmin()}; fill it in")
        if averaged is not None:
            return totals(column, averaged) / np.where(total != 0, total, np.nan)
        return total * unit_of(total, volumes, scale, luminosity)

    # An event's objects in one bin add up, so that they count as one for the statistics.
    cells = None if is_per_event else np.unique(row.astype(int) * (len(volumes) + 1) + place, return_inverse=True)[1]
    squares = totals(nominal**2, None if cells is None else np.bincount(cells)[cells])
    found, total = filled("weight"), totals(nominal)
    changes = {name: filled(name) - found for name in weights if str(name).startswith("weight_")}
    typical = np.where(total != 0, over(squares, abs(total)), typical_weight(nominal))
    return Histogram(
        axes if len(axes) > 1 else axes[0],
        found.reshape(shape),
        covariances_of(effects_of(changes)),
        over(total**2, squares).reshape(shape),
        scale if mean_of is None else "mean",
        changes,
        typical * unit_of(total, volumes, scale, luminosity) * (mean_of is None),
        crc32(np.ascontiguousarray(nominal).data),
    )

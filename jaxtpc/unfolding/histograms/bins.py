"""Observables as entries, their bins, and the scales on which a bin's content is given."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError, extra, unknown
from jaxtpc.io.columns import is_awkward, numbers

SCALES = "events", "shape", "cross_section"


def columns_of(values: Any, bins: Any, rows: int) -> list[Any]:
    """One for each dimension, from what `numpy.histogram` or `numpy.histogramdd` takes."""
    if isinstance(values, pd.DataFrame):
        return [column for _, column in values.items()]
    if isinstance(values, list | tuple):
        if 0 < len(values) != rows and all(hasattr(each, "__len__") and len(each) == rows for each in values):
            return list(values)
        values = numbers("values", values, np.float64) if _has_axes(bins) else values
    if not isinstance(values, list | tuple) and not is_awkward(values) and np.ndim(values) == 2:
        return list(np.asanyarray(values).T)
    return [values]


def entries_of(columns: Sequence[Any], events: int, event: Any) -> tuple[list[np.ndarray], np.ndarray]:
    """The columns with a number for each entry, and each entry's event. A column may hold a list for each event; the
    number of any other column then stands for all of that event's objects."""
    rows = np.arange(events) if event is None else np.asarray(event)
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or ((rows < 0) | (rows >= events)).any():
        raise InputError(f"`event` must hold each object's row in the table of weights, from 0 to {events - 1}")
    flat, counts = zip(*map(_flattened, columns), strict=True)
    for values, own in zip(flat, counts, strict=True):
        if (shape := (values if own is None else own).shape) != rows.shape:
            what = "simulated events" if event is None else "objects"
            raise InputError(f"the values have shape {shape}; give one for each of {len(rows)} {what}")
    if not (lengths := [own for own in counts if own is not None]):
        return list(flat), rows
    if any((own != lengths[0]).any() for own in lengths):
        raise InputError("the columns differ in their numbers of objects; take them from one collection")
    spread = [np.repeat(each, lengths[0]) if own is None else each for each, own in zip(flat, counts, strict=True)]
    return spread, np.repeat(rows, lengths[0])


def axes_of(columns: Sequence[np.ndarray], bins: Any) -> list[np.ndarray]:
    """The edges along each dimension."""
    if not _has_axes(bins) and (len(columns) == 1 or np.ndim(bins) == 0):
        bins = [bins] * len(columns)
    if len(bins) != len(columns) or any(
        np.ndim(each) == 0 and not isinstance(each, int | np.integer | str) for each in bins
    ):
        raise InputError(
            f"the values have {len(columns)} columns; give the bins of each, as in [x_edges, y_edges], "
            "or give objects as a list of one array an event"
        )
    return [edges_of(column, each) for column, each in zip(columns, bins, strict=True)]


def edges_of(values: np.ndarray, bins: Any) -> np.ndarray:
    try:
        edges = np.histogram_bin_edges(values[np.isfinite(values)], bins)
    except (ValueError, TypeError) as error:
        raise InputError(f"the bins must be a number, or rising edges ({error})") from error
    if len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise InputError("the bins need at least two edges, each above the last")
    return edges.astype(float)


def bin_of(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """As NumPy bins them. A value outside, or NaN, is in one further bin."""
    place = np.searchsorted(edges, values, "right") - 1 - (values == edges[-1])
    return np.where(place < 0, len(edges) - 1, place)


def volumes_of(axes: Sequence[np.ndarray]) -> np.ndarray:
    """Of each bin, with the last dimension running fastest."""
    return reduce(np.multiply.outer, map(np.diff, axes)).ravel()


def unit_of(events: np.ndarray, volumes: np.ndarray, scale: str, luminosity: float | None) -> np.ndarray:
    """What one event adds to each bin on this `scale`."""
    if scale not in SCALES:
        raise unknown("scale", scale, SCALES)
    if scale == "cross_section" and not (luminosity and luminosity > 0):
        raise InputError("a cross-section needs the data's luminosity, in 1/pb")
    if scale == "events":
        return np.ones(len(volumes))
    if not np.isfinite(volumes).all():
        raise InputError(f"a {scale} is per unit of the observable, so the bins' edges must be finite")
    return 1 / volumes / (events.sum() if scale == "shape" else luminosity)


def normalising(density: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    """The Jacobian of scaling a `density` to an integral of 1."""
    total = density @ volumes
    return (np.eye(len(density)) - np.outer(density / total, volumes)) / total


def _has_axes(bins: Any) -> bool:
    return isinstance(bins, list | tuple | np.ndarray) and np.iterable(bins) and any(np.ndim(each) for each in bins)


def _flattened(column: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Its numbers; and each event's count of them, if it holds lists."""
    if is_awkward(column):
        awkward = extra("awkward", "root")
        counts = awkward.fill_none(awkward.num(column), 0).to_numpy() if column.ndim > 1 else None
        return numbers("values", (column if counts is None else awkward.flatten(column)).to_numpy(), np.float64), counts
    holds_objects = isinstance(column, list | tuple) or getattr(column, "dtype", None) == np.dtype(object)
    if holds_objects and np.ndim(next((row for row in column if row is not None), 0)):
        rows = [np.atleast_1d([] if row is None else row) for row in column]
        if any(row.ndim > 1 for row in rows):
            raise InputError("each object must have one value; give a column of lists for each dimension")
        return numbers("values", np.concatenate(rows), np.float64), np.fromiter(map(len, rows), int)
    return numbers("values", column, np.float64), None

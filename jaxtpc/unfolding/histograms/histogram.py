"""A binned result with its covariance by source, and what can be derived from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from uhi.numpy_plottable import NumPyPlottableAxis

from jaxtpc.errors import InputError
from jaxtpc.io.columns import numbers
from jaxtpc.unfolding.histograms.bins import normalising, volumes_of
from jaxtpc.unfolding.histograms.comparison import Comparison, Metric
from jaxtpc.unfolding.histograms.parameters import ParameterFit, fit_parameters
from jaxtpc.unfolding.histograms.sources import Effect, covariances_of, effects_of
from jaxtpc.unfolding.weights import over

ROUNDING = 1e-12  # of a value: an error that is none


class Values(np.ndarray):
    """An array that can also be called, since the UHI protocol makes `values` a method."""

    def __call__(self) -> np.ndarray:
        return np.asarray(self)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))


@dataclass(frozen=True)
class Histogram:
    """`values` in the bins between `edges`, with a covariance matrix for each source of uncertainty.

    In several dimensions, `edges` is a list with those of each, and the matrices are for `values.ravel()`.
    `scale` is "events"; "shape", a density that integrates to 1 over the bins; "cross_section", in pb per unit
    of the observable; "mean"; or "ratio", which dividing two histograms of one unfolding gives. `effective_events`
    tells how many unweighted simulated events each bin rests on. `changes` holds what each column of weights does to
    the values. It follows the UHI protocol, so `mplhep` and `hist.Hist` take it.

    >>> from jaxtpc import histogram
    >>> weights = {"weight": [2.0, 2.0], "weight_0": [1.0, 2.0], "weight_1": [3.0, 2.0]}  # with two replicas
    >>> found = histogram(weights, [0.5, 1.5], bins=[0, 1, 2])
    >>> list(found.covariances), found.errors.round(2).tolist()
    (['statistical'], [1.41, 0.0])
    """

    edges: Any
    values: np.ndarray
    covariances: dict[str, np.ndarray]
    effective_events: np.ndarray
    scale: str
    changes: Mapping[str, np.ndarray] = field(default_factory=dict)
    one_event: Any = 0.0  # what a typical simulated event adds to each bin
    origin: int | None = None  # a checksum of the nominal weights

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", np.asarray(self.values, float).view(Values))

    @property
    def covariance(self) -> np.ndarray:
        """The sum over the sources. It is NaN for a table of weights that lacks the data's statistical part."""
        return self._sum() if self._is_whole else np.full((self.values.size,) * 2, np.nan)

    @property
    def errors(self) -> np.ndarray:
        """Each bin's standard deviation: the root of the diagonal of `covariance`."""
        return self._deviations(self.covariance)

    @property
    def shifts(self) -> dict[str, np.ndarray]:
        """For each source, the signed change of the values when it goes down, and when it goes up."""
        found = {}
        for name, matrix in self.covariances.items():
            own, size = [effect for effect in self._effects if effect.name == name], self._deviations(matrix)
            sides = (own[0].down, own[0].up) if len(own) == 1 else (-size, size)
            found[name] = np.reshape(sides, (2, *self.values.shape))
        return found

    @property
    def asymmetric_errors(self) -> np.ndarray:
        """The total error below the values and above them: each source's furthest change that way, in quadrature."""
        if not self._is_whole:
            return np.array([self.errors] * 2)
        shifts = np.array(list(self.shifts.values()))
        return np.sqrt([(side**2).sum(axis=0) for side in (shifts.min(1, initial=0), shifts.max(1, initial=0))])

    @property
    def lacks_error(self) -> np.ndarray:
        """The bins of a mean or a ratio that have a value, but too few events for an error: a mean of one event, a
        ratio of the same events, or a bin that a column of weights empties."""
        is_derived = self.scale in ("mean", "ratio")
        return is_derived & np.isfinite(self.values) & ~(self._deviations(self._sum()) > ROUNDING * abs(self.values))

    @property
    def bounds(self) -> list[np.ndarray]:
        """For each dimension, the lower and the upper edge of each of `values.ravel()`."""
        places = np.indices(self.values.shape).reshape(self.values.ndim, -1)
        return [axis.edges[place] for axis, place in zip(self.axes, places, strict=True)]

    def table(self) -> pd.DataFrame:
        """A row for each bin."""
        ends = {
            end + f"_{i}" * (self.values.ndim > 1): edges
            for i, bounds in enumerate(self.bounds)
            for end, edges in zip(("low", "high"), bounds.T, strict=True)
        }
        errors = {f"error_{source}": self._deviations(matrix) for source, matrix in self.covariances.items()}
        columns = {"value": self.values, "error": self.errors} | errors | {"effective_events": self.effective_events}
        return pd.DataFrame(ends | {name: np.asarray(column).ravel() for name, column in columns.items()})

    def covariance_with(self, other: "Histogram") -> np.ndarray:
        """Between these bins (rows) and those of another observable of the same unfolding (columns)."""
        self._check_shares_weights(other)
        both = {name: np.append(change, other.changes[name]) for name, change in self.changes.items()}
        size, total = self.values.size, sum(covariances_of(effects_of(both)).values())
        return np.asarray(total)[:size, size:] if self._is_whole else np.full((size, other.values.size), np.nan)

    def compare(self, prediction: Any, covariance: Any = None) -> Comparison:
        """The `chi2`, `dof`, `p_value` and `pulls` of a prediction: an array like `values`, or a histogram, whose own
        uncertainty then counts. `covariance` adds to that: a matrix, or each bin's variance. For a shape, the
        prediction is normalised. For a mean or a ratio, a prediction of NaN leaves its bin out."""
        values, matrix, draws = self._predicted(prediction)
        matrix = matrix + self._matrix(covariance)
        if self.scale == "shape":
            jacobian, values = normalising(values, self._volumes), values / (values @ self._volumes)
            matrix, draws = jacobian @ matrix @ jacobian.T, [each @ jacobian.T for each in draws]
        (metric, errors), residuals = self._metric(values, matrix, draws), self._flat - values
        return Comparison(*metric.test(np.nan_to_num(residuals)), (residuals / errors).reshape(self.values.shape))

    def fit(self, model: Callable[[Any], Any], start: Any, covariance: Any = None) -> ParameterFit:
        """Fit `model(parameters)`, which gives an array like `values`. `start` is a number, an array or a dictionary of
        numbers, and `covariance` the model's own."""
        volumes, matrix = self._volumes if self.scale == "shape" else None, self._matrix(covariance)
        if volumes is not None:
            matrix = (jacobian := normalising(self._flat, volumes)) @ matrix @ jacobian.T
        return fit_parameters(model, start, np.asarray(self.values), volumes, lambda at: self._metric(at, matrix, []))

    def __truediv__(self, other: "Histogram") -> "Histogram":
        self._check_shares_weights(other)
        self._check_same_bins(other)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.where(other._flat != 0, self._flat / other._flat, np.nan)
            changes = {
                name: (self._flat + change) / varied - ratio
                for name, change in self.changes.items()
                for varied in [other._flat + other.changes[name]]
            }
        effective = np.minimum(self.effective_events, other.effective_events)
        covariances, values = covariances_of(effects_of(changes)), ratio.reshape(self.values.shape)
        derived = {"values": values, "covariances": covariances, "effective_events": effective, "changes": changes}
        return replace(self, **derived, scale="ratio", one_event=0.0)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"Histogram ({self.scale})\n{self.table()}"

    # The UHI protocol. A mean is a plain value here too, so that plots show its error and not its entries' spread.
    kind = "COUNT"

    @property
    def axes(self) -> list[NumPyPlottableAxis]:
        return [NumPyPlottableAxis(np.column_stack([edges[:-1], edges[1:]])) for edges in self._edges]

    def variances(self) -> np.ndarray:
        return self.errors**2

    def counts(self) -> np.ndarray:
        return self.effective_events

    def _to_uhi_(self) -> dict[str, Any]:
        plain = {"type": "variable", "underflow": False, "overflow": False, "circular": False}
        storage = {"type": "weighted", "values": np.asarray(self.values), "variances": self.variances()}
        return {"uhi_schema": 1, "axes": [plain | {"edges": edges} for edges in self._edges], "storage": storage}

    @property
    def _edges(self) -> list[np.ndarray]:
        return list(map(np.asarray, self.edges if self.values.ndim > 1 else [self.edges]))

    @property
    def _volumes(self) -> np.ndarray:
        return volumes_of(self._edges)

    @property
    def _flat(self) -> np.ndarray:
        return np.asarray(self.values).ravel()

    @property
    def _is_whole(self) -> bool:
        return bool({"statistical", "data"} & self.covariances.keys())

    @cached_property
    def _effects(self) -> list[Effect]:
        return [effect for effect in effects_of(self.changes) if effect.name in self.covariances]

    @property
    def _draws(self) -> list[np.ndarray]:
        return [effect.shifts for effect in self._effects if effect.sampled]

    def _sum(self) -> np.ndarray:
        return sum(self.covariances.values(), np.zeros((self.values.size,) * 2))

    def _deviations(self, matrix: np.ndarray) -> np.ndarray:
        return np.sqrt(np.diag(matrix)).reshape(self.values.shape)

    def _metric(self, predicted: np.ndarray, matrix: np.ndarray, draws: list[np.ndarray]) -> tuple[Metric, np.ndarray]:
        """And each bin's error. A bin's shortfall of simulated events lacks its variance, so that is added, as in
        Pearson's χ². One bin of a shape follows from the others."""
        if not self._is_whole:
            raise InputError("the histogram has no statistical uncertainty; keep all the columns of weights")
        counts_events = "weight_simulation_hessian_0" in self.changes and "regularisation" in self.covariances
        sparse = counts_events | (self.effective_events.ravel() == 0) | (np.diag(self._sum()) == 0)
        covariance = self._sum() + matrix + np.diag(sparse * self.one_event * np.fmax(predicted - self._flat, 0))
        variances, lacking = np.diag(covariance), self.lacks_error.ravel()
        used = (variances > np.where(lacking, ROUNDING * self._flat, 0) ** 2) & np.isfinite(predicted)
        if (untested := lacking & ~used & (abs(predicted - self._flat) > ROUNDING * abs(self._flat))).any():
            where = ", ".join("{:g} to {:g}".format(*bounds[untested.argmax()]) for bounds in self.bounds)
            raise InputError(
                f"the {self.scale} from {where} rests on too few events to have an error, so it cannot test the "
                "prediction; widen that bin, or give `compare` a prediction of NaN there to leave it out"
            )
        errors = np.sqrt(np.where(used, variances, np.nan))
        if self.scale == "shape":
            used[np.argmax(self._flat * self._volumes)] = False
        return Metric.of(covariance, [*self._draws, *draws], used), errors

    def _predicted(self, prediction: Any) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Its flat values, its covariance, and the random draws within that."""
        is_histogram = hasattr(prediction, "variances")
        values = numbers("prediction", prediction.values() if is_histogram else prediction, np.float64)
        if values.shape != self.values.shape:
            raise InputError(f"the prediction has the shape {values.shape}, and the histogram {self.values.shape}")
        tested = np.isfinite(self.values) & ~(np.isnan(values) & (self.scale in ("mean", "ratio")))
        if not np.isfinite(values[tested]).all() or (self.scale == "shape" and values.sum() <= 0):
            raise InputError("the prediction must be finite in every bin, and a shape's total positive")
        if is_histogram:
            self._check_same_bins(prediction)
        if not isinstance(prediction, Histogram):
            unit = self._volumes if is_histogram and self.scale == "shape" else 1  # a UHI histogram holds counts
            matrix = self._matrix(prediction.variances() if is_histogram else None)
            return values.ravel() / unit, matrix / np.outer(unit, unit), []
        if prediction.scale != self.scale:
            raise InputError(f"the prediction's scale is {prediction.scale!r}; give it as {self.scale!r}")
        if not prediction._is_whole and self.scale in ("mean", "ratio"):
            raise InputError(f"a predicted {self.scale} needs bootstrap columns; or give its values and a covariance")
        own = np.diag(over(values**2, prediction.effective_events).ravel() * (not prediction._is_whole))
        return values.ravel(), prediction._sum() + own, prediction._draws

    def _matrix(self, covariance: Any) -> np.ndarray:
        size = self.values.size
        matrix = np.zeros((size, size)) if covariance is None else numbers("covariance", covariance, np.float64)
        matrix = np.diag(matrix.ravel()) if matrix.shape == self.values.shape else matrix
        if matrix.shape != (size, size) or not np.isfinite(matrix).all():
            raise InputError(f"the covariance must be a finite matrix of {size} by {size}, or a variance for each bin")
        tolerance = 1e-6 * abs(matrix).max()
        if tolerance and (abs(matrix - matrix.T).max() > tolerance or np.linalg.eigvalsh(matrix)[0] < -tolerance):
            raise InputError("the covariance must be symmetric, with no negative variance in any direction")
        return matrix

    def _check_same_bins(self, other: Any) -> None:
        ours, theirs = ([np.array(list(axis), float) for axis in each.axes] for each in (self, other))
        if list(map(np.shape, ours)) != list(map(np.shape, theirs)) or not all(
            np.allclose(a, b, rtol=1e-12, atol=1e-6 * np.nan_to_num(np.diff(a).min(), posinf=0))
            for a, b in zip(ours, theirs, strict=True)
        ):
            raise InputError("the two histograms have different bins; give both the same edges")

    def _check_shares_weights(self, other: Any) -> None:
        same = isinstance(other, Histogram) and (self.origin, set(self.changes)) == (other.origin, set(other.changes))
        if not same or self.origin is None:
            raise InputError(
                "both must be histograms of the same whole table of weights; to select events, make the others' "
                "values NaN"
            )

"""A model's parameters, fitted to a histogram by least squares, with JAX's derivatives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from jaxtpc.errors import InputError
from jaxtpc.io.columns import numbers
from jaxtpc.unfolding.histograms.comparison import SINGULAR, Comparison, Metric

PASSES = 2  # the covariance depends a little on the prediction
STEP = 1e-4  # of the central differences for a model that JAX cannot trace, relative to the parameter


@dataclass(frozen=True)
class ParameterFit:
    """The result of `Histogram.fit`.

    It holds the parameters' `names`, best-fit `values` and `covariance`, and the best-fit `prediction` with its
    `comparison` to the histogram. `freedom` is the number of degrees of freedom with which each error is estimated.

    >>> from jaxtpc import ibu
    >>> gen = np.repeat([0.5, 1.5], 1000)
    >>> found = ibu(np.repeat([0.5, 1.5], [120, 80]), gen, gen, bins=[0, 1, 2])
    >>> found.fit(lambda share: 200 * np.array([share, 1 - share]), start=0.5).values.round(2)
    array([0.6])
    """

    names: tuple[str, ...]
    values: np.ndarray
    covariance: np.ndarray
    freedom: np.ndarray
    prediction: np.ndarray
    comparison: Comparison

    @property
    def errors(self) -> np.ndarray:
        """Each parameter's standard deviation."""
        return np.sqrt(np.diag(self.covariance))

    def interval(self, level: float = 0.95) -> np.ndarray:
        """The lower and the upper end for each parameter, by Student's t."""
        if not 0 < level < 1:
            raise InputError(f"the level is {level}; give a probability, such as 0.95")
        half = stdtrit(self.freedom, (1 + level) / 2) * self.errors
        return np.column_stack([self.values - half, self.values + half])

    def table(self) -> pd.DataFrame:
        """A row for each parameter, with its 95% interval."""
        low, high = self.interval().T
        return pd.DataFrame({"value": self.values, "error": self.errors, "low": low, "high": high}, list(self.names))

    def __str__(self) -> str:
        return f"{self.table()}\n{self.comparison}"


def fit_parameters(
    model: Callable[[Any], Any],
    start: Any,
    measured: np.ndarray,
    volumes: np.ndarray | None,
    metric_at: Callable[[np.ndarray], tuple[Metric, np.ndarray]],
) -> ParameterFit:
    """`metric_at` a flat prediction gives the metric and the bins' errors. With `volumes`, the model is normalised."""
    import jax
    from scipy.optimize import least_squares

    best = numbers("start", list(start.values()) if isinstance(start, Mapping) else start, np.float64)
    shape, best = best.shape, best.ravel()
    least_scale = np.where(best != 0, np.minimum(abs(best), 0.01), 0.01)  # of a parameter, for its differences
    names = tuple(map(str, start if isinstance(start, Mapping) else range(len(best))))

    def predicted(theta: Any) -> Any:
        values = model(dict(zip(start, theta, strict=True)) if isinstance(start, Mapping) else theta.reshape(shape))
        if (values := jax.numpy.asarray(values, float)).shape != measured.shape:
            raise InputError(f"the model gives the shape {values.shape}, and the histogram has {measured.shape}")
        return values.ravel() if volumes is None else values.ravel() / (values.ravel() @ volumes)

    def residuals(theta: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(measured.ravel()), 0, measured.ravel() - np.asarray(predicted(theta)))

    def differences(theta: np.ndarray) -> np.ndarray:
        steps = np.diag(STEP * np.maximum(abs(theta), least_scale))
        return np.column_stack(
            [(predicted(theta + step) - predicted(theta - step)) / (2 * step.sum()) for step in steps]
        )

    def minimum(metric: Metric, theta: np.ndarray) -> Any:
        return least_squares(
            lambda theta: metric.whitening @ residuals(theta),
            theta,
            lambda theta: -metric.whitening @ np.where(np.isnan(measured.reshape(-1, 1)), 0, jacobian(theta)),
            x_scale="jac",
        )

    with jax.enable_x64(True):
        if not np.isfinite(residuals(best)).all():
            raise InputError("the model is not finite at the start; choose another")
        try:
            (jacobian := jax.jit(jax.jacfwd(predicted)))(best)
        except TypeError:  # JAX's errors for NumPy functions of traced values, too
            jacobian = differences  # type: ignore[assignment]
        for _ in range(PASSES):
            metric, errors = metric_at(np.asarray(predicted(best)))
            best = (found := minimum(metric, best)).x
        prediction, left, slopes = np.asarray(predicted(best)), residuals(best), found.jac
    if not found.success:
        raise InputError("the fit did not converge; start nearer to the answer")
    if np.linalg.matrix_rank(slopes / np.maximum(np.linalg.norm(slopes, axis=0), 1e-300), SINGULAR**0.5) < len(best):
        raise InputError("these bins do not determine every parameter; fix one, or start where the model depends on it")
    comparison = Comparison(*metric.test(left, slopes), (left / errors).reshape(measured.shape))
    return ParameterFit(names, best, *_covariance(metric, slopes), prediction.reshape(measured.shape), comparison)


def _covariance(metric: Metric, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From how each row moves a fit that is weighted without it: the curvature of an estimated χ² is too great
    (Dodelson and Schneider, Phys. Rev. D 88, 063537). The degrees of freedom are Welch's."""
    rows, weighted = metric.held_out(slopes)
    moves = np.linalg.solve(slopes.T @ weighted, (rows @ slopes)[..., None])[..., 0]
    variances = (moves**2).sum(axis=0)
    noise = sum((moves[span] ** 2).sum(axis=0) ** 2 / len(moves[span]) for span in metric.spans)
    return moves.T @ moves, variances**2 / np.maximum(noise, SINGULAR * variances**2)

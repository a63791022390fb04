"""The electron lifetime and the light yield, from sources of fixed energy.

An event's light is its source's mean, times exp(-drift time / lifetime), times a function of where its S2 is. The
logarithm of that function is linear in: cosines over the disc, exponentials at the wall, and the logarithm of the light
that the fitted map sends to the top array, which holds the tubes' lattice and the shadows. Significant finer structure
is added from the residuals.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from jaxtpc.calibration.light.noise import expected_square
from jaxtpc.calibration.positions import light_yield_at
from jaxtpc.calibration.priors import Prior
from jaxtpc.calibration.regression import Regression, in_lines, regression
from jaxtpc.calibration.structure import Plane
from jaxtpc.detector.api import Detector
from jaxtpc.detector.files.config import MOST_ERROR, MOST_LIFETIMES
from jaxtpc.detector.physics.grid import Grid
from jaxtpc.errors import InputError

ORDERS, BANDS = 16, (2, 4, 8)  # of the cosines; those of one band share a prior
WALL_LENGTHS = np.array([0.15, 0.4, 1.0])  # in distances between tubes
WORST_LIFETIME_ERROR = 0.15  # in the logarithm of the light from the cathode, for the lifetime to count as measured
MOST_DISAGREEMENT = 0.05  # between the sources, on the light that an electron gives
NEIGHBOURS_WITHIN = 0.15  # distances between tubes


class Charge(NamedTuple):
    """The `detector` with the fitted lifetime and yield, which events are in a `line`, and whether the lifetime was
    measured."""

    detector: Detector
    line: np.ndarray
    has_lifetime: bool


def fitted_charge(detector: Detector, events: pd.DataFrame, electrons: dict[str, float] | None) -> Charge:
    """`events` have a `source`, `x_s2`, `y_s2`, `depth`, `photons`, and whether they are `good`. `electrons` are each
    source's mean number."""
    unchanged, detector = detector, replace(detector, yield_at_s2=False)  # so that the yield can be read at the S2
    time = events.depth / float(detector.drift_velocity) + float(detector.drift_offset)
    full, rate = float(detector.drift_time(detector.drift_length)), 1 / float(detector.electron_lifetime)
    light = (
        light_yield_at(detector, events.x_s2, events.y_s2)
        * np.exp(-rate * time)
        * (1 + float(detector.stray_electrons))
    )
    events = events.assign(charge=events.photons / light, time=time / full)
    events = in_lines(events[events.good], "charge")
    if missing := sorted(set(electrons or ()) - set(events.source)):
        raise InputError(f"{missing[0]}: the number of electrons is given, but the events form no line; leave it out")
    if events.empty:
        return Charge(unchanged, np.zeros(0, int), False)

    basis = _Basis.of(detector)
    terms, sources = basis(events.x_s2.to_numpy(), events.y_s2.to_numpy()), pd.get_dummies(events.source, dtype=float)
    centre, charge = terms.mean(axis=0), events.charge.to_numpy(float)
    spread = events.groupby("source").charge.transform(lambda each: np.log(each).std()).to_numpy()
    has_lifetime = (
        spread**-2 * (events.time - events.groupby("source").time.transform("mean")) ** 2
    ).sum() > WORST_LIFETIME_ERROR**-2
    design = np.column_stack([terms - centre, -events.time * has_lifetime, sources])
    fit = regression(design, charge, sources.to_numpy(), basis.prior(sources.shape[1]))

    plane, count = Plane.of(detector), terms.shape[1]
    fine, residual = _fine_structure(plane, events, fit)
    x, y = np.meshgrid(*basis.axes, indexing="ij")
    log = np.array([(basis(*row) - centre) @ fit.coefficients[:count] for row in zip(x, y, strict=True)])
    log += map_coordinates(fine, (np.array([x, y]) / plane.extent + 1) * (plane.nodes - 1) / 2, order=1, mode="nearest")
    values = light_yield_at(detector, x, y) / float(detector.photons_per_electron) * np.exp(log)

    level, level_variance = _level(fit, count + 1, list(sources), electrons)
    variance = np.mean(np.sum(design[:, :count] @ fit.covariance[:count, :count] * design[:, :count], axis=1))
    unresolved, sd = _neighbours_covariance(events, residual, fit.weight, NEIGHBOURS_WITHIN * float(detector.pitch))
    error = np.sqrt(expected_square(unresolved + variance, sd) + variance + level_variance)
    changes = {
        "photons_per_electron": detector.photons_per_electron * np.exp(level),
        "yield_error": min(error, MOST_ERROR),
    }
    if has_lifetime:
        rate_sd = fit.covariance[count, count] ** 0.5 / full
        rate = np.clip(rate + fit.coefficients[count] / full, rate_sd / 10, (MOST_LIFETIMES - 1) / full)
        changes |= {"electron_lifetime": 1 / rate, "lifetime_error": rate_sd / rate}
    grid = Grid.of(values[..., None], [axis[0] for axis in basis.axes], [axis[-1] for axis in basis.axes])
    detector = replace(
        detector, light_yield=grid, yield_at_s2=True, **{name: np.float32(value) for name, value in changes.items()}
    )
    return Charge(detector, events.index.to_numpy(), has_lifetime)


class _Basis(NamedTuple):
    """`log_top` is the logarithm of the top array's light, on the `axes`."""

    radius: float
    pitch: float
    axes: list[np.ndarray]
    log_top: np.ndarray

    @staticmethod
    def of(detector: Detector) -> "_Basis":
        table, top = detector.pattern, detector.tubes.n_top
        assert isinstance(table, Grid)
        log_top = np.log(np.asarray(table.values) @ np.asarray(detector.tubes.efficiency[:top]))
        return _Basis(float(detector.radius), float(detector.pitch), table.axes(), log_top)

    def __call__(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        # The box of the cosines is wider than the disc, so that the map may still slope at the wall.
        along_x, along_y = (np.cos(np.outer(np.pi * (w / self.radius / 2.6 + 0.5), np.arange(ORDERS))) for w in (x, y))
        cosines = (along_x[:, :, None] * along_y[:, None]).reshape(len(x), -1)[:, _ORDER]
        wall = np.exp(np.minimum(np.hypot(x, y) - self.radius, 0)[:, None] / (WALL_LENGTHS * self.pitch))
        index = [(w - axis[0]) / (axis[1] - axis[0]) for w, axis in zip((x, y), self.axes, strict=True)]
        return np.column_stack([cosines, wall, map_coordinates(self.log_top, index, order=1, mode="nearest")])

    @staticmethod
    def prior(sources: int) -> Prior:
        """Of these terms, then of the attenuation and each source's level, which are all but free."""
        bands = np.split(_WAVE_NUMBER[_ORDER], np.searchsorted(_WAVE_NUMBER[_ORDER], BANDS, "right"))
        cosines = [(1 / band, 0.05, 1e-4, 1.0) for band in bands]
        free = np.ones(1 + sources), 100.0, 100.0, 100.0
        return Prior.of(*cosines, (np.ones(len(WALL_LENGTHS)), 0.05, 1e-3, 1.0), (np.ones(1), 0.5, 1e-3, 2.0), free)


_WAVE_NUMBER = np.hypot(*np.divmod(np.arange(ORDERS**2), ORDERS))
_ORDER = np.argsort(_WAVE_NUMBER, kind="stable")[1:]


def _fine_structure(plane: Plane, events: pd.DataFrame, fit: Regression) -> tuple[np.ndarray, np.ndarray]:
    """Its logarithm on the plane, and the residuals that it leaves."""
    cells = plane.cells(events.x_s2.to_numpy(), events.y_s2.to_numpy())
    scores = fit.weight * fit.residual
    values = plane.filtered(cells, scores, plane.excess_power(cells, scores) != 0)
    change = values.ravel()[cells]
    size = change @ scores / (fit.weight @ change**2 + 1e-30)
    return size * values, fit.residual - size * change


def _level(fit: Regression, first: int, sources: list[str], electrons: dict[str, float] | None) -> tuple[float, float]:
    """The logarithm of the light of an electron against the detector's, and its variance, which includes what the
    sources disagree by."""
    if electrons is None:
        return 0.0, 0.0
    levels = fit.coefficients[first:] - np.log([electrons[name] for name in sources])
    if np.ptp(levels) > MOST_DISAGREEMENT:
        low, high = sources[levels.argmin()], sources[levels.argmax()]
        raise InputError(
            f"an electron of {high} gives {np.exp(np.ptp(levels)):.3g} times the light of one of {low}; "
            "give each sample's own number of electrons, in the same order"
        )
    return levels.mean(), levels.var() + fit.covariance[first:, first:].mean()


def _neighbours_covariance(
    events: pd.DataFrame, residual: np.ndarray, weight: np.ndarray, distance: float
) -> tuple[float, float]:
    """With its standard error. It is the variance of what the map misses, since a line's own width differs from one
    event to the next."""
    first, second = KDTree(events[["x_s2", "y_s2"]]).query_pairs(distance, output_type="ndarray").T
    pair = weight[first] * weight[second]
    information = pair.sum() + weight.mean() ** 2
    return pair @ (residual[first] * residual[second]) / information, information**-0.5

"""The scatter of the areas around the fit, which gives each tube's gain and afterpulses, and the model error.

A gain g multiplies the n-th cumulant of a tube's area by gⁿ, and an efficiency only by g. Afterpulses raise the third
and the fourth far more than the second. The model error shows in the brightest tubes.
"""

from typing import NamedTuple

import jax
import numpy as np
from numpy.polynomial import polynomial
from scipy.stats import truncnorm

from jaxtpc.calibration.light.model import EventFit
from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.tubes import Tubes, afterpulse_cumulants

BRIGHT_ENOUGH = 4.0  # pe, plus as many times the threshold's square: thresholds shape the scatter of dimmer tubes
DIM_ENOUGH = 0.05  # the model error's variance over the rest, under which a tube shows its own noise
MOST_PULL = 7.0
AFTERPULSE_AREAS = np.geomspace(1, 30, 24)  # pe
SIGNIFICANT = 5.0  # standard deviations
GAIN_PRIOR_SD, SHARE_PRIOR_SD = 0.3, 0.5


class Scatter(NamedTuple):
    """Each tube's second to fourth cumulant over its mean, as (3, tubes); their variances; and the correlation of
    the three."""

    ratios: np.ndarray
    variances: np.ndarray
    correlation: np.ndarray


class Afterpulses(NamedTuple):
    """Each tube's share with its standard error, and the area (pe) of one."""

    share: np.ndarray
    share_sd: np.ndarray
    area: float


def model_error(fits: EventFit, even: float, diffuse: float, top: int) -> tuple[float, float]:
    """The square of the even model error, which may come out negative, and its standard error, by weighted regression of
    the squared residuals. The diffuse error keeps its proportion. The tubes that fix the position count most."""
    area, mean, variance = (field[:, :top] for field in (fits.area, fits.mean, fits.variance))
    effect = mean * (mean + (diffuse / even) ** 2 * mean.mean(axis=1, keepdims=True))
    total = variance + even**2 * effect + 1e-9
    weight = (fits.slope_x**2 + fits.slope_y**2) * effect / total**2 * (mean > BRIGHT_ENOUGH)
    excess = np.minimum((area - mean) ** 2, MOST_PULL**2 * total) - fits.dof * variance
    norm = np.sum(weight * fits.dof * effect, dtype=float) + 1e-30
    return np.sum(weight * excess, dtype=float) / norm, np.sqrt(
        2 * np.sum((weight * fits.dof * total) ** 2, dtype=float)
    ) / norm + 1e-12


def expected_square(square: float, sd: float) -> float:
    """The posterior mean of a square, given that it is not negative."""
    return float(truncnorm.mean(-square / sd, np.inf, square, sd))


def scatter_of(detector: Detector, fits: EventFit, error: float) -> Scatter:
    """From Hermite polynomials of the pulls, whose means are, to first order, the standardised cumulants."""
    tubes, top = jax.device_get(detector.tubes), detector.tubes.n_top
    bottom_mean, bottom_dof = _bottom_expectation(fits, top, float(detector.radius))
    mean, dof = np.hstack([fits.mean[:, :top], bottom_mean]), np.hstack([fits.dof, bottom_dof])
    variance = fits.variance * mean / np.maximum(fits.mean, 1e-9)
    total = dof * (variance + (error * mean) ** 2 * (np.arange(len(tubes)) < top)) + 1e-9
    pull = (fits.area - mean) / np.sqrt(total)
    used = (mean > BRIGHT_ENOUGH * (1 + tubes.threshold**2)) & ((error * mean) ** 2 < DIM_ENOUGH * variance)
    used &= (dof > 0.4) & (abs(pull) < MOST_PULL)

    second = np.asarray(tubes.dispersion + tubes.afterpulse_dispersion)
    unit, pull = (
        np.where(used, dof * mean / total, 0),
        np.where(used, pull, 0),
    )  # the standardised cumulant for a ratio of 1
    step, square = dof / np.sqrt(total), pull**2
    units = np.stack([unit, unit * step, unit * step**2])
    scores = units * np.stack([square - 1, pull * (square - 3), square * (square - 6) + 3])
    norm = np.sum(units**2, axis=1, dtype=float) + 1e-12
    ratios = scores.sum(axis=1, dtype=float) / norm + np.pad(second[None], [(0, 2), (0, 0)])
    # One covariance for all tubes, since a tube's own would rise and fall with its estimates.
    flat = scores.reshape(3, -1) / np.sqrt(norm.sum(axis=1, keepdims=True)).astype("f")
    covariance = np.float64(flat @ flat.T)
    spread = np.maximum(np.diag(covariance), [2, 6, 24])
    correlation = covariance / np.sqrt(np.outer(spread, spread))
    np.fill_diagonal(correlation, 1)
    return Scatter(ratios, spread[:, None] / norm, correlation)


def afterpulses_of(detector: Detector, scatter: Scatter) -> Afterpulses | None:
    """None if the tubes show none. Each tube's share is drawn towards the mean by as much as its error warrants.

    Stray electrons skew the top tubes' areas too, so where there are any, the bottom array alone decides.
    """
    tubes, ratios = jax.device_get(detector.tubes), scatter.ratios
    deciding = np.arange(len(tubes)) >= (tubes.n_top if detector.stray_electrons > 0 else 0)
    fits = [_fitted_shares(tubes, scatter, area) for area in AFTERPULSE_AREAS]
    prior = np.log(AFTERPULSE_AREAS / tubes.afterpulse_area) ** 2
    best = np.argmin([chi2[deciding].sum() for *_, chi2 in fits] + prior)
    share, variance, _ = fits[best]
    variance = np.where(deciding & np.isfinite(ratios).all(axis=0), variance, 1e6)
    shrunk, sd, mean, mean_sd = _shrunk(share, variance, np.ones((1, len(share))), np.zeros(1), np.ones(1))
    if mean[0] < SIGNIFICANT * mean_sd[0] and (share / variance**0.5).max() < SIGNIFICANT + 1:
        return None
    return Afterpulses(shrunk.clip(0, 1), sd, float(AFTERPULSE_AREAS[best]))


def log_gains(tubes: Tubes, scatter: Scatter, old: np.ndarray, log_factor: np.ndarray) -> np.ndarray:
    """The logarithm of each tube's area for a true pe, against the start's, where the `scatter` was measured with the
    `old` ones. It is expected to be a common level plus a common share of the tube's factor."""
    second = np.asarray(tubes.dispersion + tubes.afterpulse_dispersion)
    measured = old + np.log(np.clip(scatter.ratios[0] / second, 0.5, 2))
    design = np.stack([np.ones_like(old), log_factor])
    return _shrunk(
        measured, scatter.variances[0] / second**2, design, np.array([0, 1]), np.array([GAIN_PRIOR_SD, SHARE_PRIOR_SD])
    )[0]


def _shrunk(
    values: np.ndarray, variances: np.ndarray, design: np.ndarray, prior: np.ndarray, prior_sd: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The random-effects model, values ~ N(coefficients · design, spread² + variances), with the spread by maximum
    likelihood. It gives the posterior means and errors of the values, and those of the coefficients."""

    def at(spread: float) -> tuple[float, tuple[np.ndarray, ...]]:
        weight = 1 / (variances + spread**2)
        covariance = np.linalg.inv(design * weight @ design.T + np.diag(prior_sd**-2.0))
        coefficients = covariance @ (design @ (weight * values) + prior / prior_sd**2)
        residual, kept = values - coefficients @ design, spread**2 * weight
        common = np.sum(design * (covariance @ design), axis=0)
        found = values - (1 - kept) * residual, np.sqrt(kept * variances + (1 - kept) ** 2 * common)
        return np.sum(weight * residual**2 - np.log(weight)), (*found, coefficients, np.diag(covariance) ** 0.5)

    return min(map(at, np.geomspace(1e-4, 0.5, 25)), key=lambda found: found[0])[1]


def _fitted_shares(tubes: Tubes, scatter: Scatter, area: float) -> tuple[np.ndarray, ...]:
    """Each tube's share of afterpulses of this area, its variance, and the χ², with the tube's gain free. The fit is
    linear about the tubes' common share, so that no tube's weight depends on its own estimate."""
    moments, powers = np.asarray(tubes.photon_moments(), float), np.arange(1, 4)
    whitening = np.linalg.inv(np.linalg.cholesky(scatter.correlation)) / scatter.variances.T[:, None] ** 0.5

    def predicted(log_gain: float, share: float) -> np.ndarray:
        return np.exp(powers * log_gain) * np.array(afterpulse_cumulants(moments, share, area))

    common, step = np.zeros(2), 1e-5
    for _ in range(3):
        slopes = (
            whitening
            @ np.transpose([predicted(*common + step * along) - predicted(*common) for along in np.eye(2)])
            / step
        )
        residual = whitening @ (scatter.ratios.T - predicted(*common))[..., None]
        covariance = np.linalg.inv(slopes.mT @ slopes + 1e-3 * np.eye(2))
        change = covariance @ slopes.mT @ residual
        found = common + change[..., 0]
        common = np.average(found, axis=0, weights=1 / covariance[:, 1, 1]).clip([-1, 0], 1)
    return found[:, 1], covariance[:, 1, 1], np.sum((residual - slopes @ change) ** 2, axis=(1, 2))


def _bottom_expectation(fits: EventFit, top: int, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """The bottom tubes' means and degrees of freedom, for their own total and a cubic in the position."""
    area, even = fits.area[:, top:], fits.mean[:, top:]
    even = even * (area.sum(axis=1, keepdims=True) / (even.sum(axis=1, keepdims=True) + 1e-9))
    terms = polynomial.polyvander2d(fits.normal.x / radius, fits.normal.y / radius, [3, 3]).astype("f")
    weighted = terms * even.sum(axis=1, keepdims=True) / (even.sum() + 1e-9)
    ratio = np.where(even > 0, area / (even + 1e-9), 1)
    coefficients = np.linalg.lstsq(np.float64(weighted.T @ terms), weighted.T @ ratio)[0]
    return even * np.maximum(terms @ coefficients.astype("f"), 0), np.full_like(area, 1 - 1 / max(area.shape[1], 1))

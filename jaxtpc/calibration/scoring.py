"""The fit of the tubes and the light map: an immutable state, and one `step` of Fisher scoring."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtpc.calibration.correction import TERMS, CorrectedPattern, tabulated
from jaxtpc.calibration.marginal import FittedEvent, ScoreAndFisher, fit_event, score_and_fisher
from jaxtpc.calibration.noise import VarianceModel, refitted
from jaxtpc.detector.api import Detector
from jaxtpc.detector.files.config import MOST_ERROR
from jaxtpc.detector.physics.strays import with_pattern
from jaxtpc.detector.physics.tubes import MAX_THRESHOLD
from jaxtpc.parallel.events import Chunk, map_events
from jaxtpc.parallel.programs import run
from jaxtpc.reconstruction.events import Event

CHUNK = 128
MIN_P_VALUE, MAX_REJECTED_SHARE = 1e-4, 0.25  # events under this p-value are left out, up to this share of them
MAX_STEP = 0.5  # in the logarithm of the light
# The factors and the radial terms go first: thresholds and the wall would otherwise stand in for them.
INITIAL_PRIOR_SD, MIN_PRIOR_SD = np.array([0.3, 0.01, 1, 0.01, 0.01]), 0.003
TERM_SIZE = 1 / (TERMS[:, 1:].clip(1).prod(axis=1)) ** 1.5  # higher orders are expected to be smaller


class State(NamedTuple):
    """`parameters` are the logarithms of the top tubes' factors, the changes of their thresholds (pe), and the
    pattern's coefficients. Their prior is normal, with a `prior_sd` for each kind, fitted by empirical Bayes."""

    start: Detector
    parameters: np.ndarray
    bottom: np.ndarray  # the logarithms of the bottom tubes' factors
    top_fraction: float
    noise: VarianceModel
    prior_sd: np.ndarray
    covariance: np.ndarray
    model_error_variance: float = 0.0  # the square of the model error that stands for that covariance
    max_model_error: float = 0.03  # while the map is far off, the bright tubes must determine the position
    step_size: float = 1.0
    last_step: np.ndarray | float = 0.0
    distance: float = np.inf  # of the last step, in standard errors

    @property
    def log_factors(self) -> np.ndarray:
        """Of each tube's mean area, against the start's."""
        return np.concatenate([self.parameters[: self.start.tubes.n_top], self.bottom])

    def detector(self, excess: float) -> Detector:
        """With a model error of √`excess`."""
        tubes, top, noise = self.start.tubes, self.start.tubes.n_top, self.noise
        factor, threshold, coefficients = np.split(self.parameters.astype("f"), [top, 2 * top])
        gain = np.concatenate([noise.share * factor, self.bottom])
        tubes = replace(
            tubes,
            area_scale=tubes.area_scale * np.exp(noise.level + gain, dtype="f"),
            efficiency=tubes.efficiency * np.exp(self.log_factors - gain, dtype="f"),
            threshold=jnp.clip(tubes.threshold + np.pad(threshold.round(4), (0, len(self.bottom))), 0, MAX_THRESHOLD),
            model_error=jnp.float32(min(max(excess, 0) ** 0.5, MOST_ERROR)),
        )
        scaled = replace(
            self.start,
            tubes=tubes,
            top_fraction=jnp.float32(self.top_fraction),
            photons_per_electron=self.start.photons_per_electron * np.exp(-noise.level, dtype="f"),
        )
        return with_pattern(scaled, CorrectedPattern(self.start, jnp.asarray(coefficients)))


def init(start: Detector, log_factors: np.ndarray) -> State:
    top = start.tubes.n_top
    parameters = np.concatenate([log_factors[:top], np.zeros(top + len(TERMS))])
    prior_sd = INITIAL_PRIOR_SD
    return State(
        start, parameters, log_factors[top:], float(start.top_fraction), VarianceModel(), prior_sd, np.zeros(0)
    )


def assess(detector: Detector, events: Event) -> FittedEvent:
    detector = jax.device_put(detector)
    return map_events(fit_event, (detector, tabulated(detector)), events, np.arange(len(events.row)), Chunk(CHUNK))


def well_fitted(fitted: FittedEvent) -> np.ndarray:
    """Which events count. Double scatters and noise do not."""
    p_value = np.nan_to_num(fitted.p_value, nan=-1)
    return (p_value >= max(min(MIN_P_VALUE, np.quantile(p_value, MAX_REJECTED_SHARE)), 0)) & np.isfinite(
        np.asarray(fitted.answer["x"])
    )


def step(state: State, events: Event) -> State:
    """One damped step of Fisher scoring, θ += (I + Λ)⁻¹ (s - Λ θ), for the score s, the Fisher information I and the
    prior's precision Λ.

    Λ is then updated to raise the marginal likelihood (MacKay, Neural Comput. 4, 415), and the variance model and
    the bottom array are refitted.
    """
    detector = jax.device_put(state.detector(np.clip(state.noise.excess, MIN_PRIOR_SD**2, state.max_model_error**2)))
    fitted = assess(detector, events)
    good, top = well_fitted(fitted), detector.tubes.n_top
    fitted = jax.tree.map(lambda field: field[good], fitted)
    sums = _summed_score_and_fisher(detector, fitted, events.depth[good])

    kinds = np.concatenate([np.repeat([0, 1], top), 2 + TERMS[:, 0]])
    size = np.concatenate([np.ones(2 * top), TERM_SIZE])
    precision = (state.prior_sd[kinds] * size) ** -2
    curvature = _positive(sums.curvature) + np.diag(precision)
    covariance = np.linalg.inv(curvature)
    change = covariance @ (sums.gradient - precision * state.parameters)
    # The wall is a stiff barrier that the curvature sees only once it is hit, so a step back halves the step size.
    step_size = (
        state.step_size / 2 if np.sum(change @ curvature * state.last_step) < 0 else min(1.3 * state.step_size, 1)
    )
    parameters = state.parameters + change * min(step_size, MAX_STEP / abs(change).max())

    # MacKay's update: a kind's prior variance is Σθ² over its effective number of parameters.
    determined = np.bincount(kinds, 1 - precision * np.diag(covariance))
    prior_sd = np.sqrt(np.bincount(kinds, (parameters / size) ** 2) / np.maximum(determined, 1e-3))
    noise = refitted(state.noise, fitted, state.parameters[:top])
    return state._replace(
        parameters=parameters,
        noise=noise,
        prior_sd=np.clip(prior_sd, np.maximum(state.prior_sd / 2, MIN_PRIOR_SD), np.minimum(1.6 * state.prior_sd, 3)),
        covariance=covariance,
        model_error_variance=np.sum(covariance * sums.leverage) / good.sum(),
        max_model_error=min(1.15 * state.max_model_error, MOST_ERROR),
        step_size=step_size,
        last_step=change,
        distance=max(step_size, 0.25) * (change @ curvature @ change) ** 0.5,
        **_bottom_array(state, fitted),
    )


def _summed_score_and_fisher(detector: Detector, fitted: FittedEvent, depth: jax.Array) -> ScoreAndFisher:
    total = ScoreAndFisher(0.0, 0.0, 0.0)  # type: ignore[arg-type]
    for start in range(0, len(depth), CHUNK):
        rows = np.arange(start, start + CHUNK)
        chunk = jax.tree.map(lambda field, rows=rows: field[rows % len(depth)], (fitted, depth))
        part = run(score_and_fisher, detector, *chunk, (rows < len(depth)).astype("f"))
        total = jax.tree.map(lambda whole, some: whole + np.asarray(some, float), total, part)
    return total


def _positive(curvature: jax.Array) -> np.ndarray:
    """Without the negative eigenvalues that rounding leaves in unconstrained directions."""
    values, vectors = np.linalg.eigh(curvature)
    return (vectors * np.maximum(values, 0)) @ vectors.T


def _bottom_array(state: State, fitted: FittedEvent) -> dict:
    """It is lit evenly, so its tubes' factors are their summed areas over those expected."""
    top = state.start.tubes.n_top
    area, mean = (field.sum(axis=0, dtype=float) for field in (fitted.area, fitted.mean))
    if not (live := mean[top:] > 0).any():
        return {}
    bottom = state.bottom + np.log(np.maximum(area[top:], 1) / np.maximum(mean[top:], 1))
    common = bottom[live].mean()
    odds = state.top_fraction / (1 - state.top_fraction) * area[:top].sum() / mean[:top].sum() / np.exp(common)
    return {"bottom": np.where(live, bottom - common, 0), "top_fraction": odds / (1 + odds)}

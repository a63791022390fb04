"""The fit of the tubes and the light map: an immutable state, and one `step` of Fisher scoring."""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.stats import chi2

from jaxtpc.calibration.light import noise
from jaxtpc.calibration.light.equations import TUBE_KINDS, information, score
from jaxtpc.calibration.light.model import EventFit, fit_event
from jaxtpc.calibration.light.state import SATURATION, State
from jaxtpc.calibration.light.terms import OWN
from jaxtpc.calibration.priors import covariance_of
from jaxtpc.parallel.events import Chunk, map_events
from jaxtpc.reconstruction.events import Event

CHUNK = Chunk(32, 16)
MIN_P_VALUE, LEAST_BAD_RATIO, MAX_REJECTED_SHARE = 1e-4, 2.0, 0.25
MAX_STEP = 0.7  # in the logarithm of the light
# Tubes that are misplaced together move the positions unseen: by this share of what their own terms undo.
UNSEEN_SHIFT = 0.4
# The first steps find the map's scale, while the narrow priors still hold its shape. The later ones keep that scale.
FREE_STEPS, ANCHORING = 4, 0.02
LEAST_ERROR = 0.002
ROUGH_DIFFUSE = 1.7  # the diffuse error over the even one, while the map is far off


class Sample(NamedTuple):
    """Events, and the positions (cm) from which their next fit starts."""

    events: Event
    x: Any
    y: Any


def fitted(state: State, sample: Sample, rough: bool = False) -> tuple[EventFit, np.ndarray]:
    """Each event's fit, and whether it is good. Double scatters and noise are not, up to a share of all."""
    errors = np.float32([state.error, rough * ROUGH_DIFFUSE * state.error])
    shared = jax.device_put((state.light_map(), errors))
    fits = map_events(fit_event, shared, tuple(sample), np.arange(len(sample.x)), CHUNK)
    dof = np.maximum(fits.dof.sum(axis=1), 1)
    ratio = np.nan_to_num(fits.square_pull.sum(axis=1) / dof, nan=np.inf, posinf=np.inf)
    usual_dof = np.median(dof[np.isfinite(dof)])
    chance = chi2.isf(MIN_P_VALUE, usual_dof) / chi2.median(usual_dof)
    usual, most = np.quantile(ratio, [0.5, 1 - MAX_REJECTED_SHARE], method="nearest")
    good = ratio <= max(max(chance, LEAST_BAD_RATIO) * max(usual, 1), most)
    return fits, good & np.isfinite(fits.information.sum(axis=1) + fits.mean.sum(axis=1))


def step(state: State, fits: EventFit, rough: bool, renew: bool) -> State:
    """θ += (I + Λ)⁻¹ (s - Λ θ), for the score s, the Fisher information I and the prior's precision Λ. A `rough` step
    moves only the factors and the shared terms. Unless told to `renew` it, I is the last one, rescaled."""
    light_map, known, precision = jax.device_put(state.light_map()), state.information, state.prior.precision
    if renew or known is None:
        free = state.rough_parameters if rough else np.arange(len(precision))
        known = information(light_map, state.reach, fits, free, ANCHORING * (state.steps >= FREE_STEPS))
    free, gradient = known.free, score(light_map, state.reach, fits) - precision * state.parameters
    covariance = covariance_of(known.matrix * (fits.information.sum(dtype=float) / known.total), precision[free])
    change, variances = np.zeros_like(precision), 1 / precision
    change[free], variances[free] = covariance @ gradient[free], np.diag(covariance)
    parameters = state.parameters + change * min(1, MAX_STEP / abs(change[:SATURATION]).max())

    top, sideways = state.start.tubes.n_top, known.sideways[:512]
    own = (top * (len(TUBE_KINDS) - len(OWN)) <= free) & (free < top * len(TUBE_KINDS))
    unseen = UNSEEN_SHIFT * np.std(sideways[:, own] @ parameters[free][own])
    mean = np.asarray(state.start.tubes.alive[:top]) / np.sum(
        state.start.tubes.alive[:top], dtype=float
    )  # only differences are measured
    square, _ = noise.model_error(fits, state.error, rough * ROUGH_DIFFUSE * state.error, top)
    return state._replace(
        parameters=parameters,
        steps=state.steps + 1,
        prior=state.prior.updated(parameters, variances),
        variances=variances,
        information=known,
        error=max(max(square, 0) ** 0.5, state.error / 2, LEAST_ERROR),
        position_variance=float(np.median(np.sum(sideways @ covariance * sideways, axis=1)) + unseen**2),
        mean_light=np.asarray(fits.collection.mean(axis=0)),
        factor_variances=np.diag(covariance)[:top]
        - 2 * covariance[:top, :top] @ mean
        + mean @ covariance[:top, :top] @ mean,
        improvement=float(change @ gradient / 2),
        **_bottom_array(state, fits),
    ).within_bounds()


def with_noise(state: State, fits: EventFit) -> State:
    """With the gains and afterpulses that the scatter shows."""
    detector, top = state.detector(), state.start.tubes.n_top
    scatter = noise.scatter_of(detector, fits, state.error)
    state = state._replace(afterpulses=noise.afterpulses_of(detector, scatter))
    gains = noise.log_gains(state.detector().tubes, scatter, state.log_gains, state.log_factors)
    return state._replace(
        log_gains=np.concatenate([gains[:top], state.bottom + np.mean(gains[:top] - state.log_factors[:top])])
    )


def _bottom_array(state: State, fits: EventFit) -> dict:
    """It is lit evenly, so its tubes' factors are their summed areas over those expected."""
    top = state.start.tubes.n_top
    area, mean = (field.sum(axis=0, dtype=float) for field in (fits.area, fits.mean))
    if not (live := mean[top:] > 0).any():
        return {}
    change = np.log(np.maximum(area[top:], 1) / np.maximum(mean[top:], 1))
    common = (state.bottom + change)[live].mean()
    change = np.where(live, change - common, 0)
    odds = state.top_fraction / (1 - state.top_fraction) / np.exp(common)
    return {
        "bottom": state.bottom + change,
        "log_gains": state.log_gains + np.pad(change, (top, 0)),
        "top_fraction": odds / (1 + odds),
    }

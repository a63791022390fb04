"""The order in which the light is fitted: roughly on some of the events, and then in full on all."""

import jax
import numpy as np

from jaxtpc.calibration.assessment import assess
from jaxtpc.calibration.light.fit import Sample, fitted, step, with_noise
from jaxtpc.calibration.light.model import EventFit
from jaxtpc.calibration.light.state import State
from jaxtpc.calibration.light.table import with_table
from jaxtpc.errors import InputError
from jaxtpc.parallel import Progress
from jaxtpc.reconstruction.pattern.fit import FEW_TUBES

ROUGH_EVENTS, FEWEST_ROUGH_ROUNDS, MOST_ROUGH_ROUNDS = 2048, 6, 30
FEWEST_ROUNDS, MOST_ROUNDS = 5, 12
RENEWED = 0, 2, 5, 8  # the rounds that compute the information
SHADOW_ROUNDS, SATURATION_ROUND = (1, 2, 3), 2
CONVERGED = 0.02  # the gain in log posterior that a step promises, for each event
LEAST_BRIGHTNESS_RANGE = 2.5  # among the events, that can show saturation
OUTLIER_RATIO = 8.0  # times the usual tube's squared pull


def fitted_light(state: State, sample: Sample, advance: Progress) -> tuple[State, EventFit, np.ndarray]:
    """The last state, and its fits of the good events, with their rows."""
    total = np.nansum(sample.events.area, axis=1)
    if np.subtract(*np.log(np.quantile(total, [0.97, 0.03]))) < np.log(LEAST_BRIGHTNESS_RANGE):
        state = state.linear()  # saturation would look like a flatter peak
    state = _rough(state, sample, advance)
    sample = _searched(state, sample)
    for count in range(MOST_ROUNDS):
        fits, good, sample = _refitted(state, sample)
        state = _without_outliers(state, fits)
        if (
            count in SHADOW_ROUNDS
            and state.start.tubes.n_top > FEW_TUBES
            and (count == SHADOW_ROUNDS[0] or state.shadows.height)
        ):
            state = state._replace(shadows=state.shadows.refitted(state.start, fits))
            fits, good, sample = _refitted(state, sample) if state.shadows.height else (fits, good, sample)
        state = step(state, fits, rough=False, renew=count in RENEWED)
        state = state if count % 2 else with_noise(state, fits)
        state = state.without_doubtful_saturation() if count >= SATURATION_ROUND else state
        advance(1)
        if count + 1 >= FEWEST_ROUNDS and state.improvement < CONVERGED * len(good):
            break
    fits, good, _ = _refitted(state, sample)
    return state, fits, np.flatnonzero(good)


def _rough(state: State, sample: Sample, advance: Progress) -> State:
    rows = np.unique(np.linspace(0, len(sample.x) - 1, ROUGH_EVENTS).astype(int))
    sample = jax.tree.map(lambda field: field[rows], sample)
    for count in range(MOST_ROUGH_ROUNDS):
        fits, _, sample = _refitted(state, sample, rough=True)
        state = step(state, fits, rough=True, renew=True)
        state = _without_outliers(state, fits) if count >= FEWEST_ROUGH_ROUNDS // 2 else state
        advance(1)
        if count + 1 >= FEWEST_ROUGH_ROUNDS and state.improvement < CONVERGED * len(rows) / 4:
            break
    return state


def _searched(state: State, sample: Sample) -> Sample:
    """At the best positions on the whole disc. A better map may favour another peak, above all under few tubes."""
    found = assess(with_table(state.light_map()), sample.events)
    return sample._replace(x=found.x_s2, y=found.y_s2)


def _refitted(state: State, sample: Sample, rough: bool = False) -> tuple[EventFit, np.ndarray, Sample]:
    """The fits of the good events, which those are, and the sample at its new positions."""
    if state.start.tubes.n_top <= FEW_TUBES:
        sample = _searched(state, sample)
    fits, good = fitted(state, sample, rough)
    if not good.any():
        raise InputError("no event can be fitted; check the detector, and the order of the channels")
    x, y = (np.where(np.isfinite(new), new, old) for new, old in zip(fits.normal[:2], sample[1:], strict=True))
    return jax.tree.map(lambda field: field[good], fits), good, sample._replace(x=x, y=y)


def _without_outliers(state: State, fits: EventFit) -> State:
    """A top tube whose area does not follow the light, such as a noisy one or a wrong cable, counts as dead."""
    square, live = np.minimum(fits.square_pull, 100).mean(axis=0), fits.information.any(axis=0)
    outliers = (square > OUTLIER_RATIO * np.median(square[live])) & (square > square.max() / 2) & (live.sum() > 4)
    return state._replace(start=state.start.with_dead(np.flatnonzero(outliers))) if outliers.any() else state

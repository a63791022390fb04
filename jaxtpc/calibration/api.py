"""`calibrate`: check the events, find the dead tubes, run the fit, and report what it could not determine."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxtpc.calibration import scoring
from jaxtpc.calibration.correction import tabulated
from jaxtpc.calibration.marginal import FittedEvent
from jaxtpc.calibration.result import Calibration, event_table, tube_table
from jaxtpc.calibration.selection import selected
from jaxtpc.calibration.yield_map import light_yield_at, line_of, with_yield_map
from jaxtpc.detector.api import Detector
from jaxtpc.errors import InputError
from jaxtpc.parallel import Progress
from jaxtpc.parallel.devices import single_precision
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.pattern.fit import FEW_TUBES

FEWEST_ROUNDS, MOST_ROUNDS, CONVERGED = 8, 60, 0.5
OUTLIER_CHI2_RATIO = 8.0  # times the usual squared residual
# The fit absorbs part of a map's error: from none to 10%, in maps that are smooth over 1 to 20 cm.
MODEL_ERROR_INFLATION = 1.03
MAX_FACTOR_ERROR = 0.05
MAX_NONUNIFORMITY = 5.0  # standard deviations


def calibrate(
    events: Any, detector: Detector | str | Path = "xenon1t", *, electrons: float | None = None, seed: int = 0
) -> Calibration:
    """Fit the detector to the events of a uniform source, whose positions are unknown.

    `events` are as for `reconstruct`, or a list of such samples. `electrons`, the mean number that a source of
    fixed energy makes, sets the absolute light yield. Of more than 20,000 events, `seed` chooses that many.
    """
    several = isinstance(events, list | tuple) and len(events) > 0 and np.ndim(events[0]) != 1
    samples = {f"sample {i}": [sample] for i, sample in enumerate(events)} if several else {"events": [events]}
    return calibrate_samples(samples, detector, electrons, seed)


@single_precision
def calibrate_samples(
    samples: Mapping[str, Iterable[Any]],
    detector: Detector | str | Path,
    electrons: float | None,
    seed: int,
    field: str | None = None,
    progress: Progress | None = None,
) -> Calibration:
    """`calibrate` for samples with names, which its errors give. Each comes in pieces."""
    start = Detector.load(detector)
    selection = selected(samples, start, electrons, seed, field)
    events, source, state = selection.events, selection.source, scoring.init(selection.detector, selection.log_factors)
    before = scoring.assess(
        scoring.init(start, np.zeros(len(start.tubes))).detector(float(start.tubes.model_error) ** 2), events
    )
    state = _converged(state, events, progress)
    while outliers := _outlier_tubes(state, events):
        state = _converged(state._replace(start=state.start.with_dead(outliers)), events, progress)

    fitted = state.detector(MODEL_ERROR_INFLATION**2 * state.noise.expected_excess + state.model_error_variance)
    after = scoring.assess(fitted, events)
    table = event_table(after, source)
    line = table[scoring.well_fitted(after)].groupby("source").electrons.transform(line_of).astype(bool)
    calibrated = _with_yield(tabulated(fitted), table.loc[line.index[line]], electrons)
    x, y = table.x.to_numpy(), table.y.to_numpy()
    table["electrons"] *= light_yield_at(fitted, x, y) / light_yield_at(calibrated, x, y)
    tubes = tube_table(state, before, after)
    notes = [*selection.notes, *_undetermined(state, tubes, after, events, line.any(), electrons)]
    start = start.with_dead(np.flatnonzero(selection.masked))
    return Calibration(jax.device_put(calibrated), start, tubes, event_table(before, source), table, notes)


def _converged(state: scoring.State, events: Event, progress: Progress | None) -> scoring.State:
    for count in range(1, MOST_ROUNDS + 1):
        state = scoring.step(state, events)
        if progress:
            progress(1)
        if count >= FEWEST_ROUNDS and state.distance < CONVERGED:
            break
    return state


def _outlier_tubes(state: scoring.State, events: Event) -> list[int]:
    """The top tube, if any, whose area does not follow the light: a noisy one, or a wrong cable."""
    fitted, top = scoring.assess(state.detector(state.noise.excess), events), state.start.tubes.n_top
    variance = fitted.variance + max(state.noise.excess, 0) * fitted.top_mean**2 + 1
    reduced_chi2 = np.nanmean(np.minimum((fitted.area[:, :top] - fitted.top_mean) ** 2 / variance, 100), axis=0)
    live = np.asarray(state.start.tubes.alive[:top]) > 0
    return (
        [int(reduced_chi2.argmax())]
        if live.sum() > 4 and reduced_chi2.max() > OUTLIER_CHI2_RATIO * np.median(reduced_chi2[live])
        else []
    )


def _with_yield(detector: Detector, line: pd.DataFrame, electrons: float | None) -> Detector:
    if line.empty:
        if electrons is not None:
            raise InputError("the number of electrons is given, but the events form no line; leave it out")
        return detector
    means = line.groupby("source").electrons.transform("mean")
    if electrons is not None:
        if means.max() > 1.05 * means.min():
            raise InputError("the number of electrons is given, but the samples' lines differ; give one source")
        scale = np.float32(line.electrons.mean() / electrons)
        detector = replace(detector, photons_per_electron=detector.photons_per_electron * scale)
    return with_yield_map(
        detector, *(column.to_numpy(float) for column in (line.x, line.y, line.electrons / means - 1))
    )


def _undetermined(
    state: scoring.State,
    tubes: pd.DataFrame,
    after: FittedEvent,
    events: Event,
    has_line: bool,
    electrons: float | None,
) -> Iterator[str]:
    if state.distance >= CONVERGED:
        yield f"Anything for certain: the fit still moved by {state.distance:.1f} standard errors in its last round."
    if (left_out := 1 - scoring.well_fitted(after).mean()) > 0.05:
        yield f"Why {left_out:.0%} of the events fit no single S2. They were left out."
    if _nonuniformity(after, float(state.start.radius)) > MAX_NONUNIFORMITY:
        yield "The map near the wall, for certain: it rests on a uniform source, and the positions found are uneven."
    elif state.start.tubes.n_top <= FEW_TUBES:
        yield "Whether the source reaches the wall. With few tubes the map's scale rests on that, so cut no events."
    if imprecise := tubes.index[tubes.factor_sd > MAX_FACTOR_ERROR * tubes.factor].tolist():
        listed = ", ".join(map(str, imprecise[:20])) + (", ..." if len(imprecise) > 20 else ".")
        yield f"The factors of {len(imprecise)} tubes to better than {MAX_FACTOR_ERROR:.0%}: {listed}"
    if state.noise.excess < 2 * state.noise.excess_sd:
        limit = (max(state.noise.excess, 0) + 2 * state.noise.excess_sd) ** 0.5
        yield f"The map's own error, except that it is under {limit:.1%}. Brighter events would show it."
    if not has_line:
        yield "The light yield map, which needs a source of fixed energy. It is unchanged."
    if electrons is None:
        yield "The absolute charge, which needs the source's number of electrons. A typical tube is taken as right."
    elif not events.depth.any() and state.start.survival(state.start.drift_length) < 0.99:
        yield "The absolute charge, unless the source is at the surface: with no drift time, losses dim its light."
    yield "The distortion and the electron lifetime, which are unchanged." + (
        "" if events.depth.any() else " All events were taken to be at the surface: no drift time says otherwise."
    )


def _nonuniformity(fitted: FittedEvent, radius: float) -> float:
    """Pearson's χ² for equal counts in three rings of four sectors, with a 2% systematic error, in standard deviations
    from its mean of 11.
    """
    x, y = (fitted.answer[name][scoring.well_fitted(fitted)] for name in "xy")
    ring = np.minimum(3 * (x**2 + y**2) / radius**2, 2).astype(int)
    counts = np.bincount(4 * ring + 2 * (x > 0) + (y > 0), minlength=12)
    return (((counts - counts.mean()) ** 2 / (counts.mean() + (0.02 * counts.mean()) ** 2)).sum() - 11) / 22**0.5

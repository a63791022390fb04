"""The events that a calibration uses, and the tubes that are dead in them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import sunflower
from jaxtpc.detector.simulation.areas import expected_signal
from jaxtpc.errors import InputError, concerning
from jaxtpc.reconstruction.api import job_for
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.fields import named_fields
from jaxtpc.reconstruction.misfit import no_misfit

DIMMEST = 50.0  # pe in the top array; a dimmer event has no single peak to sum over
FEWEST_EVENTS, MOST_EVENTS = 100, 20_000
ABSURD_SHARE = 0.95  # of an event's light, in one tube
NEIGHBOURS_WITHIN = 2.5  # distances between tubes
DEAD_BELOW = 0.03  # of the area expected


class Selection(NamedTuple):
    """The events that are `timed` have a drift time. The `detector` lacks the tubes that are dead throughout, of
    which the input itself had `masked` some. A tube that only some events lack is NaN in those.

    `log_factors` start the fit of the tubes that are far off, and
    `reach` is the area (pe) that the brightest tube of one event in a hundred exceeds."""

    events: Event
    source: np.ndarray
    timed: np.ndarray
    s1_area: np.ndarray
    detector: Detector
    masked: np.ndarray
    log_factors: np.ndarray
    reach: float
    notes: list[str]


def selected(samples: Mapping[str, Iterable[Any]], start: Detector, seed: int) -> Selection:
    area, depth, source, timed, s1_area = _bright_events(samples, start, seed)
    masked, notes = np.isnan(area).all(axis=0), []
    x, y = (float(start.radius) * unit for unit in sunflower(2048))
    expected = np.asarray(expected_signal(start, x, y, 1e4)).mean(axis=0)  # from a uniform source

    def ratios(area: np.ndarray) -> np.ndarray:
        ratio = np.nan_to_num(pd.DataFrame(area).mean().to_numpy()) / np.maximum(expected, 1e-20)
        for array in np.split(ratio, [start.tubes.n_top]):
            array /= np.quantile(array[array > 0], 0.75) if (array > 0).any() else 1
        return ratio

    dead = ratios(area) < DEAD_BELOW
    for name in samples:
        own = source == name
        if own.sum() >= FEWEST_EVENTS / 4 and (off := np.flatnonzero((ratios(area[own]) < DEAD_BELOW) & ~dead)).size:
            area[np.ix_(own, off)] = np.nan
            notes.append(f"Whether tubes {', '.join(map(str, off))} work: they are dead in {name} alone, and are kept.")
    if (~dead[: start.tubes.n_top]).sum() < 3:
        raise InputError("fewer than three top tubes see light; check the events, and the order of the channels")
    _check_order(start, area)
    log = np.log(np.where(dead, 1, np.maximum(ratios(area), DEAD_BELOW)))
    reach = float(np.quantile(np.fmax.reduce(area[:, : start.tubes.n_top], axis=1), 0.99))
    events = Event._make([area, depth, np.arange(len(area), dtype=np.int32), no_misfit((len(area),)), None])
    return Selection(
        events,
        source,
        timed,
        s1_area,
        start.with_dead(np.flatnonzero(dead)),
        masked,
        log - np.clip(log, -1, 0.7),
        reach,
        notes,
    )


def _check_order(start: Detector, area: np.ndarray) -> None:
    """An S2's two brightest tubes are neighbours, whatever the light map. Each tube is taken against its own mean."""
    top = np.nan_to_num(area[:, : start.tubes.n_top])
    top = top / np.maximum(top.mean(axis=0), top.mean() / 3)
    first, second = np.asarray(start.tubes.position)[np.argpartition(top, -2)[:, -2:].T]
    if np.median(np.linalg.norm(first - second, axis=1)) > NEIGHBOURS_WITHIN * start.pitch:
        raise InputError("in most events the two brightest top tubes lie far apart; check the order of the channels")


def _bright_events(samples: Mapping[str, Iterable[Any]], start: Detector, seed: int) -> list[np.ndarray]:
    """Their areas, depths, samples, whether they have a drift time, and their S1s (NaN if none).

    Reservoir sampling keeps the events with the lowest random keys."""
    random = np.random.default_rng(seed)
    held: list[np.ndarray] = []
    read = dict.fromkeys(samples, 0)
    for name, piece in ((name, piece) for name, pieces in samples.items() for piece in pieces):
        with concerning(name):
            job, status = job_for(named_fields(piece), start, None, seed, None, read[name])
        read[name] += len(status)
        tubes, rows = job.detector.tubes, job.rows
        area = np.where(np.asarray(tubes.alive) > 0, job.events.area[rows], np.nan)
        bright = np.nansum((area / np.asarray(tubes.area_scale))[:, : tubes.n_top], axis=1) >= DIMMEST
        bright &= np.fmax.reduce(abs(area), axis=1) < ABSURD_SHARE * np.nansum(abs(area), axis=1)
        new = [
            area[bright],
            job.events.depth[rows][bright],
            np.full(bright.sum(), name),
            job.has_drift_time[rows][bright],
            job.timing.get("s1_area", np.full(len(status), np.nan))[rows][bright],
            random.random(bright.sum()),
        ]
        held = [np.concatenate(pair) for pair in zip(held, new, strict=True)] if held else new
        held = [each[np.sort(np.argsort(held[-1])[:MOST_EVENTS])] for each in held]
    if len(held[0]) < FEWEST_EVENTS:
        raise InputError(
            f"{', '.join(samples)}: only {len(held[0])} events have {DIMMEST:g} pe or more in the top array; "
            f"calibration needs {FEWEST_EVENTS}, and about 2,000 for a good map"
        )
    return held[:-1]

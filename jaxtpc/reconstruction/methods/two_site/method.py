"""`two-site`: test each event for a second S2, and give one site or two."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.io.columns import Fields
from jaxtpc.parallel.events import Chunk
from jaxtpc.reconstruction.events import STATUSES, Event
from jaxtpc.reconstruction.job import Answer, Job, filled, interval
from jaxtpc.reconstruction.methods.likelihood import likelihood
from jaxtpc.reconstruction.methods.two_site.fit import fit_pair
from jaxtpc.reconstruction.methods.two_site.null import p_single
from jaxtpc.reconstruction.methods.two_site.pair import Pair
from jaxtpc.reconstruction.methods.two_site.score import score
from jaxtpc.reconstruction.methods.two_site.sites import interactions
from jaxtpc.reconstruction.screening.diagnosis import Diagnosis, diagnose
from jaxtpc.reconstruction.screening.first_fit import pattern_fits
from jaxtpc.reconstruction.screening.passes import recorded
from jaxtpc.reconstruction.screening.rivals import LONE_HOT_TUBES
from jaxtpc.reconstruction.screening.suspicion import is_suspect

CHUNK = Chunk(64, 16)
RESOLVED_BELOW = 0.05  # the `p_single` under which two sites are given
FOOTPRINT = 1.5  # pitches from a site, within which its brightest tubes lie
FIRST = "suspect", "p_value"
FITS_NOT_ONE, FITS_NOT_TWO = STATUSES.index("does not fit one S2"), STATUSES.index("does not fit two S2s")


def two_site(job: Job) -> Fields:
    """`likelihood`'s answer for an event that one site explains, and both sites for the others. Suspects are screened
    and answered again. Each `p_value` stays the first one."""
    pairs = job._replace(electrons=job.electrons or 0.0)  # always a number, so that giving one compiles nothing
    columns = _answers(job._replace(progress=None), pairs) | {"status": np.zeros(len(job.rows), np.int32)}
    if (suspect := columns.pop("suspect")).any():
        suspects = pairs._replace(rows=job.rows[suspect], progress=None)
        as_one, of_one = _screened(suspects, Pair._make(np.zeros((len(Pair._fields), suspect.sum()), np.float32)))
        as_two, of_two = _screened(*_robust_pairs(suspects, as_one))
        as_one = as_one._replace(electrons=job.electrons)
        again = {name: values for name, values in _answers(as_one, as_two).items() if name not in FIRST}
        status = np.where((of_two == 0) & (again["electrons_2"] == 0), of_one, of_two)
        filled(columns, suspect, again | {"status": np.where(status == FITS_NOT_ONE, FITS_NOT_TWO, status)})
    columns["status"][(columns["status"] == 0) & _lacks_core(job)] = STATUSES.index("saturated")
    columns["p_single"][columns["status"] > 0] = np.nan
    return columns


def _lacks_core(job: Job) -> np.ndarray:
    """Whether a top tube is left out as saturated. The test then rests on the map's faint tails, and is not valid."""
    if job.detector.tubes.saturation_area is None:
        return np.zeros(len(job.rows), bool)
    return job._replace(progress=None).run(_has_saturated_tube)


def _has_saturated_tube(detector: Detector, _: Scalar | None, event: Event) -> Array:
    tubes = detector.tubes
    return ((event.area * tubes.alive > 0) & ~tubes.responds(event.area))[: tubes.n_top].any()


def _answers(as_one: Job, as_two: Job) -> Fields:
    """From the events as they were screened for one site and for two. An answer that does not fit is `suspect`."""
    found, fits = as_two.run(score), pattern_fits(as_one)
    columns = likelihood(as_one, fits) | {"suspect": np.asarray(fits.suspect)}
    columns |= _no_second_site(columns, found.start, float(as_one.detector.radius))
    columns["p_single"] = p_single(as_two, found)
    if (resolved := columns["p_single"] < RESOLVED_BELOW).any():
        starts = jax.tree.map(lambda field: field[resolved], found.start)
        filled(columns, resolved, _fitted(as_two._replace(rows=as_two.rows[resolved], progress=None), starts)[1])
    return columns


def _fitted(job: Job, starts: Pair) -> tuple[Pair, Fields]:
    return _with_pairs(job, starts).run(_fit_and_answer, CHUNK)


def _with_pairs(job: Job, pairs: Pair) -> Job:
    """A copy of the job's rows, each with its pair."""
    job = job.narrowed()
    return job._replace(events=(job.events, pairs))


def _fit_and_answer(detector: Detector, electrons: Scalar, given: tuple[Event, Pair]) -> tuple[Pair, Answer]:
    event, start = given
    fit = fit_pair(detector, event, start)
    answer = interactions(detector, electrons, event, fit)
    return fit.best.ordered(), answer | {"suspect": is_suspect(detector, event, fit.mean)}


def _screened(job: Job, pairs: Pair) -> tuple[Job, np.ndarray]:
    """A copy of the rows with their misfit to these pairs and without their faulty tubes, and their statuses."""
    copy = job.narrowed()
    return copy, recorded(copy, _with_pairs(job, pairs).run(_diagnose, CHUNK))


def _robust_pairs(job: Job, as_one: Job) -> tuple[Job, Pair]:
    """A faulty tube can pass for a second site, and a second site for hot tubes. So each pair is fitted without the
    tubes that one site rejects, but of a lit cluster only the hottest are left out. Those stay out of the events that
    are given back, unless they lie over either site."""
    job, trimmed, top = job.narrowed(), job.narrowed(), job.detector.tubes.n_top
    area, faulty = job.events.area[:, :top], np.isnan(as_one.events.area)
    lit = np.nan_to_num(np.where(faulty[:, :top], area, 0))
    hottest = lit > np.maximum(np.sort(lit)[:, [-min(LONE_HOT_TUBES + 1, top)]], 0)
    faulty[:, :top] &= (lit <= 0) | hottest
    trimmed.events.area[faulty] = np.nan
    pair, _ = _fitted(trimmed, trimmed.run(score).start)
    tubes = np.asarray(job.detector.tubes.position)[:top] @ [1, 1j]
    distance = abs(np.array([pair.x + 1j * pair.y, pair.x_2 + 1j * pair.y_2])[..., None] - tubes).min(axis=0)
    area[hottest & (distance > FOOTPRINT * jax.device_get(job.detector).pitch)] = np.nan
    return job, pair


def _diagnose(detector: Detector, electrons: Scalar | None, given: tuple[Event, Pair]) -> Diagnosis:
    event, pair = given
    return diagnose(pair.folded_into(detector), electrons, event)


def _no_second_site(one: Fields, best: Pair, radius: float) -> Fields:
    """All electrons are the first site's. The second is where one fits best, but it may be anywhere, and if it is close
    it may hold half of them."""
    half, zero = one["electrons"] / 2, np.zeros_like(one["electrons"])
    columns: dict[str, Any] = {
        f"total_{name}": values.copy() for name, values in one.items() if name.startswith("electrons")
    }
    for name, place in (("x_2", best.x_2), ("y_2", best.y_2)):
        columns |= interval(name, place.copy(), zero + radius / 2, zero - radius, zero + radius)
    columns |= interval("electrons_2", zero, half / 2, zero.copy(), half)
    return columns

"""`two-site`: test each event for a second S2, and give one site or two."""

import jax
import numpy as np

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
from jaxtpc.reconstruction.methods.two_site.score import Score, score
from jaxtpc.reconstruction.methods.two_site.sites import interactions
from jaxtpc.reconstruction.screening.diagnosis import Diagnosis, diagnose
from jaxtpc.reconstruction.screening.passes import recorded
from jaxtpc.reconstruction.screening.rivals import LONE_HOT_TUBES
from jaxtpc.reconstruction.screening.suspicion import is_suspect

CHUNK = Chunk(32, 32)
RESOLVED_BELOW = 0.05  # the `p_single` under which two sites are given
FIT_ONE, FIT_TWO = STATUSES.index("does not fit one S2"), STATUSES.index("does not fit two S2s")


def two_site(job: Job) -> Fields:
    """`likelihood`'s answer for an event that one site explains, and both sites for the others."""
    job, status = job.narrowed(), np.zeros(len(job.rows), np.int32)
    quiet = job._replace(progress=None)
    found, _, sites = _fitted(job)
    if (suspect := sites.pop("suspect")).any():
        status[suspect] = _screen(suspects := quiet._replace(rows=job.rows[suspect]))
        again, _, refitted = _fitted(suspects)
        for whole, part in zip(jax.tree.leaves(found), jax.tree.leaves(again), strict=True):
            whole[suspect] = part
        filled(sites, suspect, {name: refitted[name] for name in sites})

    p = p_single(quiet, found)
    columns = likelihood(quiet)
    del columns["suspect"]
    columns |= _no_second_site(columns, sites, float(job.detector.radius))
    resolved = p < RESOLVED_BELOW
    filled(columns, resolved, {name: values[resolved] for name, values in sites.items()})
    return columns | {"p_single": np.where(status == 0, p, np.nan), "status": status}


def _fitted(job: Job) -> tuple[Score, Pair, Fields]:
    found = job._replace(progress=None).run(score)
    return found, *_with_pairs(job, found.start).run(_fit_and_answer, CHUNK)


def _with_pairs(job: Job, pairs: Pair) -> Job:
    """A copy of the job's rows, each with its pair."""
    job = job.narrowed()
    return job._replace(events=(job.events, pairs))


def _fit_and_answer(detector: Detector, electrons: Scalar | None, given: tuple[Event, Pair]) -> tuple[Pair, Answer]:
    event, start = given
    fit = fit_pair(detector, event, start)
    answer = interactions(detector, electrons, event, fit)
    return fit.pair.ordered(), answer | {"suspect": is_suspect(detector, event, fit.mean)}


def _screen(job: Job) -> np.ndarray:
    """Write each row's faulty tubes and its misfit to two sites into the job's own events, and give its status.

    A faulty tube can pass for a second site, and a second site for hot tubes. So the pair is fitted without the tubes
    that one site rejects, unless they are a whole cluster, and then every tube is judged again against that pair.
    """
    alone = Pair._make(np.zeros((len(Pair._fields), len(job.rows)), np.float32))
    faulty, trimmed = _with_pairs(job, alone).run(_diagnose, CHUNK).faulty, job.narrowed()
    area, top = trimmed.events.area, job.detector.tubes.n_top
    bright = np.nan_to_num(np.where(faulty, area, 0)[:, :top])
    faulty[:, :top] &= (bright <= 0) | (bright > np.sort(bright)[:, [-min(LONE_HOT_TUBES + 1, top)]])
    area[faulty] = np.nan
    found = _with_pairs(job, _fitted(trimmed)[1]).run(_diagnose, CHUNK)
    status = recorded(job, found)
    return np.where(status == FIT_ONE, FIT_TWO, status)


def _diagnose(detector: Detector, electrons: Scalar | None, given: tuple[Event, Pair]) -> Diagnosis:
    event, pair = given
    return diagnose(pair.folded_into(detector), electrons, event)


def _no_second_site(one: Fields, two: Fields, radius: float) -> Fields:
    """All electrons are the first site's. The second is where one fits best, but it may be anywhere, and if it is close
    it may hold half of them."""
    half, zero = one["electrons"] / 2, np.zeros_like(one["electrons"])
    columns = {f"total_{name}": values.copy() for name, values in one.items() if name.startswith("electrons")}
    for name in ("x_2", "y_2"):
        columns |= interval(name, two[name].copy(), zero + radius / 2, zero - radius, zero + radius)
    return columns | interval("electrons_2", zero, half / 2, zero.copy(), half)

"""Screening's quick test, for a method that has its summaries and so needs no other fit."""

import jax
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.parallel.events import Chunk
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Job
from jaxtpc.reconstruction.methods.summary.fit import PatternSummary, linearised
from jaxtpc.reconstruction.methods.summary.table import Table
from jaxtpc.reconstruction.screening.suspicion import is_suspect

CHUNK = Chunk(128, 32)


def suspects(job: Job, table: Table, summary: PatternSummary) -> np.ndarray:
    """For each of the job's rows. There is a `summary` for every event."""
    fitted = job._replace(events=(job.events, summary.peak), electrons=None, progress=None)
    return fitted.run(_is_suspect, CHUNK, (job.detector, table))


def _is_suspect(model: tuple[Detector, Table], _: None, given: tuple[Event, tuple[Scalar, Scalar]]) -> Array:
    """Against the fitted pattern, whose faint tubes lose the most to their thresholds."""
    (detector, table), (event, peak) = model, given
    at = linearised(detector, table, event, *peak)
    tubes, total = detector.tubes_at(event.depth).selected(slice(len(at.area))), at.area.sum()
    photons = at.light * (total / (at.live_light * tubes.photon_moments()[0]))
    mean = jax.lax.optimization_barrier(event.seen_on_top(detector)[1] * tubes.area_moments(photons)[0])
    return is_suspect(detector, event, jax.lax.optimization_barrier(mean * (total / mean.sum())))

"""Screening around a method. A quick test picks the suspects, and only those are diagnosed."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.io.columns import Fields
from jaxtpc.parallel.events import Chunk
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Job, filled
from jaxtpc.reconstruction.pattern.charge import light_at
from jaxtpc.reconstruction.pattern.fit import HitPattern, best_position, local_fit
from jaxtpc.reconstruction.screening.diagnosis import Diagnosis, diagnose
from jaxtpc.reconstruction.screening.suspicion import is_suspect

CHUNK = Chunk(32, 32)


def screened_after(method: Callable[[Job], Fields], job: Job) -> Fields:
    """For a quick method that names its own suspects: it runs again on those. Each `p_value` stays the first one."""
    columns = method(job)
    suspect, columns["status"] = columns.pop("suspect"), np.zeros(len(job.rows), np.int32)
    if not suspect.any():
        return columns
    suspects = job._replace(rows=job.rows[suspect], progress=None).narrowed()
    status = _diagnose(suspects)
    again = {name: values for name, values in method(suspects).items() if name not in ("suspect", "p_value")}
    return filled(columns, suspect, again | {"status": status})


def screened_before(method: Callable[..., Fields], job: Job, **options: str) -> Fields:
    job, status = screened(job)
    return method(job, **options) | {"status": status}


def screened(job: Job) -> tuple[Job, np.ndarray]:
    """The job's events with their misfit and without their faulty tubes, and their indices into `STATUSES`."""
    job, status = job.narrowed(), np.zeros(len(job.rows), np.int32)
    if (suspect := job._replace(progress=None).run(_is_suspect)).any():
        status[suspect] = _diagnose(job._replace(rows=job.rows[suspect], progress=None))
    return job, status


def _diagnose(job: Job) -> np.ndarray:
    return recorded(job, job.run(diagnose, CHUNK))


def recorded(job: Job, found: Diagnosis) -> np.ndarray:
    """Write each row's diagnosis into the job's own events, and give its status."""
    job.events.area[job.rows] = np.where(found.faulty, np.nan, job.events.area[job.rows])
    for field, values in zip(job.events.misfit, found.misfit, strict=True):
        field[job.rows] = values
    return found.status


def _is_suspect(detector: Detector, _: Scalar | None, event: Event) -> Array:
    area, live = event.seen_on_top(detector)
    x, y = best_position(detector, area, live)
    pattern = HitPattern.of(detector, area, light_at(detector, event, x, y).response)
    return is_suspect(detector, event, local_fit(detector, pattern, x, y).expected(pattern, x, y))

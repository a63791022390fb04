"""Screening around a method. A quick test picks the suspects, and only those are diagnosed."""

from collections.abc import Callable

import numpy as np

from jaxtpc.io.columns import Fields
from jaxtpc.parallel.events import Chunk
from jaxtpc.reconstruction.job import Job, filled, selected
from jaxtpc.reconstruction.screening.diagnosis import Diagnosis, diagnose
from jaxtpc.reconstruction.screening.first_fit import PatternFit, pattern_fits

CHUNK = Chunk(64, 16)  # in a smaller batch, XLA compiles a slow loop for each sum over the tubes


def screened_between(method: Callable[[Job, PatternFit], Fields], job: Job) -> Fields:
    """For a method that goes on from `pattern_fits`. Suspects are fitted again, and keep their first `p_value`."""
    fits, job = pattern_fits(job), job._replace(progress=None)
    status, suspect = np.zeros(len(job.rows), np.int32), fits.suspect
    columns = filled({}, ~suspect, method(job._replace(rows=job.rows[~suspect]), selected(fits, ~suspect)))
    if suspect.any():
        suspects = job._replace(rows=job.rows[suspect]).narrowed()
        status[suspect] = _diagnose(suspects)
        filled(columns, suspect, method(suspects, pattern_fits(suspects)._replace(p_value=fits.p_value[suspect])))
    return columns | {"status": status}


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


def screened(job: Job, suspect: np.ndarray | None = None) -> tuple[Job, np.ndarray]:
    """The job's events with their misfit and without their faulty tubes, and their indices into `STATUSES`.
    A method may already know which rows are `suspect`."""
    job, status = job.narrowed(), np.zeros(len(job.rows), np.int32)
    if (suspect := pattern_fits(job._replace(progress=None)).suspect if suspect is None else suspect).any():
        status[suspect] = _diagnose(job._replace(rows=job.rows[suspect], progress=None))
    return job, status


def _diagnose(job: Job) -> np.ndarray:
    return recorded(job, job.run(diagnose, CHUNK))


def recorded(job: Job, found: Diagnosis) -> np.ndarray:
    """Write each row's diagnosis into the job's own events, and give its status."""
    job.events.area[job.rows] = np.where(found.faulty, np.nan, job.events.area[job.rows])
    for field, values in zip(job.events.misfit, found.misfit, strict=True):
        field[job.rows] = values
    return np.asarray(found.status)

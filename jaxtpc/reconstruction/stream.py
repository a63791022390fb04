"""Files of events, a piece at a time: memory holds one piece and the results, and a broken run resumes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxtpc.detector.api import Detector
from jaxtpc.errors import concerning
from jaxtpc.io.columns import Fields, canonical
from jaxtpc.io.identifiers import beside, copied_fields, stacked
from jaxtpc.io.pieces import Naming, Request
from jaxtpc.io.tables import source_files
from jaxtpc.parallel import Bars, cluster, devices
from jaxtpc.parallel.devices import single_precision
from jaxtpc.parallel.events import FEW_EVENTS, expecting
from jaxtpc.reconstruction.api import READ_PULSES, SLOW, checked_radius, columns_of, job_for, method_function
from jaxtpc.reconstruction.events import check_drift_unit
from jaxtpc.reconstruction.fields import read_events, request_for
from jaxtpc.reconstruction.job import CHUNK, Job
from jaxtpc.reconstruction.scores import truth_of
from jaxtpc.store.entries import Store

ROWS = 2**16  # in a piece, and so between checkpoints


class Reconstructed(NamedTuple):
    """The result, the truth if the file holds it, and the fields of its first events."""

    table: pd.DataFrame
    truth: pd.DataFrame | None
    first_events: Fields


class _Checked(NamedTuple):
    path: Path
    fields: Fields
    job: Job
    status: np.ndarray
    copies: dict[str, Any]
    first: int
    total: int | None


@single_precision
def reconstruct_file(
    paths: Path | Sequence[Path],
    detector: Detector,
    method: str,
    *,
    electrons: float | None,
    seed: int,
    keep: Sequence[str],
    field: str | None,
    checkpoints: Path,
    bars: Bars,
    naming: Naming = Naming(),
    fiducial_radius: float | None = None,
    **options: str,
) -> Reconstructed:
    """The table that `reconstruct` would give for all the events of one file, or of several end to end."""
    paths = [paths] if isinstance(paths, Path) else paths
    run, given = partial(method_function(method, options), **options), (detector, electrons, seed, keep, field)
    fiducial_radius = checked_radius(fiducial_radius, detector, method)
    request = request_for(field, list(map(canonical, keep)), method in READ_PULSES, ROWS, naming)
    for path in paths[1:]:  # a wrong name in the last file must not wait for all the others
        next(read_events(path, request._replace(rows=1024), field))
    # For a slow method, a fault at the end of the file must not wait for hours.
    count = sum(len(piece.status) for piece in _checked(paths, request, *given)) if method in SLOW else None
    rows = _piece_rows(method)
    asked = method, electrons, fiducial_radius, seed, field, naming, options
    settings = asked, devices.on_cpu(), rows, cluster.own_share(range(rows))
    tables: list[pd.DataFrame] = []
    truths, store = [], None
    at_least, pieces = _looked_ahead(devices.one_ahead(_checked(paths, request._replace(rows=rows), *given)))
    with ThreadPoolExecutor(1) as writer:
        for path, fields, job, status, copies, first, total in pieces:
            if not first:  # an empty file may have come before
                first_events = fields
            if not tables:
                progress = bars(method, count or total)
                if len(status) != (count or total):
                    store = Store.of(checkpoints, (jax.tree.leaves(detector), repr((settings, _identity(paths)))))
            job = job._replace(progress=progress, fiducial_radius=fiducial_radius)
            resumed = partial(_resumed, store, writer, f"rows_{first}_to_{first + len(status)}", run)
            with concerning(path), expecting(at_least):
                answers = job.shared_out(resumed, method, options)
            tables.append(pd.DataFrame(beside(copies, columns_of(job, status, answers)), copy=False))
            truths.append(truth_of(fields, len(status)))
    truth = None if any(each is None for each in truths) else pd.concat(truths, ignore_index=True)
    return Reconstructed(stacked(tables), truth, first_events)


def _looked_ahead(pieces: Iterator[_Checked]) -> tuple[int, Iterator[_Checked]]:
    """The number of events, counted only until they are more than a few, and the same pieces."""
    seen, count = [], 0
    while count <= FEW_EVENTS and (piece := next(pieces, None)):
        seen.append(piece)
        count += len(piece.status)
    return count, chain(iter(seen), pieces)  # a list's iterator lets go of it at its end


def _piece_rows(method: str) -> int:
    """Enough to keep every core or device busy; for a slow method, no more than that, since each is a checkpoint."""
    batches = cluster.leaders(devices.width()) * cluster.size()
    return SLOW[method] * batches if method in SLOW else max(ROWS, CHUNK.events * batches)


def _resumed(store: Store | None, writer: Executor, name: str, method: Callable[[Job], Fields], job: Job) -> Fields:
    """A piece's answers from its checkpoint, or from the method. The `writer` stores them during the next piece."""
    if store and job.progress and (answers := store.get(name)):
        job.progress(len(job.rows))
        return answers
    answers = method(job)
    if store:
        writer.submit(store.put, name, dict(answers))
    return answers


def _checked(
    paths: Sequence[Path],
    request: Request,
    detector: Detector,
    electrons: float | None,
    seed: int,
    keep: Sequence[str],
    field: str | None,
) -> Iterator[_Checked]:
    """The rows are counted through all the files."""
    first = 0
    for path in paths:
        start, knows_unit = first, False
        for fields, total, *_ in read_events(path, request, field):
            with concerning(f"{path}, counting from row {first - start}" if first > start else path):
                knows_unit = knows_unit or check_drift_unit(fields, detector)
                job, status = job_for(fields, detector, electrons, seed, None, first)
                copies = copied_fields(fields, fields, keep, len(status))
            yield _Checked(path, fields, job, status, copies, first, total if len(paths) == 1 else None)
            first += len(status)


def _identity(paths: Sequence[Path]) -> list[tuple[int, ...]]:
    """Any write changes a file's `ctime`, even one that restores its size and date."""
    files = [file.stat() for path in paths for file in source_files(path)]
    return [(about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns) for about in files]

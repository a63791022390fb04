"""A file of events, a piece at a time: memory holds one piece and the results, and a broken run resumes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxtpc.detector.api import Detector
from jaxtpc.errors import InputError, concerning
from jaxtpc.io.columns import Fields, canonical
from jaxtpc.io.identifiers import beside, copied_fields, stacked
from jaxtpc.io.pieces import Request
from jaxtpc.io.tables import read_pieces
from jaxtpc.parallel import Bars, cluster, devices
from jaxtpc.parallel.devices import single_precision
from jaxtpc.reconstruction.api import READ_PULSES, SLOW, columns_of, job_for, method_function
from jaxtpc.reconstruction.fields import named_fields, request_for
from jaxtpc.reconstruction.job import CHUNK, Job
from jaxtpc.reconstruction.scores import TRUTH, truth_of
from jaxtpc.store.entries import Store

ROWS = 2**16  # in a piece, and so between checkpoints


class Reconstructed(NamedTuple):
    """The result, the truth if the file holds it, and the fields of its first events."""

    table: pd.DataFrame
    truth: pd.DataFrame | None
    first_events: Fields


class _Checked(NamedTuple):
    fields: Fields
    job: Job
    status: np.ndarray
    copies: dict[str, Any]
    first: int
    total: int | None


@single_precision
def reconstruct_file(
    path: Path,
    detector: Detector,
    method: str,
    *,
    electrons: float | None,
    seed: int,
    keep: Sequence[str],
    field: str | None,
    checkpoints: Path,
    bars: Bars,
    **options: str,
) -> Reconstructed:
    """The table that `reconstruct` would give for all of the file's events."""
    run, given = partial(method_function(method, options), **options), (detector, electrons, seed, keep, field)
    request = request_for(field, [*TRUTH, *map(canonical, keep)], method in READ_PULSES, ROWS)
    # For a slow method, a fault at the end of the file must not wait for hours.
    count = sum(len(piece.status) for piece in _checked(path, request, *given)) if method in SLOW else None
    rows = _piece_rows(method)
    settings = method, electrons, seed, field, options, devices.on_cpu(), rows, cluster.own_share(range(rows))
    tables: list[pd.DataFrame] = []
    truths, store = [], None
    for fields, job, status, copies, first, total in devices.one_ahead(
        _checked(path, request._replace(rows=rows), *given)
    ):
        if not tables:
            first_events, progress = fields, bars(method, count or total)
            if len(status) != (count or total):
                store = Store.of(checkpoints, (jax.tree.leaves(detector), repr((settings, _identity(path)))))
        with concerning(path):
            answers = job._replace(progress=progress).shared_out(
                partial(_resumed, store, f"rows_{first}", run), method, options
            )
        tables.append(pd.DataFrame(beside(copies, columns_of(job, status, answers)), copy=False))
        truths.append(truth_of(fields, len(status)))
    truth = None if any(each is None for each in truths) else pd.concat(truths, ignore_index=True)
    return Reconstructed(stacked(tables), truth, first_events)


def _piece_rows(method: str) -> int:
    """Enough to keep every core or device busy; for a slow method, no more than that, since each is a checkpoint."""
    batches = cluster.leaders(devices.width()) * cluster.size()
    return SLOW[method] * batches if method in SLOW else max(ROWS, CHUNK.events * batches)


def _resumed(store: Store | None, name: str, method: Callable[[Job], Fields], job: Job) -> Fields:
    if store and job.progress and (answers := store.get(name)):
        job.progress(len(job.rows))
        return answers
    answers = method(job)
    if store:
        store.put(name, answers)
    return answers


def _checked(
    path: Path,
    request: Request,
    detector: Detector,
    electrons: float | None,
    seed: int,
    keep: Sequence[str],
    field: str | None,
) -> Iterator[_Checked]:
    first, unread = 0, dict[str, bool]()

    def wanted(name: str) -> bool:
        return request.wanted(name) or unread.setdefault(name, False)

    for given, total in read_pieces(path, request._replace(wanted=wanted)):
        try:
            fields = named_fields(given, field)
            job, status = job_for(fields, detector, electrons, seed, None, first)
            copies = copied_fields(fields, fields, keep, len(status))
        except InputError as error:
            where = f"{path}, counting from row {first}" if first else path
            others = f". Unread fields: {', '.join(list(unread)[:12])}" if unread and not first else ""
            raise InputError(f"{where}: {error}{others}") from None
        yield _Checked(fields, job, status, copies, first, total)
        first += len(status)


def _identity(path: Path) -> tuple[int, ...]:
    """Any write changes the file's `ctime`, even one that restores its size and date."""
    about = path.stat()
    return about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns

"""A file of events, a piece at a time: memory holds one piece and the results, and a broken run resumes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import pandas as pd

from jaxtpc.detector import Detector
from jaxtpc.errors import concerning
from jaxtpc.io.cache import Store
from jaxtpc.io.columns import Fields, canonical
from jaxtpc.io.identifiers import beside, copied_fields, stacked
from jaxtpc.io.tables import read_pieces
from jaxtpc.parallel import Bars, single_precision
from jaxtpc.reconstruction.fields import named_fields, request_for
from jaxtpc.reconstruction.methods import columns_of, job_for, method_function
from jaxtpc.reconstruction.scores import TRUTH, truth_of

ROWS = 2**16
SLOW = {"bolfi": 128, "abc": 32}  # rows in a piece, and so between checkpoints


class Reconstructed(NamedTuple):
    """The result, the truth if the file holds it, and the fields of its first events."""

    table: pd.DataFrame
    truth: pd.DataFrame | None
    first_events: Fields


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
    run, count = method_function(method, options), None
    request = request_for(field, [*TRUTH, *map(canonical, keep)], method == "npe", SLOW.get(method, ROWS))
    if method in SLOW:  # a fault at the end of the file must not wait for hours
        with concerning(path):
            count = sum(
                len(job_for(named_fields(piece.fields, field), detector, electrons, seed, None)[1])
                for piece in read_pieces(path, request._replace(rows=ROWS))
            )
    tables, truths, first, progress, store = [], [], 0, None, None
    for given, total in read_pieces(path, request):
        progress = progress or bars(method, count or total)
        with concerning(f"{path}, counting from row {first}" if first else path):
            fields = named_fields(given, field)
            job, status = job_for(fields, detector, electrons, seed, progress)
            copies = copied_fields(fields, fields, keep, len(status))
            if not first:
                first_events = fields
            if not first and len(status) != total:
                about = path.stat()  # any write changes the last of these, even one that restores the others
                settings = (
                    method,
                    electrons,
                    seed,
                    field,
                    options,
                    about.st_ino,
                    about.st_size,
                    about.st_mtime_ns,
                    about.st_ctime_ns,
                )
                store = Store.of(checkpoints, (detector, repr(settings), jax.default_backend()))
            if store and (answers := store.get(f"rows_{first}")):
                progress(len(job.rows))
            else:
                answers = run(job._replace(events=job.events._replace(row=job.events.row + first)), **options)
                if store:
                    store.put(f"rows_{first}", answers)
        progress(len(status) - len(job.rows))
        tables.append(pd.DataFrame(beside(copies, columns_of(job, status, answers)), copy=False))
        truths.append(truth_of(fields, len(status)))
        first += len(status)
    truth = None if any(each is None for each in truths) else pd.concat(truths, ignore_index=True)
    return Reconstructed(stacked(tables), truth, first_events)

"""`train`: check labelled events, learn a network from most of them, and score it on the rest."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxtpc.detector.api import Detector
from jaxtpc.errors import InputError, concerning
from jaxtpc.io.columns import Fields
from jaxtpc.parallel import Progress
from jaxtpc.parallel.devices import single_precision
from jaxtpc.reconstruction.api import columns_of, job_for
from jaxtpc.reconstruction.fields import named_fields
from jaxtpc.reconstruction.job import Job
from jaxtpc.reconstruction.methods.labelled.learning import learnt_arrays
from jaxtpc.reconstruction.methods.labelled.method import labelled
from jaxtpc.reconstruction.methods.labelled.network import TpcNetwork, readings_of
from jaxtpc.reconstruction.scores import TRUTH, compare, truth_of

STAGES = 4
FEWEST_EVENTS = 2000
HELD_OUT, MOST_HELD_OUT = 0.1, 30_000
WALL_TOLERANCE = 1.05

type Samples = Sequence[tuple[str, Fields]]
"""Labelled events, each sample with the name of its file, if it has one."""


def train(
    events: Any,
    detector: Detector | str | Path = "xenon1t",
    *,
    seed: int = 0,
    field: str | None = None,
    progress: Progress | None = None,
) -> TpcNetwork:
    """Train a neural posterior of position and charge on events with known true `x`, `y` (cm) and `electrons`.

    `events` are as for `reconstruct`, or a list of such. The `detector` need only have the right geometry: the
    patterns, the distortion, the losses and the noise are learned. A tenth of the events are held out for the result's
    `scores`. `progress` is called after each of four stages.

    >>> train({"area_per_channel": np.ones((3, 248))})
    Traceback (most recent call last):
    jaxtpc.errors.InputError: labelled events need the fields x, y, electrons, with one true number for each event
    """
    listed = events if isinstance(events, list | tuple) else [events]
    samples = [(str(each) if isinstance(each, str | Path) else "", named_fields(each, field)) for each in listed]
    return train_on_samples(samples, Detector.load(detector), seed, progress)


@single_precision
def train_on_samples(samples: Samples, detector: Detector, seed: int, progress: Progress | None) -> TpcNetwork:
    """`train`, for fields that already have our names."""
    job, truth = _joined(samples, detector, seed)
    if len(job.rows) < FEWEST_EVENTS:
        raise InputError(f"{len(job.rows)} events have light and a truth; give at least {FEWEST_EVENTS}")
    rows = np.random.default_rng(seed).permutation(job.rows)
    held, rows = np.split(rows, [min(int(HELD_OUT * len(rows)), MOST_HELD_OUT)])
    _check_positions(job, truth, held)
    silent = np.flatnonzero(~(job.events.area > 0).any(axis=0))
    in_use = job.detector.with_dead(silent)
    arrays = learnt_arrays(jax.random.key(seed), in_use, job.events, rows, truth, progress or (lambda _: None))
    arrays |= {"alive": np.asarray(in_use.tubes.alive), "uses_depth": np.asarray(job.events.depth[rows].any())}
    arrays["detector"] = readings_of(job.detector)
    held_out = job._replace(rows=held).narrowed()
    answers = labelled(held_out, TpcNetwork(arrays, pd.DataFrame()))
    table = pd.DataFrame(columns_of(held_out, np.zeros(len(held), int), answers))
    return TpcNetwork(arrays, _scores(table, pd.DataFrame(truth[held], columns=list(TRUTH))))


def _joined(samples: Samples, detector: Detector, seed: int) -> tuple[Job, np.ndarray]:
    """One job for all the samples, and their truth. If any event has a drift time, only those that do are used."""
    if not samples:
        raise InputError("there are no labelled events; give at least one file or table")
    parts, first_row = [], 0
    for name, fields in samples:
        with concerning(name) if name else nullcontext():
            job, status = job_for(fields, detector, None, seed, None, first_row)
            truth = _checked_truth(fields, len(status), float(detector.radius))
        area = np.where(np.asarray(job.detector.tubes.alive) > 0, job.events.area, np.float32(np.nan))
        usable = (status == 0) & np.isfinite(truth).all(axis=1) & (truth[:, 2] > 0)
        parts.append((job.events._replace(area=area), truth, usable, job.has_drift_time))
        first_row += len(status)
    events, truth, usable, has_drift_time = jax.tree.map(lambda *fields: np.concatenate(fields), *parts)
    rows = np.flatnonzero(usable & (has_drift_time | ~has_drift_time.any()))
    return Job(jax.device_put(detector), events, rows, None, seed, None, {}), truth


def _checked_truth(fields: Fields, count: int, radius: float) -> np.ndarray:
    truth = truth_of(fields, count)
    if truth is None or "electrons" not in truth:
        raise InputError(f"labelled events need the fields {', '.join(TRUTH)}, with one true number for each event")
    if (furthest := np.hypot(truth.x, truth.y).max()) > WALL_TOLERANCE * radius:
        raise InputError(
            f"the true positions reach r = {furthest:.4g}, and the wall is at {radius:.4g}; give them in cm"
        )
    return truth[list(TRUTH)].to_numpy(np.float32)


def _check_positions(job: Job, truth: np.ndarray, rows: np.ndarray) -> None:
    """The detector's own patterns are only a start, but they must be about the same tubes and axes."""
    top, area = job.detector.tubes.n_top, np.nan_to_num(job.events.area[rows])
    brightest = np.asarray(job.detector.tubes.position)[area[:, :top].argmax(axis=1)]
    scatter = np.median(np.hypot(*(brightest - truth[rows, :2]).T))
    if scatter > max(float(job.detector.pitch), float(job.detector.radius) / 4):
        raise InputError(
            f"the true positions are typically {scatter:.3g} cm from the brightest tube; "
            "check that they are in cm, on the detector's axes, and that the channels are in its order"
        )


def _scores(table: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    def score(rows: pd.Index) -> dict[str, float]:
        found = compare(table.loc[rows], truth.loc[rows])
        return {
            "events": len(rows),
            "ok": len(found) / len(rows),
            "error": found.error.mean(),
            "coverage": found.filter(["covers_x", "covers_y"]).mean().mean(),
            "charge_bias": found.filter(["charge"]).mean().mean() - 1,
            "charge_coverage": found.filter(["covers_electrons"]).mean().mean(),
        }

    thirds = truth.electrons.groupby(np.searchsorted(truth.electrons.quantile([1 / 3, 2 / 3]), truth.electrons))
    rows = {f"{some.min():.0f} to {some.max():.0f}": some.index for _, some in thirds} | {"all": truth.index}
    return pd.DataFrame({name: score(index) for name, index in rows.items()}).T

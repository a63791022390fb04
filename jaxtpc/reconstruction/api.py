"""`reconstruct`: check the input, run a method on the events that have an answer, and build the table."""

from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from operator import call
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxtpc.detector.api import Detector
from jaxtpc.detector.simulation.areas import UNITS
from jaxtpc.errors import InputError, unknown
from jaxtpc.io.columns import Fields, numbers
from jaxtpc.io.identifiers import beside, copied_fields, per_event
from jaxtpc.parallel import Progress
from jaxtpc.parallel.devices import single_precision
from jaxtpc.reconstruction.energy import energy_columns
from jaxtpc.reconstruction.events import STATUSES, checked_events
from jaxtpc.reconstruction.fields import named_fields
from jaxtpc.reconstruction.job import Job
from jaxtpc.reconstruction.screening.passes import screened_after, screened_before, screened_between
from jaxtpc.reconstruction.unknown_depth import over_all_depths

# Each is a module and its function from a `Job` to columns, imported on use: BOLFI's libraries load slowly.
METHODS = {
    "likelihood": ("likelihood", "likelihood"),
    "two-site": ("two_site.method", "two_site"),
    "bolfi": ("likelihood_free.method", "bolfi"),
    "abc": ("likelihood_free.method", "abc"),
    "npe": ("npe.method", "npe"),
    "tpf": ("tpf", "tpf"),
    "nn": ("network", "nn"),
    "centroid": ("baselines", "centroid"),
    "max-pmt": ("baselines", "max_pmt"),
}
SLOW = {"bolfi": 128, "abc": 32}  # events that take a core a few seconds
# The others are `screened_before`.
SCREENINGS: dict[str, Callable[..., Fields]] = {
    "likelihood": screened_between,
    "npe": screened_after,
    "tpf": screened_after,
    "two-site": call,  # it screens against its own fit
    "bolfi": call,  # as do these two, where they have one
    "abc": call,
}
READ_PULSES = ("npe",)
POSTERIORS = ("likelihood", "bolfi", "abc", "npe")
_SHARED = {
    "preset": ("default", "paper"),
    "discrepancy": ("euclidean", "bray-curtis", "energy"),
    "simulator": ("areas", "waveforms"),
    "charge_prior": ("log-uniform", "log-normal", "poisson"),
}
OPTIONS = {
    method: _SHARED | {"discrepancy": (learned, *_SHARED["discrepancy"])}
    for method, learned in [("bolfi", "mahalanobis"), ("abc", "scaled")]
}
FLAGS = {"out_of_reach": "out of the simulator's reach", "untrained": "outside the training range"}
SECOND_SITE = ["x_2", "y_2", "electrons_2", "total_electrons"]
ESTIMATES = ["x", "y", "z", "r", "x_s2", "y_s2", "electrons", *SECOND_SITE, "photons", "energy"]
UNCERTAINTIES = ["sd", "low", "high"]


@single_precision
def reconstruct(
    events: Any,
    detector: Detector | str | Path = "xenon1t",
    method: str = "likelihood",
    *,
    electrons: float | None = None,
    fiducial_radius: float | None = None,
    seed: int = 0,
    keep: Iterable[str] = (),
    field: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> pd.DataFrame:
    """One row per event, in order: position (cm), electrons, their uncertainties and a status.

    `events` is an array of areas (events, tubes) in pe; or a mapping, DataFrame, structured array or file with
    `area_per_channel` (or another `field`) and perhaps `alive`, `drift_time` and `s1_area`, which adds `photons` and
    `energy` (keV) if the detector knows its g1. `electrons` fixes the charge.
    `fiducial_radius` (cm) adds `p_fiducial`, the posterior's share within it.
    Identifiers and the fields in `keep` are copied. `progress` is called with each number of events finished.
    `bolfi` and `abc` take the options `preset`, `discrepancy`, `simulator` and `charge_prior`.
    `npe` takes a `network` from `train`, or its file.

    >>> import jaxtpc
    >>> areas = jaxtpc.expected_signal(Detector.load("xenon1t"), 10.0, -20.0, 100)
    >>> reconstruct([areas, 0 * areas])[["x", "y", "status"]].round(1)
          x     y status
    0  10.0 -20.0     ok
    1   NaN   NaN  empty
    """
    keep = [keep] if isinstance(keep, str) else list(keep)
    run, fields = partial(method_function(method, options), **options), named_fields(events, field, keep)
    job, status = job_for(fields, detector, electrons, seed, progress)
    job = job._replace(fiducial_radius=checked_radius(fiducial_radius, job.detector, method))
    copies = copied_fields(events, fields, keep, len(status))
    columns = beside(copies, columns_of(job, status, job.shared_out(run, method, sorted(options.items()))))
    return pd.DataFrame(columns, index=events.index if isinstance(events, pd.DataFrame) else None, copy=False)


def columns_of(job: Job, status: np.ndarray, answers: Fields) -> dict[str, Any]:
    """A row for every event, from a method's `answers` for the job's rows."""
    status[job.rows] = answers.pop("status")
    finite = np.all([np.isfinite(answers[name]) for name in ("x", "y", "electrons")], axis=0)
    for flag, reason in FLAGS.items():
        flagged = answers.pop(flag, slice(0))
        _set_status(status, job.rows[flagged], reason)
        finite[flagged] = False
    _set_status(status, job.rows[~finite], "no finite answer")
    answers |= energy_columns(job, answers)
    if job.fiducial_radius is None:
        answers.pop("p_fiducial", None)
    if "drift_time" in job.timing:
        answers.setdefault("z", job.drift_z)
        answers = over_all_depths(job, answers)

    columns: dict[str, Any] = {name: answers[name] for name in sorted(answers, key=_column_order)}
    if len(job.rows) < len(status) or not finite.all():
        for name, values in columns.items():
            columns[name] = np.full(len(status), np.nan, np.float32)
            columns[name][job.rows] = np.where(finite, values, np.nan)
    return columns | {"status": pd.Series(STATUSES).array.take(status)}


def units_of(table: pd.DataFrame) -> dict[str, str]:
    """The unit of each column of `reconstruct`'s table that has one."""
    return {
        name: UNITS[stem.removesuffix("_2").removeprefix("total_")]
        for name in table
        if (stem := _split(name)[0]) in ESTIMATES
    }


def method_function(method: str, options: dict[str, Any]) -> Callable[..., Any]:
    """The function behind a method's name, once the name and the options are known to be valid."""
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if method == "npe" and options.keys() == {"network"}:
        return import_module(f"{__package__}.methods.labelled.method").labelled
    for option, value in options.items():
        if option not in OPTIONS.get(method, ()):
            takers = f"bolfi and abc take {', '.join(_SHARED)}, and npe takes network"
            raise InputError(f"method {method!r} takes no option {option!r}; {takers}")
        if value not in OPTIONS[method][option]:
            raise unknown(option, value, OPTIONS[method][option])
    module, name = METHODS[method]
    function = getattr(import_module(f"{__package__}.methods.{module}"), name)
    return partial(SCREENINGS.get(method, screened_before), function)


def job_for(
    fields: Any,
    detector: Detector | str | Path,
    electrons: float | None,
    seed: int,
    progress: Progress | None,
    first_row: int = 0,
) -> tuple[Job, np.ndarray]:
    """The checked input, and each event's index into `STATUSES`."""
    if electrons is not None and (np.ndim(electrons) or not 0 < electrons < np.inf):
        raise InputError(f"electrons must be one positive number, or be left out; got {electrons}")
    loaded, events, status = checked_events(fields, jax.device_put(Detector.load(detector)), first_row)
    charge = None if electrons is None else float(electrons)
    timing = {name: fields[name] for name in ("drift_time", "sum_waveform", "dt") if name in fields}
    if "s1_area" in fields:
        timing["s1_area"] = per_event("s1_area", numbers("s1_area", fields["s1_area"]), len(status))
    return Job(loaded, events, np.flatnonzero(status == 0), charge, seed, progress, timing), status


def checked_radius(fiducial_radius: Any, detector: Detector, method: str) -> float | None:
    if fiducial_radius is None:
        return None
    if method not in (*POSTERIORS, "two-site"):
        raise InputError(
            f"method {method!r} has no posterior, and so no p_fiducial; cut on its r, or use {', '.join(POSTERIORS)}"
        )
    given, wall = np.asarray(fiducial_radius), float(detector.radius)
    if given.ndim or given.dtype.kind not in "fiu" or not 0 < given <= wall * (1 + 1e-6):
        raise InputError(
            f"the fiducial radius must be one number of cm, above 0 and up to the detector's radius, {wall:g}; "
            f"got {fiducial_radius!r}"
        )
    return float(given)


def _set_status(status: np.ndarray, rows: np.ndarray, reason: str) -> None:
    """A misfit's status stays, since it is the cause."""
    status[rows[status[rows] == 0]] = STATUSES.index(reason)


def _split(name: str) -> tuple[str, int]:
    """The quantity that a column is about, and its place among that quantity's columns."""
    stem, _, suffix = name.rpartition("_")
    return (stem, 1 + UNCERTAINTIES.index(suffix)) if suffix in UNCERTAINTIES else (name, 0)


def _column_order(name: str) -> tuple[int, ...]:
    """The estimates, then each one's uncertainty, then the rest."""
    stem, place = _split(name)
    return (place > 0, ESTIMATES.index(stem), place) if stem in ESTIMATES else (2,)

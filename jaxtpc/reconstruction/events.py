"""Events as users hold them, checked and brought to the one form that every method reads."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.errors import InputError
from jaxtpc.io.columns import numbers
from jaxtpc.io.identifiers import per_event
from jaxtpc.reconstruction.fields import AREAS, missing_areas, states_drift_unit
from jaxtpc.reconstruction.misfit import NO_MISFIT, Misfit, no_misfit

STATUSES = (
    "ok",
    "no data",
    "infinite area",
    "empty",
    "no light in the top array",
    "drift time out of range",
    "no finite answer",
    "out of the simulator's reach",
    "outside the training range",
    "not an S2",
    "does not fit one S2",
    "absurd tube",
    "saturated",
    "does not fit two S2s",
)
S2 = 2  # strax's `type` of peak
DRIFT_TOLERANCE = 0.05  # of the full drift: diffusion smears the times of events at either end


class Event(NamedTuple):
    """One event, or many along a first axis. A tube that is left out has a NaN area. The `misfit` is 0
    until screening finds one. `Job.run` gives each event the `fiducial_radius`."""

    area: Float[Array, " tubes"]
    depth: Float[Array, ""]
    row: Array
    misfit: Misfit = NO_MISFIT
    fiducial_radius: Any = None

    def seen_by(self, detector: Detector) -> tuple[Array, Array]:
        """The areas in true pe, zero where a tube is dead or left out, and a mask that is one elsewhere."""
        live = detector.tubes.responds(self.area)
        return jnp.where(live, detector.tubes.true_area(self.area), 0), live.astype(self.area.dtype)

    def own_detector(self, detector: Detector) -> Detector:
        """With the errors that hold for this event alone: its misfit, and that of undoing its tubes' saturation."""
        misfit, tubes = self.misfit, detector.tubes
        if tubes.saturation_area is not None:
            error = tubes.saturation_error * tubes.saturated_share(self.area)
            misfit = misfit._replace(charge=jnp.hypot(misfit.charge, error))
        return misfit.widened(detector, self.depth)

    def seen_on_top(self, detector: Detector) -> tuple[Array, Array]:
        """`seen_by` for the top array."""
        area, live = self.seen_by(detector)
        return area[: detector.tubes.n_top], live[: detector.tubes.n_top]


def checked_events(
    fields: Mapping[str, Any], detector: Detector, first_row: int = 0
) -> tuple[Detector, Event, np.ndarray]:
    """The detector without the tubes that are dead throughout, the events, and their indices into `STATUSES`."""
    area, tubes = _areas(fields, detector), len(detector.tubes)
    for name in fields.keys() & {"alive", "saturated_channel"}:
        flags = np.atleast_1d(numbers(name, fields[name])) > 0
        flags = flags[..., : area.shape[1]] if flags.shape[-1] == tubes else flags
        left_out = ~flags if name == "alive" else flags
        if left_out.shape == area.shape:
            area = np.where(left_out, np.float32(np.nan), area) if left_out.any() else area
        elif left_out.shape == area.shape[1:]:
            detector = detector.with_dead(np.flatnonzero(left_out))
        else:
            raise InputError(f"{name!r} has shape {flags.shape}; it must be {area.shape[1:]} or {area.shape}")
    if (given := area.shape[1]) < tubes:
        area, detector = np.pad(area, [(0, 0), (0, tubes - given)]), detector.with_dead(range(given, tubes))
    depth, outside = np.zeros(len(area), np.float32), np.zeros(len(area), bool)
    if "drift_time" in fields:
        time = per_event("drift_time", numbers("drift_time", fields["drift_time"]), len(area))
        length = np.float32(detector.drift_length)
        if not first_row:
            check_drift_unit(fields, detector)
        depth = (time - np.float32(detector.drift_offset)) * np.float32(detector.drift_velocity)
        outside = abs(depth / length - 0.5) > 0.5 + DRIFT_TOLERANCE
        depth = np.clip(np.nan_to_num(depth), 0, length)
    rows = np.arange(first_row, first_row + len(area), dtype=np.int32)
    events = Event._make([area, depth, rows, no_misfit((len(area),)), None])
    status = _status(area, detector)
    status[outside & (status == 0)] = STATUSES.index("drift time out of range")
    if "type" in fields:
        kind = per_event("type", np.asarray(fields["type"]), len(area))
        if kind.dtype.kind in "OSU":  # such as "S1"
            kind = pd.to_numeric(np.char.lstrip(kind.astype(str), " Ss"), errors="coerce")
        status[(kind != S2) & ~np.isnan(kind)] = STATUSES.index("not an S2")
    return detector, events, status


def check_drift_unit(fields: Mapping[str, Any], detector: Detector) -> bool:
    """Refuse drift times that would fit the detector in µs, and in ns would lie in its top thousandth. Events at
    the surface may do so, but they gather at its own time. Gives whether there were any times to judge."""
    times = numbers("drift_time", fields.get("drift_time", ()))
    if not (times := times[(times > 0) & np.isfinite(times)]).size:
        return False
    surface = float(detector.drift_offset)
    full = surface + float(detector.drift_length) / float(detector.drift_velocity)
    low, middle, high = np.quantile(times, [0.1, 0.5, 0.9])
    at_surface = abs(middle - surface) < 0.05 * surface and 0.8 * surface < low <= high < 1.2 * surface
    # An S2 that is paired with the wrong S1 may have several times the full drift.
    are_short = high < (1 + 4 * DRIFT_TOLERANCE) * full / 1000 or (middle < full / 1000 and high < 5 * full / 1000)
    if are_short and not at_surface and not states_drift_unit(fields):
        raise InputError(
            f"'drift_time' is mostly under {high:.4g}, but the full drift takes {full:,.0f} ns; give it in ns, or "
            "state its unit in its name, such as 'drift_time_us' (--rename drift_time=drift_time_us)"
        )
    return True


def _areas(fields: Mapping[str, Any], detector: Detector) -> np.ndarray:
    """Of all tubes, or of the top array."""
    tubes, top = len(detector.tubes), detector.tubes.n_top
    if AREAS not in fields:
        raise missing_areas(fields)
    area = numbers(AREAS, fields[AREAS])
    area = area.reshape(0, tubes) if not len(np.atleast_1d(area)) else np.atleast_2d(area)
    area = np.full((len(area), tubes), np.nan, np.float32) if area.shape[1:] == (0,) else area  # lists, all missing
    if area.ndim != 2:
        raise InputError(f"{AREAS!r} has shape {area.shape}; it must be (events, tubes)")
    if (given := area.shape[1]) not in (tubes, top):
        raise InputError(f"{AREAS!r} has {given} tubes, but the detector has {tubes}, {top} on top; check the detector")
    return area


def _status(area: np.ndarray, detector: Detector) -> np.ndarray:
    live = np.asarray(detector.tubes.alive) > 0
    weights = live / np.asarray(detector.tubes.area_scale)
    arrays = weights, weights * (np.arange(len(live)) < detector.tubes.n_top)
    summed = partial(np.einsum, "et,t->e")  # not `@`, whose threads would spin while the events are worked on
    with np.errstate(all="ignore"):
        total, top = (summed(area, each) for each in arrays)
        absent = np.zeros(len(area), bool)
        for rows in np.array_split(np.flatnonzero(np.isnan(total)), 1 + len(area) // 4096):
            seen = live & ~np.isnan(some := area[rows])
            total[rows], top[rows] = (summed(np.where(seen, some, 0), each) for each in arrays)
            absent[rows] = ~seen.any(axis=1)
    faults = [absent | ~live.any(), ~np.isfinite(total), total <= 0, top <= 0]
    return np.select(faults, range(1, len(faults) + 1))

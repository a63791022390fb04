"""Events as users hold them, checked and brought to the one form that every method reads."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from jaxtpc.detector import Detector
from jaxtpc.errors import InputError
from jaxtpc.io.columns import canonical, from_frame, numbers
from jaxtpc.io.identifiers import per_event

AREAS = "area_per_channel"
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
)
DRIFT_TOLERANCE = 0.05  # of the full drift: diffusion smears the times of events at either end


class Event(NamedTuple):
    """One event, or many along a first axis. A tube that is left out has a NaN area."""

    area: Float[Array, " tubes"]
    depth: Float[Array, ""]
    row: Array

    def seen_by(self, detector: Detector) -> tuple[Array, Array]:
        """The areas in true pe, zero where a tube is dead or left out, and a mask that is one elsewhere."""
        live = ~jnp.isnan(self.area) & (detector.tubes.alive > 0)
        return jnp.where(live, self.area * (1 / detector.tubes.area_scale), 0), live.astype(self.area.dtype)

    def seen_on_top(self, detector: Detector) -> tuple[Array, Array]:
        """`seen_by` for the top array."""
        area, live = self.seen_by(detector)
        return area[: detector.tubes.n_top], live[: detector.tubes.n_top]


def named_fields(events: Any) -> Mapping[str, Any]:
    """The fields of a mapping, a DataFrame or a structured array; any other array is the areas."""
    if isinstance(events, pd.DataFrame):
        return {AREAS: events.to_numpy()} if isinstance(events.columns, pd.RangeIndex) else from_frame(events)
    if names := getattr(getattr(events, "dtype", None), "names", None):
        return {canonical(name): events[name] for name in names}
    if not isinstance(events, Mapping):
        return {AREAS: events}
    events = {canonical(name): values for name, values in events.items()}
    if "area_0" in events:
        return from_frame(pd.DataFrame({name: v for name, v in events.items() if np.ndim(v) == 1}))
    return events


def checked_events(fields: Mapping[str, Any], detector: Detector) -> tuple[Detector, Event, np.ndarray]:
    """The detector without the tubes that are dead throughout, the events, and their indices into `STATUSES`."""
    area = _areas(fields, len(detector.tubes))
    alive = numbers("alive", fields.get("alive", np.ones(area.shape[1]))) > 0
    if alive.shape == area.shape:
        area = np.where(alive, area, np.float32(np.nan))
    elif alive.shape == area.shape[1:]:
        detector = detector.with_dead(np.flatnonzero(~alive))
    else:
        raise InputError(f"'alive' has shape {alive.shape}; it must be {area.shape[1:]} or {area.shape}")
    depth, outside = np.zeros(len(area), np.float32), np.zeros(len(area), bool)
    if "drift_time" in fields:
        time = per_event("drift_time", numbers("drift_time", fields["drift_time"]), len(area))
        length, full = np.float32(detector.drift_length), float(detector.drift_time(detector.drift_length))
        if 0 < (longest := np.nanmax(time, initial=0)) < min(full / 500, float(detector.drift_offset)):
            raise InputError(f"'drift_time' reaches only {longest:g}, and the full drift takes {full:g}; give it in ns")
        depth = (time - np.float32(detector.drift_offset)) * np.float32(detector.drift_velocity)
        outside = abs(depth / length - 0.5) > 0.5 + DRIFT_TOLERANCE
        depth = np.clip(np.nan_to_num(depth), 0, length)
    rows = np.arange(len(area), dtype=np.int32)
    events = Event._make([area, depth, rows])
    status = _status(area, detector)
    return detector, events, np.where(outside & (status == 0), STATUSES.index("drift time out of range"), status)


def _areas(fields: Mapping[str, Any], tubes: int) -> np.ndarray:
    if AREAS not in fields:
        found = ", ".join(list(fields)[:12]) or "nothing"
        raise InputError(f"field {AREAS!r} (in a flat table: area_0, area_1, ...) is missing; found {found}")
    area = numbers(AREAS, fields[AREAS])
    area = area.reshape(0, tubes) if area.shape == (0,) else np.atleast_2d(area)
    if area.ndim != 2:
        raise InputError(f"{AREAS!r} has shape {area.shape}; it must be (events, tubes)")
    if area.shape[1] != tubes:
        raise InputError(f"{AREAS!r} has {area.shape[1]} tubes, but the detector has {tubes}; check the detector")
    return area


def _status(area: np.ndarray, detector: Detector) -> np.ndarray:
    live = np.asarray(detector.tubes.alive) > 0
    weights = live / np.asarray(detector.tubes.area_scale)
    arrays = weights, weights * (np.arange(len(live)) < detector.tubes.n_top)
    with np.errstate(all="ignore"):
        total, top = (area @ each for each in arrays)
        absent = np.zeros(len(area), bool)
        for rows in np.array_split(np.flatnonzero(np.isnan(total)), 1 + len(area) // 4096):
            seen = live & ~np.isnan(some := area[rows])
            total[rows], top[rows] = (np.where(seen, some, 0) @ each for each in arrays)
            absent[rows] = ~seen.any(axis=1)
    faults = [absent | ~live.any(), ~np.isfinite(total), total <= 0, top <= 0]
    return np.select(faults, range(1, len(faults) + 1))

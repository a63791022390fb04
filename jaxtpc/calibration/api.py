"""`calibrate`: select the events; fit the light, then the field, then the charge, then the energy scale;
and say what stayed undetermined."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxtpc.calibration import findings
from jaxtpc.calibration.assessment import assess
from jaxtpc.calibration.charge import fitted_charge
from jaxtpc.calibration.distortion import Stretch, with_distortion
from jaxtpc.calibration.doke import fitted_gains
from jaxtpc.calibration.field import Field, Radii, fitted_field
from jaxtpc.calibration.light.fit import Sample
from jaxtpc.calibration.light.model import EventFit
from jaxtpc.calibration.light.noise import expected_square, model_error
from jaxtpc.calibration.light.rounds import fitted_light
from jaxtpc.calibration.light.state import State
from jaxtpc.calibration.light.table import with_table
from jaxtpc.calibration.regression import FEWEST_IN_LINE
from jaxtpc.calibration.result import Calibration, tube_table
from jaxtpc.calibration.selection import FEWEST_EVENTS, selected
from jaxtpc.detector.api import Detector
from jaxtpc.detector.files.config import MOST_ERROR
from jaxtpc.errors import InputError
from jaxtpc.parallel import Progress
from jaxtpc.parallel.devices import single_precision
from jaxtpc.reconstruction.misfit import SHIFT

MAX_NONUNIFORMITY = 6.0  # standard deviations
# How far short of the wall the light map alone may put the source's edge: in distances between tubes, and in radii.
SHORT_BY_PITCH, SHORT_BY_RADIUS = 0.28, 0.08

type PerSample = float | Sequence[float] | None


def calibrate(
    events: Any,
    detector: Detector | str | Path = "xenon1t",
    *,
    electrons: PerSample = None,
    energies: PerSample = None,
    seed: int = 0,
) -> Calibration:
    """Fit the detector to the events of uniform sources, whose positions are unknown.

    `events` are as for `reconstruct`, or a list of such samples. `electrons`, the mean number that a source of fixed
    energy makes, sets the absolute light yield: give one for each sample, or one for all. `energies`, one in keV for
    each sample, fit the S1 map, g1 and g2 to the events' `s1_area`. Of more than 20,000 events, `seed` chooses that
    many.
    """
    several = isinstance(events, list | tuple) and len(events) > 0 and np.ndim(events[0]) != 1
    samples = {f"sample {i}": [sample] for i, sample in enumerate(events)} if several else {"events": [events]}
    return calibrate_samples(samples, detector, electrons, energies, seed)


@single_precision
def calibrate_samples(
    samples: Mapping[str, Iterable[Any]],
    detector: Detector | str | Path,
    electrons: PerSample,
    energies: PerSample,
    seed: int,
    progress: Progress | None = None,
) -> Calibration:
    """`calibrate` for samples with names, which its errors give. Each comes in pieces."""
    start = Detector.load(detector)
    if electrons is not None and np.size(electrons) == 1:
        electrons = np.resize(electrons, len(samples)).tolist()
    means, lines = _for_each(samples, electrons, "numbers of electrons"), _for_each(samples, energies, "energies")
    selection = selected(samples, start, seed)
    events, source = selection.events, selection.source
    for name in lines or ():
        if np.sum((selection.s1_area > 0) & selection.timed & (source == name)) < FEWEST_IN_LINE:
            raise InputError(f"{name}: has too few events with an 's1_area' and a 'drift_time', which its energy needs")
    state = State.of(selection.detector, selection.log_factors, selection.reach)
    unchanged = state._replace(
        start=jax.device_get(start),
        parameters=0 * state.parameters,
        bottom=0 * state.bottom,
        log_gains=0 * state.log_gains,
    )
    before = assess(with_table(unchanged.light_map()), events)
    state, fits, good = fitted_light(state, Sample(events, before.x_s2, before.y_s2), progress or (lambda count: None))

    # Beside events that have a drift time, the others would pass for ones at the surface.
    placed = selection.timed | (selection.timed.sum() < FEWEST_EVENTS)
    drift = _field(start, jax.tree.map(lambda field: field[placed[good]], fits), events.depth[good[placed[good]]])
    untimed = set(source) - set(source[placed])
    means = {name: mean for name, mean in (means or {}).items() if name not in untimed} or None
    stretch = drift and Stretch(start, drift, float(np.quantile(events.depth[good], 0.01)))
    error = model_error(fits, state.error, 0.0, start.tubes.n_top)
    fitted = _with_errors(with_table(state.light_map(), stretch), state, expected_square(*error) ** 0.5)
    after = assess(fitted, events)
    fitted = with_distortion(fitted, drift, stretch) if drift and stretch else fitted
    of_events = after.table(fitted, events, source).assign(depth=events.depth, photons=after.photons)
    charge = fitted_charge(fitted, of_events.assign(good=of_events.index.isin(good) & placed), means)
    calibrated, doke = state.without_absent_flaws(charge.detector), None
    if lines:
        in_line = after.table(calibrated, events, source).assign(depth=events.depth, s1_area=selection.s1_area)
        calibrated, doke = fitted_gains(calibrated, in_line.loc[charge.line], lines, means is not None)

    calibrated, tubes = jax.device_put(calibrated), tube_table(state, before, after, good)
    notes = [
        *selection.notes,
        *findings.about_light(state, tubes, len(good), len(source), error),
        *findings.about_field(drift),
        *findings.about_charge(charge, bool(means or doke), bool(events.depth.any())),
        *findings.about_energy(doke, lines, bool(np.any(selection.s1_area > 0))),
    ]
    tables = before.table(start, events, source), after.table(calibrated, events, source)
    shadows = state.shadows.plane.grid(np.exp(state.shadows.values))
    return Calibration(
        calibrated, start.with_dead(np.flatnonzero(selection.masked)), tubes, *tables, notes, shadows, state.reach, doke
    )


def _for_each(samples: Mapping[str, Any], given: PerSample, name: str) -> dict[str, float] | None:
    if given is None:
        return None
    numbers = np.ravel(given)
    if numbers.dtype.kind not in "fiu" or not np.all((numbers > 0) & np.isfinite(numbers)):
        raise InputError(f"the {name} must be positive numbers, or be left out; got {given}")
    if len(numbers) != len(samples):
        raise InputError(f"there are {len(numbers)} {name} and {len(samples)} samples; give one for each")
    return dict(zip(samples, numbers.tolist(), strict=True))


def _field(start: Detector, fits: EventFit, depth: Any) -> Field | None:
    """None if the source is not uniform."""
    radius = float(start.radius)
    found = fitted_field(start, Radii.of(start, fits.normal, fits.information.sum(axis=1), depth))
    if found.shortfall > min(SHORT_BY_PITCH * found.pitch, SHORT_BY_RADIUS):
        raise InputError(
            f"the source stops {found.shortfall * radius:.2g} cm short of the wall, which would stretch the map. "
            "Give events that fill the liquid, with no fiducial cut; if these do, check 'radius' and the "
            "distortion at the surface"
        )
    return found if found.nonuniformity < MAX_NONUNIFORMITY else None


def _with_errors(detector: Detector, state: State, error: float) -> Detector:
    """The errors that many tubes share are the fit's own uncertainty, and a part of the model error as for a misfit."""
    position = np.hypot(state.position_variance**0.5, SHIFT * error * float(detector.pitch))
    numbers: dict[str, Any] = {
        "model_error": np.float32(min(error, MOST_ERROR)),
        "saturation_error": np.float32(state.saturation_error),
    }
    return replace(
        detector,
        tubes=replace(detector.tubes, **numbers),
        position_error=np.float32(max(position, detector.position_error)),  # type: ignore[arg-type]
    )

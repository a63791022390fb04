"""`--method npe`: train or load the networks, and run them on each event."""

from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.digitiser import DT
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.errors import InputError
from jaxtpc.io.columns import Fields, numbers
from jaxtpc.io.identifiers import per_event
from jaxtpc.parallel.events import Chunk
from jaxtpc.parallel.programs import run
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Answer, Job, filled, interval
from jaxtpc.reconstruction.methods.npe import areas, pulse
from jaxtpc.reconstruction.methods.npe.marginals import Marginals, answer_of, marginals, s2_columns
from jaxtpc.reconstruction.methods.summary.examples import all_alive
from jaxtpc.reconstruction.methods.summary.fit import PatternSummary, summaries
from jaxtpc.reconstruction.methods.summary.learning import summariser_for
from jaxtpc.reconstruction.methods.summary.suspects import suspects
from jaxtpc.reconstruction.methods.summary.table import Table
from jaxtpc.reconstruction.pattern.quadrature import Z_95

CHUNK, SMALL_CHUNK = Chunk(256, 16), Chunk(64, 16)
DRAWS, DEPTHS = 4000, 16


class Model(NamedTuple):
    detector: Detector
    table: Table
    areas: dict
    pulses: dict | None


def npe(job: Job) -> Fields:
    """Posterior means, standard deviations and 95% intervals; with `sum_waveform`, those of z too."""
    model, summary, pulses, from_pulse = _prepared(job)
    known = job._replace(events=(job.events, summary), rows=job.rows[~from_pulse])
    columns: dict[str, Any] = {"suspect": suspects(job, model.table, summary)}
    if "sum_waveform" not in job.timing:
        return columns | known.run(_at_known_depth, CHUNK, model)
    z = job.drift_z
    columns |= interval("z", z, 0 * z, z.copy(), z.copy())
    if not (from_pulse.any() and from_pulse.all()):
        filled(columns, ~from_pulse, known.run(_at_known_depth, CHUNK, model))
    if not from_pulse.any():
        return columns
    with_pulses = job._replace(events=(job.events, summary, pulses), rows=job.rows[from_pulse])
    return filled(columns, from_pulse, with_pulses.run(_with_pulse, SMALL_CHUNK, model))


def posteriors(job: Job) -> list[np.ndarray]:
    """Draws of (x, y) from each posterior."""
    model, summary, pulses, from_pulse = _prepared(job)
    found = []
    for row, infers in zip(job.rows, from_pulse, strict=True):
        given = jax.tree.map(itemgetter(row), (job.events, summary, pulses if infers else None))
        points = np.asarray(run(_draws, jax.random.fold_in(jax.random.key(job.seed), row), model, *given))
        found.append(points[radius_of(*points.T) <= job.detector.radius])
    return found


def _prepared(job: Job) -> tuple[Model, PatternSummary, tuple[np.ndarray, np.ndarray] | None, np.ndarray]:
    """The networks that the job needs, the summaries, the waveforms with their sample widths, and the rows that are
    to use those."""
    pulses = _pulses(job)
    from_pulse = np.zeros(len(job.rows), bool)
    if pulses is not None:
        from_pulse = (~job.has_drift_time & (np.fmax.reduce(pulses[0], axis=1, initial=0) > 0))[job.rows]
    whole, summariser = all_alive(job.detector), summariser_for(job)
    of_areas = job.trained(areas.train_on, whole, summariser, areas.EVENTS)
    of_pulses = job.trained(pulse.train_on, whole, pulse.EVENTS) if from_pulse.any() else None
    summary = job.for_all_events(summaries(job.detector, summariser, job.events, job.rows))
    return Model(job.detector, summariser.table, of_areas, of_pulses), summary, pulses, from_pulse


def _pulses(job: Job) -> tuple[np.ndarray, np.ndarray] | None:
    if "sum_waveform" not in job.timing or job.has_drift_time.all():
        return None
    waveform, count = np.atleast_2d(numbers("sum_waveform", job.timing["sum_waveform"])), len(job.events.row)
    if waveform.ndim != 2 or len(waveform) != count:
        raise InputError(f"'sum_waveform' has shape {waveform.shape}; it must be ({count}, samples)")
    dt = per_event("dt", numbers("dt", job.timing.get("dt", DT)), count)
    if len(job.rows) > 1 and not (dt >= 0.5).any():
        raise InputError(f"'dt' is {dt[job.rows[0]]:g}; give the width of a sample in ns")
    return waveform, dt


def _at_depth(model: Model, summary: PatternSummary, event: Event, depth: Scalar) -> tuple[Marginals, Array]:
    frame, features = areas.frame_and_features(model.detector, summary, depth)
    found = marginals(frame, areas.ESTIMATOR.posterior(model.areas, features), event.fiducial_radius)
    return found, areas.untrained(model.areas, frame, features)


def _depth(model: Model, summary: PatternSummary, event: Event, waveform: Array, dt: Scalar) -> pulse.Depth:
    assert model.pulses is not None
    x, y, *_ = summary.normal.within(model.detector.radius, summary.normal[:2])
    depth = pulse.depth_of(model.detector, model.pulses, pulse.features_of(model.detector, waveform, dt, x, y))
    area = model.detector.tubes.recorded(event.seen_by(model.detector)[0]).sum()
    return depth._replace(
        untrained=depth.untrained | pulse.misses_area(model.detector, waveform, area, summary.live_share)
    )


def _at_known_depth(model: Model, electrons: Scalar | None, given: tuple[Event, PatternSummary]) -> Answer:
    event, summary = given
    found, untrained = _at_depth(model, summary, event, depth := event.depth)
    answer = answer_of(model.detector, electrons, found, found.ends)
    return answer | s2_columns(model.detector.to_s2, answer, depth) | {"untrained": untrained}


def _with_pulse(
    model: Model, electrons: Scalar | None, given: tuple[Event, PatternSummary, tuple[Array, Array]]
) -> Answer:
    """As for every method, the estimates are those at the surface, unless the pulse excludes it. The intervals
    span all depths that it allows."""
    detector, (event, summary, its_pulse) = model.detector, given
    depth = _depth(model, summary, event, *its_pulse)
    depths = jnp.stack([depth.assumed, depth.low, depth.high])
    found, untrained = jax.vmap(partial(_at_depth, model, summary, event))(depths)
    best = jax.tree.map(lambda field: field[0], found)
    # An end of the depth's interval that the detector has cut short holds no slack, so there the errors add in full.
    moved, cut = (
        found.mean - best.mean[None],
        jnp.stack([False, depth.low <= 0, depth.high > 0.999 * detector.drift_length]),
    )
    half_width = jnp.where(cut[:, None], found.half_width + abs(moved), jnp.hypot(found.half_width, moved))
    down, up = (jnp.where(side * moved >= 0, half_width, 0).max(axis=0) for side in (-1, 1))
    shift = (found.mean[2] - found.mean[1]) / (2 * Z_95)
    widened = best._replace(variance=best.variance + shift**2, xy=best.xy + shift[0] * shift[1])
    return {
        **answer_of(detector, electrons, widened, (best.mean - down, best.mean + up)),
        **s2_columns(detector.to_s2, answer_of(detector, None, best, best.ends), depth.assumed),
        **interval("z", -depth.mean, depth.sd, -depth.high, 0 - depth.low),
        "untrained": depth.untrained | untrained[0],
    }


def _draws(
    key: Array, model: Model, event: Event, summary: PatternSummary, its_pulse: tuple[Array, Array] | None
) -> Array:
    model = model._replace(detector=event.own_detector(model.detector))
    depths = jnp.full(DEPTHS, event.depth)
    if its_pulse is not None:
        depth = _depth(model, summary, event, *its_pulse)
        scores = ndtri((np.arange(DEPTHS) + 0.5) / DEPTHS) / Z_95
        depths = jnp.interp(scores, np.arange(-1.0, 2), jnp.stack([depth.low, depth.mean, depth.high]))

    def at(key: Array, depth: Scalar) -> Array:
        frame, features = areas.frame_and_features(model.detector, summary, depth)
        return frame.positions(key, areas.ESTIMATOR.posterior(model.areas, features), DRAWS // DEPTHS)

    return jax.vmap(at)(jax.random.split(key, DEPTHS), depths).reshape(-1, 2)

"""Summary statistics of an event, whatever its dead tubes: a fitted position, its covariance, and the fit's χ².

The fit is by weighted least squares to a table of mean patterns. It evaluates no likelihood: each tube's weight is
learned from simulations, and so are the fit's bias and spread, by the method that uses it.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.parallel.events import Chunk, map_events
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.methods.summary.table import Table, nearest_node, node_at, side_of, spacing_of
from jaxtpc.reconstruction.methods.summary.weights import Linearised, reweighted
from jaxtpc.reconstruction.pattern.charge import drift_variance
from jaxtpc.reconstruction.pattern.fit import FEW_TUBES, HitPattern, first_maximum, multinomial_log_likelihood
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D

QUICK_STEPS, THOROUGH_STEPS = 2, 3
QUICK_CHUNK, THOROUGH_CHUNK = Chunk(128, 32), Chunk(64, 16)
MIN_LIVE_SHARE, MAX_REDUCED_CHI2 = 0.75, 3.0  # a share of the light, and χ² for each tube


class Summariser(NamedTuple):
    """The mean patterns, and the network that gives the tubes' `weights`."""

    table: Table
    weights: Any


class PatternSummary(NamedTuple):
    """`last_step` is in cm, `live_share` is the share of the light on live tubes, and χ² is per live tube.
    `worst_chi2` is that of the tube that fits worst. The fit ended at the `peak`."""

    normal: Gaussian2D
    last_step: Scalar
    area: Scalar
    live_share: Scalar
    reduced_chi2: Scalar
    worst_chi2: Scalar
    peak: tuple[Scalar, Scalar]

    def electrons(self, detector: Detector, x: Scalar, y: Scalar, depth: Scalar) -> tuple[Scalar, Scalar]:
        """A first estimate, with no loss to thresholds, for an interaction here; and its relative variance."""
        photons = self.area / detector.tubes.photon_moments()[0]
        electrons = photons / (self.live_share * detector.photons_from_depth(x, y, depth))
        return electrons, detector.tubes.dispersion / self.area + drift_variance(detector, electrons, depth)


def quick_summary(detector: Detector, summariser: Summariser, event: Event) -> tuple[PatternSummary, Array]:
    """From the middle of the brightest tubes; and whether that start has failed, as under dead or few tubes."""
    area, _ = event.seen_on_top(detector)
    weight = jnp.maximum(area, 0) ** 3
    x, y = ((weight * axis).sum() / weight.sum() for axis in detector.tubes.position[: len(area)].T)
    summary = _summary(detector, summariser, event, x, y, QUICK_STEPS, unrolled=True)
    spacing = spacing_of(detector, side_of(summariser.table))
    unconverged = (summary.last_step > spacing) | (summary.reduced_chi2 > MAX_REDUCED_CHI2)
    unconverged |= summary.normal.xx + summary.normal.yy > 4 * spacing**2
    return summary, unconverged | (summary.live_share < MIN_LIVE_SHARE) | (detector.tubes.n_top <= FEW_TUBES)


def thorough_summary(detector: Detector, summariser: Summariser, event: Event) -> PatternSummary:
    """From the best node of a scan of the disc; or, if many nodes match, from the spread of those. With no light
    on top, x is NaN."""
    side, stride = side_of(summariser.table), 1 if detector.tubes.n_top <= FEW_TUBES else 3
    i, j = np.mgrid[stride // 2 : side : stride, stride // 2 : side : stride].reshape(2, -1)
    nodes = (i * side + j)[np.hypot(2 * i / (side - 1) - 1, 2 * j / (side - 1) - 1) < 1]
    match = multinomial_log_likelihood(
        detector, HitPattern.of(detector, *event.seen_on_top(detector)), summariser.table[0, nodes]
    )
    (x, y, spacing), best = node_at(detector, side, nodes), first_maximum(match)
    summary = _summary(detector, summariser, event, x[best], y[best], THOROUGH_STEPS, unrolled=False)
    scan = Gaussian2D.of_points(x, y, jax.nn.softmax(match), floor=(stride * spacing) ** 2 / 12)
    broad = scan.xx + scan.yy > (stride * spacing) ** 2 / 2
    wide = summary._replace(normal=scan, last_step=0 * spacing)
    summary = jax.tree.map(partial(jnp.where, broad), wide, summary)
    is_lit = event.seen_on_top(detector)[0].sum() > 0
    return summary._replace(normal=summary.normal._replace(x=jnp.where(is_lit, summary.normal.x, jnp.nan)))


def thorough_summaries(
    detector: Detector, summariser: Summariser, events: Event, rows: np.ndarray | None = None
) -> PatternSummary:
    """`thorough_summary` of these `rows`, or of all."""
    return _of_rows(thorough_summary, THOROUGH_CHUNK, detector, summariser, events, rows)


def summaries(detector: Detector, summariser: Summariser, events: Event, rows: np.ndarray) -> PatternSummary:
    """The quick summaries, and the thorough ones where those fail."""
    found, failed = _of_rows(quick_summary, QUICK_CHUNK, detector, summariser, events, rows)
    if failed.any():
        again = thorough_summaries(detector, summariser, events, rows[failed])
        for field, values in zip(jax.tree.leaves(found), jax.tree.leaves(again), strict=True):
            field[failed] = values
    return found


def _of_rows(
    summary: Callable[..., Any],
    chunk: Chunk,
    detector: Detector,
    summariser: Summariser,
    events: Event,
    rows: np.ndarray | None,
) -> Any:
    rows = np.arange(len(events.row)) if rows is None else rows
    return map_events(_with_own_detector, (Partial(summary), detector, summariser), events, rows, chunk)


def _with_own_detector(summary: Callable[..., Any], detector: Detector, summariser: Summariser, event: Event) -> Any:
    return summary(event.own_detector(detector), summariser, event)


def linearised(detector: Detector, table: Table, event: Event, x: Scalar, y: Scalar) -> Linearised:
    """The event beside the table at the node nearest to (x, y)."""
    (area, live), node = event.seen_on_top(detector), nearest_node(detector, side_of(table), x, y)
    node_x, node_y, _ = node_at(detector, side_of(table), node)
    share, slope_x, slope_y = (rows.at[node].get(mode="clip", wrap_negative_indices=False) for rows in table)
    light = share * jnp.maximum(1 + slope_x * (x - node_x) + slope_y * (y - node_y), 0.5)
    pattern, error = HitPattern.of(detector, area, live), detector.tubes.model_error
    return Linearised(area, pattern, node_x, node_y, share, slope_x, slope_y, light, (live * light).sum(), error)


def _summary(
    detector: Detector, summariser: Summariser, event: Event, x: Scalar, y: Scalar, steps: int, unrolled: bool
) -> PatternSummary:
    """The first step has the plain weights, since the learned ones need a start that nearly fits."""
    top, (every, live) = detector.tubes.n_top, event.seen_by(detector)
    max_step = 2 * detector.radius / max(top, FEW_TUBES) ** 0.5

    def step(number: Array | int, state: tuple[Any, ...]) -> tuple[Any, ...]:
        at = linearised(detector, summariser.table, event, *state[0])
        pattern = reweighted(detector, summariser.weights, at, learned=number > 0)
        fit = at.fit(detector, pattern)
        step_x, step_y = fit.normal.x - at.x, fit.normal.y - at.y
        damping = jnp.minimum(max_step / radius_of(step_x, step_y), 1)
        normal = fit.normal._replace(x=at.x + damping * step_x, y=at.y + damping * step_y)
        x, y, *_ = normal.within(detector.radius, normal[:2])
        above = (live[:top] * at.share * (1 + at.slope_x * (x - at.x) + at.slope_y * (y - at.y))).sum()
        return (x, y), normal, fit.expected(pattern, at.x, at.y), above, radius_of(x - at.x, y - at.y)

    state = (x, y), Gaussian2D(x, y, x, x, x), every[:top], x, x
    if unrolled:
        state = reduce(lambda state, number: step(number, state), range(steps), state)
    else:
        state = jax.lax.fori_loop(0, steps, step, state)
    peak, normal, expected, above, last_step = state
    weight = HitPattern.of(detector, every[:top], live[:top]).weight
    chi2 = weight * (every[:top] - expected) ** 2 / (detector.tubes.dispersion * expected + 1e-20)
    below = live[top:].sum() / max(len(live) - top, 1)
    live_share = detector.top_fraction * jnp.maximum(above, 1e-3) + (1 - detector.top_fraction) * below
    return PatternSummary(normal, last_step, every.sum(), live_share, chi2.sum() / live[:top].sum(), chi2.max(), peak)

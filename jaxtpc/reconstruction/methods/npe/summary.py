"""Summary statistics of an event, whatever its dead tubes: a fitted position, its covariance, and the fit's χ².

The fit is a weighted least-squares fit to a table of patterns, read at the nearest node. It need only be quick
and keep most of the information: the network learns its bias and its spread from simulations.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.parallel.programs import run
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.pattern.fit import (
    FEW_TUBES,
    HitPattern,
    first_maximum,
    fisher_scoring_step,
    multinomial_log_likelihood,
)
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.screening.suspicion import is_suspect

NODES_PER_TUBE, FEWEST_NODES = 5.5, 48  # along a diameter
QUICK_STEPS, THOROUGH_STEPS = 2, 3
MIN_LIVE_SHARE, MAX_REDUCED_CHI2 = 0.75, 3.0  # a share of the light, and χ² for each tube

type Table = Float[Array, "3 nodes top"]
"""At each node: the tubes' shares of the light, and the slopes of their logarithms in x and y."""


class PatternSummary(NamedTuple):
    """`last_step` is in cm, `live_share` is the share of the light on live tubes, and χ² is per live tube."""

    normal: Gaussian2D
    last_step: Scalar
    area: Scalar
    live_share: Scalar
    reduced_chi2: Scalar
    suspect: Array


def table_of(detector: Detector) -> Table:
    return run(_table, detector)


def _table(detector: Detector) -> Table:
    count = max(round(NODES_PER_TUBE * detector.tubes.n_top**0.5), FEWEST_NODES)
    x, y, spacing = _node(detector, count, np.arange(count**2))

    def log_share(x: Array, y: Array) -> Array:
        light = jax.vmap(detector.top_light)(x, y)
        return jnp.log(light / light.sum(axis=1, keepdims=True))

    half = spacing / 2
    inside = jnp.minimum((detector.radius - half) / radius_of(x, y), 1)  # beyond the wall, the slopes are the wall's
    u, v = inside * x, inside * y
    slope_x, slope_y = (
        (log_share(u + a, v + b) - log_share(u - a, v - b)) / spacing for a, b in [(half, 0 * half), (0 * half, half)]
    )
    share = jnp.exp(log_share(u, v) + slope_x * (x - u)[:, None] + slope_y * (y - v)[:, None])
    return jnp.stack([share / share.sum(axis=1, keepdims=True), slope_x, slope_y])


def quick_summary(detector: Detector, table: Table, event: Event) -> tuple[PatternSummary, Array]:
    """From the middle of the brightest tubes; and whether that start has failed, as under dead or few tubes."""
    area, _ = event.seen_on_top(detector)
    weight = jnp.maximum(area, 0) ** 3
    x, y = ((weight * axis).sum() / weight.sum() for axis in detector.tubes.position[: len(area)].T)
    summary = _summary(detector, table, event, x, y, QUICK_STEPS)
    spacing = _spacing(detector, _side(table))
    unconverged = (summary.last_step > spacing) | (summary.reduced_chi2 > MAX_REDUCED_CHI2)
    unconverged |= summary.normal.xx + summary.normal.yy > 4 * spacing**2
    return summary, unconverged | (summary.live_share < MIN_LIVE_SHARE) | (detector.tubes.n_top <= FEW_TUBES)


def thorough_summary(detector: Detector, table: Table, event: Event) -> PatternSummary:
    """From the best node of a scan of the disc; or, if many nodes match, from the spread of those."""
    side, stride = _side(table), 1 if detector.tubes.n_top <= FEW_TUBES else 3
    i, j = np.mgrid[stride // 2 : side : stride, stride // 2 : side : stride].reshape(2, -1)
    nodes = (i * side + j)[np.hypot(2 * i / (side - 1) - 1, 2 * j / (side - 1) - 1) < 1]
    match = multinomial_log_likelihood(detector, HitPattern.of(detector, *event.seen_on_top(detector)), table[0, nodes])
    (x, y, spacing), best = _node(detector, side, nodes), first_maximum(match)
    summary = _summary(detector, table, event, x[best], y[best], THOROUGH_STEPS)
    scan = Gaussian2D.of_points(x, y, jax.nn.softmax(match), floor=(stride * spacing) ** 2 / 12)
    broad = scan.xx + scan.yy > (stride * spacing) ** 2 / 2
    wide = summary._replace(normal=scan, last_step=0 * spacing)
    return jax.tree.map(partial(jnp.where, broad), wide, summary)


def summarise(detector: Detector, table: Table, event: Event) -> PatternSummary:
    """The quick summary, or the thorough one where that fails."""
    quick, failed = quick_summary(detector, table, event)
    return jax.tree.map(partial(jnp.where, failed), thorough_summary(detector, table, event), quick)


def _summary(detector: Detector, table: Table, event: Event, x: Scalar, y: Scalar, steps: int) -> PatternSummary:
    side, top, (every, live) = _side(table), detector.tubes.n_top, event.seen_by(detector)
    pattern = HitPattern.of(detector, every[:top], live[:top])
    total = pattern.area.sum()
    photons, max_step = total / detector.tubes.dispersion, 2 * detector.radius / max(top, FEW_TUBES) ** 0.5
    for _ in range(steps):
        i, j = (
            jnp.clip((along / detector.radius + 1) * (side - 1) / 2 + 0.5, 0, side - 1).astype(int) for along in (x, y)
        )
        node_x, node_y, _ = _node(detector, side, i * side + j)
        share, *slopes = (rows.at[i * side + j].get(mode="clip", wrap_negative_indices=False) for rows in table)
        fit = fisher_scoring_step(detector, pattern, node_x, node_y, share, *slopes)
        step_x, step_y = fit.normal.x - node_x, fit.normal.y - node_y
        damping = jnp.minimum(max_step / radius_of(step_x, step_y), 1)
        normal = fit.normal._replace(x=node_x + damping * step_x, y=node_y + damping * step_y)
        x, y, *_ = normal.within(detector.radius, normal[:2])

    chi2 = photons * ((pattern.area**2 / (fit.share + 1e-20)).sum() / total**2 - 1) - fit.normal.chi2(node_x, node_y)
    above = (live[:top] * share * (1 + slopes[0] * (x - node_x) + slopes[1] * (y - node_y))).sum()
    below = live[top:].sum() / max(len(live) - top, 1)
    live_share = detector.top_fraction * jnp.maximum(above, 1e-3) + (1 - detector.top_fraction) * below
    suspect = is_suspect(detector, event, fit.expected(pattern, node_x, node_y))
    last_step = radius_of(x - node_x, y - node_y)
    return PatternSummary(normal, last_step, every.sum(), live_share, chi2 / live[:top].sum(), suspect)


def _side(table: Table) -> int:
    return round(table.shape[1] ** 0.5)


def _spacing(detector: Detector, count: int) -> Scalar:
    return 2 * detector.radius / (count - 1)


def _node(detector: Detector, count: int, index: Array | np.ndarray) -> tuple[Array, Array, Scalar]:
    spacing = _spacing(detector, count)
    x, y = (spacing * place.astype(np.float32) - detector.radius for place in (index // count, index % count))
    return x, y, spacing

"""The posterior of position and electrons under the detector's own likelihood.

The priors are uniform on the disc and log-uniform in electrons. The total area then carries almost no information on
position, so the posterior splits: position from the top pattern, then electrons from the total.

Most events are bright enough for the likelihood to be normal in the S2's position; the wall and the
distortion, which are not, enter exactly. The rest get the likelihood itself, mapped over the whole disc.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.io.columns import Fields
from jaxtpc.parallel.events import BATCH_AXIS, Chunk
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Answer, Job, filled, interval
from jaxtpc.reconstruction.pattern.charge import drift_variance, light_at, live_share, on_live_tubes
from jaxtpc.reconstruction.pattern.fit import HitPattern, is_plain, local_fit, search
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.pattern.goodness import p_value, stray_widening
from jaxtpc.reconstruction.pattern.quadrature import (
    GRID_SIGMAS,
    PosteriorMap,
    exact_s2,
    nearby_s2,
    nodes_between,
    posterior_map,
    summarise,
)
from jaxtpc.reconstruction.pattern.radius import radial_marginal
from jaxtpc.reconstruction.pattern.whole_disc import scan_nodes, whole_disc_map
from jaxtpc.reconstruction.screening.suspicion import is_suspect

CHUNK, BROAD_CHUNK = Chunk(128, 16), Chunk(16, 64)
NODES = 12
ROUGH_TOLERANCE = 3.0  # of the search, since `local_fit` takes one more step
NORMAL_BELOW = 0.6  # √(var x + var y), in steps of the whole disc's scan, under which the likelihood is taken as normal


class PatternFit(NamedTuple):
    """All that the posterior needs from the pattern fit: a few numbers per event."""

    x_s2: Scalar
    y_s2: Scalar
    photons: Scalar  # on live tubes
    relative_variance: Scalar
    normal: Gaussian2D
    widening: Scalar  # by stray electrons and the model's errors, which the normal includes
    s2_shares: tuple[Scalar, ...]  # of the widths in x and y, that remain without the distortion's error
    p_value: Scalar
    broad: Array
    suspect: Array


def likelihood(job: Job) -> Fields:
    """Posterior means, standard deviations, 95% HPD intervals, the x-y correlation and a p-value."""
    fits, columns = job.run(_fit_and_answer, CHUNK)
    if fits.broad.any():
        broad_fits = jax.tree.map(lambda field: field[fits.broad], fits)
        filled(columns, fits.broad, _for_fits(job, job.rows[fits.broad], broad_fits, _broad_answer))
    return columns


def likelihood_maps(job: Job) -> list[PosteriorMap]:
    """The posteriors of position that `likelihood` summarises."""
    fits, _ = job.run(_fit_and_answer, CHUNK)
    normal, broad = _for_fits(job, job.rows, fits, _both_maps)
    return [PosteriorMap(*(field[i] for field in (broad if wide else normal))) for i, wide in enumerate(fits.broad)]


def _fit(detector: Detector, event: Event) -> PatternFit:
    area, live = event.seen_on_top(detector)
    pattern = HitPattern.of(detector, area, live)
    x_s2, y_s2, multimodal = search(detector, pattern, ROUGH_TOLERANCE, is_plain(detector, pattern))
    light = light_at(detector, event, x_s2, y_s2)
    pattern = HitPattern.of(detector, area, light.response)
    local = local_fit(detector, pattern, x_s2, y_s2)
    broad = local.normal.xx + local.normal.yy > (NORMAL_BELOW * 2 * detector.radius / scan_nodes(detector)) ** 2
    goodness, widening = p_value(detector, pattern, local, light), stray_widening(detector, pattern, local, light)
    measured = local.normal.widened(widening)
    normal = measured.with_model_errors(detector, event.depth)
    return PatternFit(
        x_s2,
        y_s2,
        *on_live_tubes(detector, event, light, x_s2, y_s2),
        normal,
        (normal.xx + normal.yy) / (local.normal.xx + local.normal.yy),
        tuple(
            ((own + detector.position_error**2) / whole) ** 0.5
            for own, whole in zip(measured[2::2], normal[2::2], strict=True)
        ),
        goodness,
        broad | multimodal,
        is_suspect(detector, event, local.expected(pattern, x_s2, y_s2)),
    )


def _normal_map(detector: Detector, event: Event, fit: PatternFit) -> PosteriorMap:
    within_s2_radius = fit.normal.within_s2_radius(detector, event.depth, (fit.x_s2, fit.y_s2))
    box = within_s2_radius.source_box(detector, event.depth, GRID_SIGMAS, count=8)
    to_s2 = partial(nearby_s2, detector, event.depth)
    return posterior_map(detector, to_s2, lambda x, y: -fit.normal.chi2(x, y) / 2, box, NODES)


def _broad_map(detector: Detector, event: Event, fit: PatternFit) -> PosteriorMap:
    area, _ = event.seen_on_top(detector)
    response = light_at(detector, event, fit.x_s2, fit.y_s2).response
    pattern = HitPattern.of(detector, area, response)
    return whole_disc_map(
        detector, pattern._replace(area=pattern.area / fit.widening), event.depth, fit.normal.least_variance
    )


def _answer(
    detector: Detector,
    electrons: Scalar | None,
    event: Event,
    fit: PatternFit,
    grid: PosteriorMap,
    all_live: Array | bool = False,
) -> Answer:
    """`all_live`, that no event of the batch lacks a tube, changes no result: it spares three look-ups."""
    depth = event.depth
    radial = radial_marginal(grid, detector.radius, event.fiducial_radius)
    marginals = jnp.stack([grid.density.sum(axis=1), grid.density.sum(axis=0), radial.density])
    (x, y, _), (x_sd, y_sd, _), *ends = jax.vmap(summarise)(jnp.stack([grid.x, grid.y, radial.nodes]), marginals)
    (x_low, y_low, r_low), (x_high, y_high, r_high) = (jnp.clip(end, -detector.radius, detector.radius) for end in ends)
    covariance = (jnp.outer(grid.x - x, grid.y - y) * grid.density).sum() / grid.density.sum()
    position = Gaussian2D(x, y, x_sd**2, covariance, y_sd**2)

    # Three points at √2 standard deviations have the posterior's mean and covariance.
    points = position.contour(2**0.5, 3)
    to_s2 = partial(exact_s2, detector, depth)
    x_s2, y_s2 = to_s2(*points)
    ends_x, ends_y = to_s2(jnp.stack([x_low, x_high, x, x]), jnp.stack([y, y, y_low, y_high]))
    if electrons is None:
        seen = partial(jax.vmap(live_share, (None, None, 0, 0)), detector, event, x_s2, y_s2)
        photons = fit.photons / jax.lax.cond(all_live, lambda: jnp.ones_like(x_s2), seen)
        implied = photons / jax.vmap(detector.photons_from_depth, (0, 0, None))(*points, depth)
        mean = implied.mean()
        charge = _gamma(mean, fit.relative_variance + drift_variance(detector, mean, depth) + implied.var() / mean**2)
    else:
        charge = (electrons, 0 * electrons, electrons, electrons)
    return {
        **interval("x", x, x_sd, x_low, x_high),
        **interval("y", y, y_sd, y_low, y_high),
        **interval("r", radial.mean, radial.sd, r_low, r_high),
        "p_fiducial": radial.p_fiducial,
        **_s2_interval("x_s2", x_s2, ends_x[:2], fit.s2_shares[0]),
        **_s2_interval("y_s2", y_s2, ends_y[2:], fit.s2_shares[1]),
        **interval("electrons", *charge),
        "xy_correlation": position.correlation,
        "p_value": fit.p_value,
        "suspect": fit.suspect,
    }


def _s2_interval(name: str, points: Array, ends: Array, share: Scalar) -> Answer:
    mean = points.mean()
    return interval(name, mean, share * points.std(), *(mean + share * (ends - mean)))


def _gamma(mean: Scalar, relative_variance: Scalar) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    """Mean, standard deviation and HPD interval of a gamma distribution: the posterior of a Poisson rate."""
    sd = jnp.sqrt(relative_variance)
    excess = nodes_between(jnp.maximum(-GRID_SIGMAS * sd, -1 + 1e-3), GRID_SIGMAS * sd + 4 * sd**2, 25)
    log_density = (jnp.log1p(excess) - excess) / relative_variance - jnp.log1p(excess)
    _, _, low, high = summarise(1 + excess, jnp.exp(log_density - log_density.max()))
    return mean, mean * sd, mean * low, mean * high


def _for_fits(job: Job, rows: np.ndarray, fits: PatternFit, program: Callable[..., Any]) -> Any:
    """Run a program on the events in `rows`, each paired with its fit."""
    pairs = jax.tree.map(lambda field: field[rows], job.events), fits
    return job._replace(events=pairs, rows=np.arange(len(rows)), progress=None).run(program, BROAD_CHUNK)


def _fit_and_answer(detector: Detector, electrons: Scalar | None, event: Event) -> tuple[PatternFit, Answer]:
    fit, all_live = _fit(detector, event), jax.lax.pmin(event.seen_by(detector)[1].min(), BATCH_AXIS) > 0
    return fit, _answer(detector, electrons, event, fit, _normal_map(detector, event, fit), all_live)


def _broad_answer(detector: Detector, electrons: Scalar | None, fitted: tuple[Event, PatternFit]) -> Answer:
    event, fit = fitted
    return _answer(detector, electrons, event, fit, _broad_map(detector, event, fit))


def _both_maps(
    detector: Detector, _: Scalar | None, fitted: tuple[Event, PatternFit]
) -> tuple[PosteriorMap, PosteriorMap]:
    return _normal_map(detector, *fitted), _broad_map(detector, *fitted)

"""The posterior of position and electrons under the detector's own likelihood.

The priors are uniform on the disc and log-uniform in electrons. The total area then carries almost no information on
position, so the posterior splits: position from the top pattern, then electrons from the total.

Most events are bright enough for the likelihood to be normal in the S2's position; the wall and the
distortion, which are not, enter exactly. The rest get the likelihood itself, mapped over the whole disc.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.io.columns import Fields
from jaxtpc.parallel.events import BATCH_AXIS
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Answer, Job, filled, interval, selected
from jaxtpc.reconstruction.pattern.charge import drift_variance, gamma_interval, live_share, top_response
from jaxtpc.reconstruction.pattern.fit import HitPattern
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.pattern.quadrature import (
    GRID_SIGMAS,
    PosteriorMap,
    cell_sum,
    exact_s2,
    mesh,
    nearby_s2,
    posterior_map,
    source_box,
    summarise,
)
from jaxtpc.reconstruction.pattern.radius import radial_marginal
from jaxtpc.reconstruction.pattern.whole_disc import whole_disc_map
from jaxtpc.reconstruction.screening.first_fit import CHUNK, PatternFit, pattern_fits

NODES = 12

type Fitted = tuple[Event, PatternFit]


def likelihood(job: Job, fits: PatternFit) -> Fields:
    """Posterior means, standard deviations, 95% HPD intervals, the x-y correlation and a p-value."""
    columns = filled({}, ~fits.broad, _for_fits(job, fits, ~fits.broad, _normal_answer))
    if fits.broad.any():
        filled(columns, fits.broad, _for_fits(job, fits, fits.broad, _broad_answer))
    return columns | {"p_value": fits.p_value}


def likelihood_maps(job: Job) -> list[PosteriorMap]:
    """The posteriors of position that `likelihood` summarises."""
    fits = pattern_fits(job)
    normal, broad = _for_fits(job, fits, np.ones_like(fits.broad), _both_maps)
    return [PosteriorMap(*(field[i] for field in (broad if wide else normal))) for i, wide in enumerate(fits.broad)]


def _normal_map(detector: Detector, event: Event, fit: PatternFit) -> PosteriorMap:
    normal = fit.normal.with_model_errors(detector, event.depth)
    within_s2_radius = normal.within_s2_radius(detector, event.depth, (fit.x_s2, fit.y_s2))
    box = source_box(detector, event.depth, *within_s2_radius.contour(GRID_SIGMAS, 8))
    to_s2 = partial(nearby_s2, detector, event.depth)
    return posterior_map(detector, to_s2, lambda x, y: -normal.chi2(x, y) / 2, box, NODES)


def _broad_map(detector: Detector, event: Event, fit: PatternFit) -> PosteriorMap:
    normal = fit.normal.with_model_errors(detector, event.depth)
    widening = fit.widening * (normal.xx + normal.yy) / (fit.normal.xx + fit.normal.yy)
    area, live = event.seen_on_top(detector)
    response = top_response(detector, event, area.sum(), fit.x_s2, fit.y_s2)
    pattern = HitPattern.of(detector, area, live).with_response(*response)
    return whole_disc_map(detector, pattern, event.depth, widening, normal)


def _answer(detector: Detector, electrons: Scalar | None, event: Event, fit: PatternFit, grid: PosteriorMap) -> Answer:
    depth = event.depth
    radial = radial_marginal(grid, detector.radius, event.fiducial_radius)
    marginals = jnp.vstack([grid.marginals(), radial.density])
    (x, y, _), (x_sd, y_sd, _), *ends = jax.vmap(summarise)(jnp.stack([grid.x, grid.y, radial.nodes]), marginals)
    (x_low, y_low, r_low), (x_high, y_high, r_high) = (jnp.clip(end, -detector.radius, detector.radius) for end in ends)
    (mesh_x, mesh_y), density = mesh(grid.x, grid.y), grid.density.ravel()
    covariance = cell_sum((mesh_x - x) * (mesh_y - y) * density) / density.sum()
    position = Gaussian2D(x, y, x_sd**2, covariance, y_sd**2)

    # Three points at √2 standard deviations have the posterior's mean and covariance.
    points = position.contour(2**0.5, 3)
    limits = jnp.stack([x_low, x_high, x, x]), jnp.stack([y, y, y_low, y_high])
    x_s2, y_s2 = exact_s2(detector, depth, *map(jnp.append, points, limits))
    # Of the widths in x and y, the shares that remain without the distortion's error.
    wholes = fit.normal.with_model_errors(detector, depth)[2::2]
    shares = [
        ((own + detector.position_error**2) / whole) ** 0.5 for own, whole in zip(fit.normal[2::2], wholes, strict=True)
    ]
    if electrons is None:
        photons = fit.photons / _live_shares(detector, event, x_s2[:3], y_s2[:3])
        implied = photons / jax.vmap(detector.photons_from_depth, (0, 0, None))(*points, depth)
        mean = implied.mean()
        relative_variance = fit.relative_variance + drift_variance(detector, mean, depth) + implied.var() / mean**2
        charge = gamma_interval(mean, relative_variance)
    else:
        charge = (electrons, 0 * electrons, electrons, electrons)
    return {
        **interval("x", x, x_sd, x_low, x_high),
        **interval("y", y, y_sd, y_low, y_high),
        **interval("r", radial.mean, radial.sd, r_low, r_high),
        "p_fiducial": radial.p_fiducial,
        **_s2_interval("x_s2", x_s2[:3], x_s2[3:5], shares[0]),
        **_s2_interval("y_s2", y_s2[:3], y_s2[5:], shares[1]),
        **interval("electrons", *charge),
        "xy_correlation": position.correlation,
    }


def _s2_interval(name: str, points: Array, ends: Array, share: Scalar) -> Answer:
    mean = points.mean()
    return interval(name, mean, share * points.std(), *(mean + share * (ends - mean)))


def _live_shares(detector: Detector, event: Event, x_s2: Array, y_s2: Array) -> Array:
    """`live_share` at each of these positions. A batch whose events lack no tube is spared the light there."""

    def shares() -> Array:
        return jax.vmap(lambda x, y: live_share(detector, event, detector.top_light(x, y)))(x_s2, y_s2)

    all_live = jax.lax.pmin(event.seen_by(detector)[1].min(), BATCH_AXIS) > 0
    return jax.lax.cond(all_live, lambda: jnp.ones_like(x_s2), shares)


def _for_fits(job: Job, fits: PatternFit, some: np.ndarray, program: Callable[..., Any]) -> Any:
    """Run a program on `some` of the job's rows, each event paired with its fit."""
    job = job._replace(rows=job.rows[some], progress=None)
    return job._replace(events=(job.events, job.for_all_events(selected(fits, some)))).run(program, CHUNK)


def _normal_answer(detector: Detector, electrons: Scalar | None, fitted: Fitted) -> Answer:
    return _answer(detector, electrons, *fitted, _normal_map(detector, *fitted))


def _broad_answer(detector: Detector, electrons: Scalar | None, fitted: Fitted) -> Answer:
    return _answer(detector, electrons, *fitted, _broad_map(detector, *fitted))


def _both_maps(detector: Detector, _: Scalar | None, fitted: Fitted) -> tuple[PosteriorMap, PosteriorMap]:
    return _normal_map(detector, *fitted), _broad_map(detector, *fitted)

"""The posterior of position and electrons under the detector's own likelihood.

The priors are uniform on the disc and log-uniform in electrons. The total area then says next to nothing about
position, so the posterior splits: position from the top pattern, then electrons from the total.

Most events are bright enough for the likelihood to be normal in the S2's position; the wall and the
distortion, which are not, enter exactly. The rest get the likelihood itself, mapped over the whole disc.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector import Detector
from jaxtpc.detector.optics import Scalar, radius_of
from jaxtpc.io.columns import Fields
from jaxtpc.reconstruction.charge import Light, drift_variance, electrons_from, light_at
from jaxtpc.reconstruction.ellipse import Ellipse
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.goodness import p_value
from jaxtpc.reconstruction.job import Answer, Job, PosteriorMap, for_each_event, interval
from jaxtpc.reconstruction.pattern_fit import LocalFit, best_position, local_fit, tube_pitch
from jaxtpc.reconstruction.quadrature import nodes_between, posterior_map, summarise
from jaxtpc.reconstruction.whole_disc import whole_disc_map

CHUNK = 1024
NODES = 24
REACH = 4.2  # standard deviations that the grid spans on either side
NORMAL_BELOW = 0.2  # √(var x + var y) in tube pitches, under which the likelihood is taken as normal


class Fit(NamedTuple):
    """All that is known of an event before its posterior is integrated."""

    x_s2: Scalar
    y_s2: Scalar
    light: Light
    local: LocalFit


def likelihood(job: Job) -> Fields:
    """Posterior means, standard deviations, 95% HPD intervals, the x-y correlation and a p-value."""
    broad, columns = job.run(_normal_answers, CHUNK)
    if broad.any():
        _, again = job._replace(rows=job.rows[broad], progress=None).run(_whole_disc_answers, CHUNK // 8)
        for name, values in again.items():
            columns[name][broad] = values
    return columns


def likelihood_maps(job: Job) -> PosteriorMap:
    """The posteriors of position that `likelihood` summarises."""
    return job.run(_maps, 8)


def _fit(detector: Detector, event: Event) -> Fit:
    area, live = event.seen_on_top(detector)
    x_s2, y_s2 = best_position(detector, area, live)
    light = light_at(detector, event, x_s2, y_s2)
    return Fit(x_s2, y_s2, light, local_fit(detector, area, light.response[: len(area)], x_s2, y_s2))


def _is_broad(detector: Detector, fit: Fit) -> Array:
    return fit.local.normal.xx + fit.local.normal.yy > (NORMAL_BELOW * tube_pitch(detector)) ** 2


def _normal_map(detector: Detector, event: Event, fit: Fit) -> PosteriorMap:
    normal, outward = fit.local.normal, (fit.x_s2, fit.y_s2)
    wall = (coordinate * detector.radius / radius_of(*outward) for coordinate in outward)
    reachable = normal.within(radius_of(*detector.to_s2(*wall, event.depth)), outward)
    box = reachable.source_box(detector, event.depth, REACH, count=8)
    return posterior_map(detector, event.depth, lambda x, y: -normal.chi2(x, y) / 2, box, NODES)


def _broad_map(detector: Detector, event: Event, fit: Fit) -> PosteriorMap:
    area, _ = event.seen_on_top(detector)
    return whole_disc_map(detector, area, fit.light.response[: len(area)], event.depth)


def _answer(mapper, detector: Detector, electrons: Scalar | None, event: Event) -> tuple[Array, Answer]:
    fit = _fit(detector, event)
    grid = mapper(detector, event, fit)
    x, x_sd, x_low, x_high = summarise(grid.x, grid.density.sum(axis=1))
    y, y_sd, y_low, y_high = summarise(grid.y, grid.density.sum(axis=0))
    covariance = (jnp.outer(grid.x - x, grid.y - y) * grid.density).sum() / grid.density.sum()
    position = Ellipse(x, y, x_sd**2, covariance, y_sd**2)
    x_low, x_high, y_low, y_high = (jnp.clip(end, -detector.radius, detector.radius) for end in (x_low, x_high, y_low, y_high))

    # Four points at √2 standard deviations have the posterior's mean and covariance.
    points = position.rim(2**0.5, 4)
    to_s2 = jax.vmap(detector.to_s2, (0, 0, None))
    x_s2, y_s2 = to_s2(*points, event.depth)
    ends_x, ends_y = to_s2(jnp.stack([x_low, x_high, x, x]), jnp.stack([y, y, y_low, y_high]), event.depth)
    area, _ = event.seen_on_top(detector)
    charge = (electrons, 0.0, electrons, electrons) if electrons is not None else _electrons(detector, event, fit, points)
    return _is_broad(detector, fit), {
        **interval("x", x, x_sd, x_low, x_high),
        **interval("y", y, y_sd, y_low, y_high),
        **interval("x_s2", x_s2.mean(), x_s2.std(), ends_x[0], ends_x[1]),
        **interval("y_s2", y_s2.mean(), y_s2.std(), ends_y[2], ends_y[3]),
        **interval("electrons", *charge),
        "xy_correlation": position.correlation,
        "p_value": p_value(detector, area, fit.local, fit.light.dispersion[: len(area)]),
    }


def _electrons(detector: Detector, event: Event, fit: Fit, points: tuple[Array, Array]) -> tuple[Scalar, ...]:
    """A gamma distribution, as for a Poisson count, widened by the drift and by the unknown position."""
    _, live = event.seen_by(detector)

    def seen(x_s2: Scalar, y_s2: Scalar) -> Scalar:
        return (live * detector.shares(x_s2, y_s2)).sum()

    def implied(x: Scalar, y: Scalar) -> Scalar:
        photons = fit.light.photons * seen(fit.x_s2, fit.y_s2) / seen(*detector.to_s2(x, y, event.depth))
        return electrons_from(detector, photons, x, y, event.depth)

    values = jax.vmap(implied)(*points)
    mean = values.mean()
    variance = fit.light.relative_variance + drift_variance(detector, mean, event.depth) + values.var() / mean**2
    sd = jnp.sqrt(variance)
    excess = nodes_between(jnp.maximum(-REACH * sd, -1 + 1e-3), REACH * sd + 4 * variance, 2 * NODES)
    log_density = (jnp.log1p(excess) - excess) / variance - jnp.log1p(excess)
    _, _, low, high = summarise(1 + excess, jnp.exp(log_density - log_density.max()))
    return mean, mean * sd, mean * low, mean * high


_normal_answers = for_each_event(partial(_answer, _normal_map))
_whole_disc_answers = for_each_event(partial(_answer, _broad_map), batch=32)

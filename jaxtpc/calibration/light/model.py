"""The light map as calibration fits it, and one event's fit to that map."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.calibration.light.terms import own_terms, shared_terms
from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.grid import Grid
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.detector.physics.tubes import PerTube
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.pattern.fit import HitPattern, fisher_scoring_step, step_towards
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.pattern.goodness import SOFTENING, residual_dof, stray_light

BEYOND_WALL = 1.15  # times the radius. The wall is left free here, and found afterwards from the positions.
SATURATION_FORM = 0.05  # the error that is allowed for the curve's form, as a share of the light lost
STEPS = 2
OUTLIER_PULL = 5.0  # beyond which a tube counts for less


class LightMap(NamedTuple):
    """The light collection of `detector`, times exp(Σ coefficient x term - `offset` + shadow).

    The `shadows` are the logarithm of the transparency of a plane at the share `shadow_height` of the way to the tubes.
    `mean_light` is the light collection's mean over the disc.
    """

    detector: Detector
    shared: Float[Array, " terms"]
    own: Float[Array, "terms top"]
    offset: PerTopTube
    shadows: Grid
    shadow_height: Scalar
    mean_light: PerTopTube

    def collection(self, x: Scalar, y: Scalar) -> PerTopTube:
        detector = self.detector
        tube_x, tube_y = detector.tubes.position[: detector.tubes.n_top].T
        crossing = x + self.shadow_height * (tube_x - x), y + self.shadow_height * (tube_y - y)
        terms = zip([*self.shared, *self.own], shared_terms(detector, x, y) + own_terms(detector, x, y), strict=True)
        series = sum(coefficient * term for coefficient, term in terms) - self.offset
        return detector.light_collection(x, y) * jnp.exp(series + jax.vmap(self.shadows.__call__)(*crossing)[:, 0])


class EventFit(NamedTuple):
    """Areas are in true pe, and 0 for a tube that is left out. The means are scaled to the top array's light.

    `variance` holds no model error. `information` is that on the logarithm of a tube's mean, and the slopes are that
    logarithm's derivatives in x, y and the tube's threshold.
    """

    normal: Gaussian2D
    photons: Scalar  # in the top array
    area: PerTube
    mean: PerTube
    variance: PerTube
    square_pull: PerTopTube
    information: PerTopTube
    dof: PerTopTube
    slope_x: PerTopTube
    slope_y: PerTopTube
    slope_threshold: PerTopTube
    collection: PerTopTube


def fit_event(light_map: LightMap, errors: Array, given: tuple[Event, Scalar, Scalar]) -> EventFit:
    """After `STEPS` of Fisher scoring from the given position. `errors` are the even and the diffuse model
    error, as in `screening.counts.ModelError`."""
    (event, start_x, start_y), detector = given, light_map.detector
    tubes, top = detector.tubes_at(event.depth), detector.tubes.n_top
    recorded, live = event.seen_by(replace(detector, tubes=replace(tubes, saturation_area=None)))
    unbounded = replace(detector, radius=BEYOND_WALL * detector.radius)

    def improve(_: Array, fit: EventFit) -> EventFit:
        x, y = fit.normal.x, fit.normal.y
        collection, change = jax.linearize(light_map.collection, x, y)
        light = collection + detector.stray_electrons * light_map.mean_light
        slopes = [jnp.where(live[:top] > 0, change(*along) / light, 0) for along in jnp.eye(2)]
        photons = fit.photons / detector.top_fraction * detector.shares_of(tubes.efficiency[:top] * light)
        (mean, variance), (by_threshold, _) = jax.jvp(
            lambda cut: replace(tubes, threshold=cut, model_error=0 * x).area_moments(photons),
            (tubes.threshold,),
            (jnp.ones(len(tubes)),),
        )
        squared, strays = stray_light(detector, fit.photons / detector.top_fraction)
        mean, variance = jnp.maximum(mean, 1e-9), variance.at[:top].add(squared * strays / top)

        # Saturation is undone to first order about the mean, which stays finite while the curve is still far off.
        kept, response = jax.jvp(
            lambda mean: tubes.recorded(mean) / tubes.recorded_per_pe, (mean,), (jnp.ones_like(mean),)
        )
        area, above = live * (mean + (recorded - kept) / response), mean[:top]
        relative_variance = errors[0] ** 2 + (SATURATION_FORM * (kept / (response * mean) - 1)[:top]) ** 2
        total = variance[:top] + above * (relative_variance * above + errors[1] ** 2 * above.mean()) + 1e-9
        square_pull = live[:top] * (area[:top] - above) ** 2 / (total + SOFTENING)
        weight = above / total / jnp.maximum(square_pull / OUTLIER_PULL**2, 1)
        pattern = HitPattern(*(tubes.dispersion * weight * each for each in (area[:top], live[:top], 1)))
        local = fisher_scoring_step(unbounded, pattern, x, y, above, *slopes)
        normal = step_towards(unbounded, local.normal.within(unbounded.radius, (x, y)), x, y)
        moved = above * jnp.exp(slopes[0] * (normal.x - x) + slopes[1] * (normal.y - y))
        scale = pattern.area.sum() / (pattern.weight * moved).sum()
        factor = live * scale * jnp.pad(moved / above, (0, len(tubes) - top), constant_values=1)
        return EventFit(
            normal,
            fit.photons * scale * moved.sum() / above.sum(),
            area,
            factor * mean,
            factor * variance,
            square_pull,
            factor[:top] * weight * above,
            residual_dof(unbounded, pattern, local),
            local.slope_x,
            local.slope_y,
            by_threshold[:top] / above,
            collection,
        )

    photons, blank = event.seen_on_top(detector)[0].sum() / tubes.photon_moments()[0], jnp.zeros(top)
    first = EventFit(Gaussian2D(start_x, start_y, *jnp.ones(3)), photons, live, live, live, *[blank] * 7)
    return jax.lax.fori_loop(0, STEPS, improve, first)

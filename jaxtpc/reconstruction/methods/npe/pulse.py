"""The posterior of depth, from the shape of the summed pulse: diffusion widens it on the way up."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf, ndtri
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.digitiser import DT
from jaxtpc.detector.physics.model import SURFACE_WIDTH
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.detector.simulation.waveforms import waveform_event
from jaxtpc.inference.linear import product
from jaxtpc.inference.npe.density import MixtureDensityNetwork, Weights
from jaxtpc.inference.npe.trainer import Recipe
from jaxtpc.nn.mixture import TruncatedNormalMixture
from jaxtpc.parallel.events import Chunk, map_events
from jaxtpc.parallel.keys import philox_key
from jaxtpc.parallel.programs import run
from jaxtpc.reconstruction.methods.npe.estimator import Estimator
from jaxtpc.reconstruction.pattern.quadrature import MASS

AREA, SAMPLING = 0, 2  # among the features


class _UniformScaleNetwork(MixtureDensityNetwork):
    """Its scale follows only the area and the sampling. Otherwise, near an end, a far centre with a wide scale would
    do as well as a near one with a narrow scale, and the pulls would be erratic."""

    def mixture(self, weights: Weights, features: Array) -> TruncatedNormalMixture:
        typical = jnp.where(np.isin(np.arange(len(features)), [AREA, SAMPLING]), features, 0)
        return super().mixture(weights, features)._replace(log_scales=super().mixture(weights, typical).log_scales)


ESTIMATOR = Estimator(Recipe(_UniformScaleNetwork((24, 24), 1, 1), batch=256, epochs=30), bounds=(0, 1))
PULLS = Estimator(Recipe(MixtureDensityNetwork((16, 16), 3, 1), batch=256, epochs=30))
EVENTS, CHUNK = 2**16, Chunk(4, 8)
MOST_ELECTRONS = 1000.0  # that reach the surface. A brighter pulse is read as one of this size: its interval errs wide
COARSEST = 20  # samples merged into one
WINDOW = 3.0  # interquartile ranges on either side of the median; stray electrons and cut-off ends lie beyond
LEVELS = np.array([0.02, 0.06, 0.13, 0.23, 0.36, 0.5, 0.64, 0.77, 0.87, 0.94, 0.98], np.float32)
PLACES = np.linspace(0, 1, 65, dtype=np.float32)
KNOTS = PLACES[::4]  # at which the network of the pulls is run
SURFACE_EXCLUDED = 3.1  # standard deviations


class Depth(NamedTuple):
    """In cm. `assumed` is the mean, or 0 unless the pulse excludes the surface."""

    mean: Scalar
    sd: Scalar
    low: Scalar
    high: Scalar
    assumed: Scalar
    untrained: Array


def features_of(detector: Detector, waveform: Array, dt: Scalar, x_s2: Scalar, y_s2: Scalar) -> Array:
    """The area, and the times between its quantiles, which do not depend on the window or much on the sampling."""
    cumulative = jnp.cumsum(jnp.concatenate([jnp.zeros(1), jnp.nan_to_num(waveform)]))
    cumulative = (
        jax.lax.cummax(cumulative) + jax.lax.cummin(cumulative, reverse=True)
    ) / 2  # baseline noise averages out
    edges = jnp.arange(len(cumulative), dtype=cumulative.dtype)
    early, middle, late = jnp.interp(cumulative[-1] * jnp.array([0.25, 0.5, 0.75]), cumulative, edges)
    half_width = WINDOW * jnp.maximum(late - early, 250 / dt)
    before, through = jnp.interp(jnp.stack([middle - half_width, middle + half_width]), edges, cumulative)
    times = dt * jnp.interp(before + (through - before) * LEVELS, cumulative, edges)
    width = times[-2] - times[1]
    electrons = (through - before) / detector.area_per_electron
    u, v = x_s2 / detector.radius, y_s2 / detector.radius
    sizes = jnp.stack([jnp.minimum(electrons, 0.7 * MOST_ELECTRONS), width, jnp.maximum(dt, DT)])
    return jnp.concatenate([jnp.log(sizes), jnp.diff(times) / width, jnp.stack([u, v, u**2 + v**2])])


def misses_area(detector: Detector, waveform: Array, area: Scalar, live_share: Scalar) -> Array:
    """Whether it lacks more of the live tubes' `area` than a few late strays explain, or holds far too much."""
    total, slack = jnp.nansum(waveform), 3.5 * detector.area_per_electron
    return (total < 0.94 * area - slack) | (total > 1.5 * area / live_share + slack)


def depth_of(detector: Detector, weights: dict, features: Array) -> Depth:
    """The mean and the standard deviation are for a uniform prior. The interval holds the depths from which such a
    pulse is among the central 95% (Neyman's construction), so it covers at every depth."""
    centre, scale = _normal(weights, features)
    depths, pulls = _depth_at(detector, PLACES), (centre - PLACES) / scale
    mass = jax.nn.softmax(-(pulls**2) / 2) * jnp.convolve(jnp.diff(depths), np.ones(2, "f"))
    mass /= mass.sum()
    mean = (mass * depths).sum()

    def score(place: Scalar, pull: Scalar) -> Scalar:
        known = PULLS.posterior(weights["pulls"], _given(features, place, scale))
        parts = zip(known.log_weights, known.means[:, 0], known.log_scales[:, 0], strict=True)
        excess = sum(jnp.exp(weight) * erf((pull - mean) * jnp.exp(-scale) / 2**0.5) for weight, mean, scale in parts)
        return ndtri(jnp.clip((1 + excess) / 2, 1e-6, 1 - 1e-6))

    # A pull is nearly its own score, and the difference changes slowly with the place.
    near = jnp.clip((centre - KNOTS) / scale, -4, 4)
    between = np.maximum(1 - abs(PLACES[:, None] - KNOTS) / KNOTS[1], 0)
    scores = pulls + product(jnp.asarray(between), jax.vmap(score)(jnp.asarray(KNOTS), near) - near)
    # Towards either end all 5% move into one tail, so that no interval is empty.
    tail = (1 - MASS) / 2 * (1 + jnp.minimum(PLACES / scale / 2, 1) - jnp.minimum((1 - PLACES) / scale / 2, 1))
    least, most = ndtri(jnp.clip(jnp.stack([tail, tail + MASS]), 1e-7, 1 - 1e-7))
    low, high = _first_crossing(depths, most - scores), _first_crossing(depths[::-1], (scores - least)[::-1])
    sd, untrained = jnp.sqrt((mass * (depths - mean) ** 2).sum()), ESTIMATOR.untrained(weights, features)[:3].any()
    return Depth(mean, sd, low, high, jnp.where(scores[0] > SURFACE_EXCLUDED, mean, 0), untrained)


def train_on(key: Array, detector: Detector, events: int) -> dict:
    data_key, fit_key, pull_key = jax.random.split(key, 3)
    rows = np.arange(events)
    place, features = np.split(map_events(_example, (data_key, detector), rows, rows, CHUNK), [1], axis=1)
    weights = ESTIMATOR.fit(fit_key, features, place)
    return weights | {"pulls": PULLS.fit(pull_key, *map(np.asarray, run(_pulls, weights, features, place)))}


def _depth_at(detector: Detector, place: Array | np.ndarray) -> Array:
    """The network's parameter runs from 0 to 1 as the logarithm of the pulse's variance, so its errors are even."""
    full = detector.timing.diffusion_time(detector.drift_length / detector.drift_velocity, detector.drift_velocity)
    growth = jnp.log1p((full / SURFACE_WIDTH) ** 2) + 1e-3
    return detector.drift_length * (jnp.expm1(growth * place) / jnp.expm1(growth))


def _normal(weights: dict, features: Array) -> tuple[Scalar, Scalar]:
    """The centre and scale of the likelihood of the place: the training's prior is uniform in it."""
    posterior = ESTIMATOR.posterior(weights, features)
    return posterior.means[0, 0], jnp.exp(posterior.log_scales[0, 0])


def _given(features: Array, place: Scalar, scale: Scalar) -> Array:
    """What the distribution of the pull depends on: the true place, its nearness to the ends, area and sampling."""
    return jnp.stack([place, jnp.exp(-place / scale), jnp.exp((place - 1) / scale), features[AREA], features[SAMPLING]])


def _pulls(weights: dict, features: Array, place: Array) -> tuple[Array, Array]:
    centre, scale = jax.vmap(partial(_normal, weights))(features)
    return jax.vmap(_given)(features, place[:, 0], scale), (centre[:, None] - place) / scale[:, None]


def _first_crossing(depths: Array, margin: Array) -> Scalar:
    """The first depth at which `margin` is positive; the last, if it never is."""
    after = jnp.where(margin > 0, np.arange(len(margin), dtype=np.float32), len(margin)).min().astype(int)
    first, second = jnp.clip(jnp.stack([after - 1, after]), 0, len(margin) - 1)
    return depths[first] + (depths[second] - depths[first]) * margin[first] / jnp.minimum(
        margin[first] - margin[second], -1e-9
    )


def _example(key: Array, detector: Detector, row: Array) -> Array:
    """The parameter, then the features."""
    detector = replace(detector, electron_lifetime=jnp.inf * detector.radius)  # the area must not depend on depth
    draw_key, signal_key = jax.random.split(jax.random.fold_in(philox_key(key), row))
    area, turn, charge, place, coarse, phase = jax.random.uniform(draw_key, (6,))
    electrons = jnp.round(jnp.exp(charge**1.3 * np.log(MOST_ELECTRONS)))
    event = waveform_event(
        signal_key, detector, *detector.point_on_disc(area, turn), electrons, _depth_at(detector, place)
    )
    waveform, merged = event["sum_waveform"], jnp.floor(COARSEST ** jnp.maximum(2 * coarse - 1, 0) + 0.5)
    samples = np.arange(len(waveform), dtype=np.float32)
    coarser = jax.ops.segment_sum(waveform, (samples / merged + phase).astype(int), len(waveform))
    return jnp.append(place, features_of(detector, coarser, DT * merged, event["x_s2"], event["y_s2"]))

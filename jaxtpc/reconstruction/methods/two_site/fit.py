"""The fit of two sites to a top pattern, by damped Fisher scoring, and the interactions that they imply."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar, radius_of
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.methods.two_site.pair import Pair, model_error
from jaxtpc.reconstruction.pattern.charge import Light, light_at
from jaxtpc.reconstruction.pattern.fit import light_and_slopes
from jaxtpc.reconstruction.screening.counts import Counts

ROUNDS = 2  # the tubes' response depends a little on where the light falls, so it is found again after the first
MAX_STEPS = 16
TOLERANCE = 0.1  # of the deviance that one more step could gain
LEAST_SHARE = 1e-4
BEYOND_WALL = 0.25  # of the pitch: room in which a step along the wall is not cut short
SHARE = 4  # its place among the parameters, which are those of a `Pair` and the logarithm of the total light


class PairFit(NamedTuple):
    """The best pair and the covariance of its fields, the light of both sites, and each top tube's mean area (pe)."""

    pair: Pair
    covariance: Float[Array, "5 5"]
    photons: Scalar
    relative_variance: Scalar
    mean: PerTopTube


class _Point(NamedTuple):
    """Parameters, and the likelihood's normal approximation there."""

    theta: Float[Array, " 6"]
    deviance: Scalar
    step: Float[Array, " 6"]
    gain: Scalar
    covariance: Float[Array, "6 6"]
    mean: PerTopTube


def fit_pair(detector: Detector, event: Event, start: Pair) -> PairFit:
    def one_round(_: Array, fit: PairFit) -> PairFit:
        light = light_at(fit.pair.folded_into(detector), event, fit.pair.x, fit.pair.y)
        theta, *_, covariance, mean = _minimum(detector, event, light, fit.pair)
        return PairFit(Pair(*theta[:-1]), covariance[:-1, :-1], light.photons, light.relative_variance, mean)

    blank = PairFit(start, jnp.zeros((5, 5)), start.x, start.x, jnp.zeros(detector.tubes.n_top))
    return jax.lax.fori_loop(0, ROUNDS, one_round, blank)


def _minimum(detector: Detector, event: Event, light: Light, start: Pair) -> _Point:
    """A step that raises the deviance is tried again at a third of its length."""
    area, live = event.seen_on_top(detector)
    response = light.response * light.photons * detector.top_fraction
    error = model_error(detector, event.misfit, Counts.of(detector, area, area, live))

    def at(theta: Array) -> _Point:
        shares, slopes = _mixture(detector, Pair(*theta[:-1]), live)
        mean = jnp.exp(theta[-1]) * response * shares
        counts = Counts.of(detector, area, mean, live)
        effects = counts.expected[None] * jnp.stack([*slopes, jnp.ones_like(mean)])
        weighted = effects / counts.variance(error)[None]
        # Priors: as wide as the disc in position, and uniform in the share, whose mode is taken in its logit.
        spread = theta[SHARE] * (1 - theta[SHARE])
        prior = jnp.stack([*[detector.radius**-2] * 4, 2 / spread, 1 + 0 * spread])
        gradient = (weighted * (counts.seen - counts.expected)[None]).sum(axis=1)
        gradient = gradient.at[SHARE].add((1 - 2 * theta[SHARE]) / spread)
        covariance = _inverse((weighted[:, None] * effects[None]).sum(axis=2) + jnp.diag(prior))
        step = (covariance * gradient[None]).sum(axis=1)
        deviance = (live * counts.deviance(error, counts.softening)).sum() - 2 * jnp.log(spread)
        return _Point(theta, deviance, step, (step * gradient).sum(), covariance, mean)

    def improve(state: tuple[_Point, Scalar, Array]) -> tuple[_Point, Scalar, Array]:
        best, length, steps = state
        trial = at(_moved(detector, best.theta, best.step, length))
        better = ~(trial.deviance >= best.deviance) & jnp.isfinite(trial.gain)
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), trial, best)
        return best, jnp.where(better, jnp.minimum(2 * length, 1), length / 3), steps + 1

    never = jnp.full_like(start.x, jnp.inf)
    first = _Point(jnp.stack([*start, 0 * start.x]), never, jnp.zeros(6), never, jnp.zeros((6, 6)), response)
    state = first, jnp.ones_like(never), jnp.int32(0)
    return jax.lax.while_loop(lambda state: (state[2] < MAX_STEPS) & (state[0].gain > TOLERANCE), improve, state)[0]


def _mixture(detector: Detector, pair: Pair, live: PerTopTube) -> tuple[PerTopTube, list[PerTopTube]]:
    """Each tube's share of the top array's light, and the derivatives of its logarithm in the fields of the pair."""
    sites = jnp.stack([pair.x, pair.x_2]), jnp.stack([pair.y, pair.y_2])
    light, *slopes = jax.vmap(light_and_slopes, (None, 0, 0, None))(detector, *sites, live > -1)
    light /= light.sum(axis=1, keepdims=True)
    parts = jnp.stack([1 - pair.share, pair.share])[:, None] * light
    shares = parts[0] + parts[1]
    by_x, by_y = (parts * (slope - (light * slope).sum(axis=1, keepdims=True)) for slope in slopes)
    return shares, [change / shares for change in (by_x[0], by_y[0], by_x[1], by_y[1], light[1] - light[0])]


def _moved(detector: Detector, theta: Array, step: Array, length: Scalar) -> Array:
    """A full step moves a site by at most the tubes' pitch, and takes at most two thirds of a site's light."""
    room = jnp.where(step[SHARE] < 0, theta[SHARE], 1 - theta[SHARE]) * 2 / 3
    longest = jnp.maximum(abs(step[:SHARE]).max() / detector.pitch, abs(step[SHARE]) / room)
    theta = theta + step * length / jnp.maximum(longest, 1)
    wall = detector.radius + BEYOND_WALL * detector.pitch
    inward = jnp.minimum(wall / radius_of(theta[0:SHARE:2], theta[1:SHARE:2]), 1).repeat(2)
    share = jnp.clip(theta[SHARE], LEAST_SHARE, 1 - LEAST_SHARE)
    return jnp.concatenate([theta[:SHARE] * inward, jnp.stack([share, theta[-1]])])


def _inverse(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """By Gauss-Jordan elimination, which under `vmap` is far quicker than a library call for each small matrix."""
    scale = 1 / jnp.sqrt(jnp.diag(matrix))
    scale, identity = scale[:, None] * scale[None], np.eye(len(matrix), dtype=np.float32)

    def eliminate(k: Array, matrix: Array) -> Array:
        one = jnp.asarray(identity)[k]
        row = (matrix[k] + one) / matrix[k, k]
        return matrix - (matrix[:, k] - one)[:, None] * row[None]

    return scale * jax.lax.fori_loop(0, len(matrix), eliminate, scale * matrix + 1e-6 * identity)

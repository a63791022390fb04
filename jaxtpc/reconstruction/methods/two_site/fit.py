"""The fit of two sites to a top pattern, by damped Fisher scoring, and the moments of its posterior."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit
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
SLICES = 4  # on either side of the best share
SLICE_SIGMAS, WIDEST_SLICE = 0.8, 0.7  # their spacing in the share's logit: in its standard deviations, and at most
LEAST_TUBES = 12  # twice the parameters
ANY_SHARE = 1 / 48  # the variance of a share that is uniform from 0 to a half
SHARE = 4  # its place among the parameters, which are those of a `Pair` and the logarithm of the total light


class PairFit(NamedTuple):
    """The `best` pair and each top tube's `mean` area (pe) for it; the posterior's mean `pair` and the covariance of
    its fields; and the light of both sites."""

    best: Pair
    mean: PerTopTube
    pair: Pair
    covariance: Float[Array, "5 5"]
    light: Light


class _Point(NamedTuple):
    """Parameters, and the likelihood's normal approximation there."""

    theta: Float[Array, " 6"]
    deviance: Scalar
    step: Float[Array, " 6"]
    gain: Scalar
    covariance: Float[Array, "6 6"]
    mean: PerTopTube


def fit_pair(detector: Detector, event: Event, start: Pair) -> PairFit:
    def one_round(_: Array, state: tuple[_Point, Light]) -> tuple[_Point, Light]:
        pair = Pair(*state[0].theta[:-1])
        light = light_at(pair.folded_into(detector), event, pair.x, pair.y)
        return _minimum(detector, _likelihood(detector, event, light), _untried(detector, pair)), light

    first = _untried(detector, start)
    best, light = jax.lax.fori_loop(0, ROUNDS, one_round, (first, Light(start.x, start.x, first.mean, first.mean)))
    centre, covariance = _moments(detector, _likelihood(detector, event, light), best)
    if detector.tubes.n_top < LEAST_TUBES:  # the fit has several minima, so the pair is known only roughly
        covariance += jnp.diag(jnp.stack([*[(detector.pitch / 3) ** 2] * 4, ANY_SHARE, 0]))
    return PairFit(Pair(*best.theta[:-1]), best.mean, Pair(*centre[:-1]), covariance[:-1, :-1], light)


def _untried(detector: Detector, pair: Pair) -> _Point:
    never, none = jnp.full_like(pair.x, jnp.inf), jnp.zeros(detector.tubes.n_top)
    return _Point(jnp.stack([*pair, 0 * pair.x]), never, jnp.zeros(6), never, jnp.zeros((6, 6)), none)


def _likelihood(detector: Detector, event: Event, light: Light) -> Callable[[Array], _Point]:
    """The quasi-likelihood that screening uses, as a function of the parameters."""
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

    return at


def _minimum(detector: Detector, at: Callable[[Array], _Point], first: _Point) -> _Point:
    """A step that raises the deviance is tried again at a third of its length."""

    def improve(state: tuple[_Point, Scalar, Array]) -> tuple[_Point, Scalar, Array]:
        best, length, steps = state
        trial = at(_moved(detector, best.theta, best.step, length))
        better = ~(trial.deviance >= best.deviance) & jnp.isfinite(trial.gain)
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), trial, best)
        return best, jnp.where(better, jnp.minimum(2 * length, 1), length / 3), steps + 1

    state = first, jnp.ones_like(first.gain), jnp.int32(0)
    return jax.lax.while_loop(lambda state: (state[2] < MAX_STEPS) & (state[0].gain > TOLERANCE), improve, state)[0]


def _moments(detector: Detector, at: Callable[[Array], _Point], best: _Point) -> tuple[Array, Array]:
    """The posterior's mean and covariance. A small site far out looks much like a larger one further in, so the
    posterior of a close pair is a curved valley. It is followed in slices of fixed share, each of which is normal."""
    share = best.theta[SHARE]
    spacing = jnp.minimum(SLICE_SIGMAS * best.covariance[SHARE, SHARE] ** 0.5 / (share * (1 - share)), WIDEST_SLICE)

    def follow(last: _Point, index: Array) -> tuple[_Point, tuple[Array, ...]]:
        last = jax.tree.map(lambda own, other: jnp.where(abs(index) <= 1, own, other), best, last)
        change = jax.nn.sigmoid(logit(share) + spacing * index) - last.theta[SHARE]
        point = at(_within_limits(detector, last.theta + _sliced(last, change)[0]))
        step, deviance, covariance = _sliced(point, 0 * change)
        return point, (point.theta + step, deviance, covariance)

    side = np.arange(1, SLICES + 1, dtype=np.float32)
    _, slices = jax.lax.scan(follow, best, jnp.asarray(np.concatenate([[0], side, -side], dtype="f")))
    centres, deviances, covariances = slices
    mass = jax.nn.softmax(-deviances / 2)
    centre = (mass[:, None] * centres).sum(axis=0)
    offsets = centres - centre[None]
    return centre, (mass[:, None, None] * (covariances + offsets[:, None] * offsets[:, :, None])).sum(axis=0)


def _sliced(point: _Point, change: Scalar) -> tuple[Array, Scalar, Array]:
    """The point's normal, given this change of the share: the step to its centre, its deviance and covariance."""
    column, missing = point.covariance[SHARE], change - point.step[SHARE]
    slope = column / column[SHARE]
    deviance = point.deviance - point.gain + missing**2 / column[SHARE]
    return point.step + slope * missing, deviance, point.covariance - slope[:, None] * column[None]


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
    return _within_limits(detector, theta + step * length / jnp.maximum(longest, 1))


def _within_limits(detector: Detector, theta: Array) -> Array:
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

"""The columns of one event, from its mixture of normals in a `Frame`."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import erf
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.nn.mixture import TruncatedNormalMixture
from jaxtpc.reconstruction.job import Answer, interval
from jaxtpc.reconstruction.methods.npe.frame import Frame
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.pattern.quadrature import MASS
from jaxtpc.reconstruction.pattern.radius import radial_moments
from jaxtpc.roots import bracketed_root

BISECTIONS, SECANTS = 3, 3


class Marginals(NamedTuple):
    """Of x, y, the logarithm of the electrons and r: the means, the variances, and the half-widths of the 95%
    intervals around the means. Then the covariance of x and y, and the share within the fiducial radius."""

    mean: Float[Array, " 4"]
    variance: Float[Array, " 4"]
    half_width: Float[Array, " 4"]
    xy: Scalar
    p_fiducial: Scalar

    @property
    def ends(self) -> tuple[Array, Array]:
        return self.mean - self.half_width, self.mean + self.half_width


def marginals(frame: Frame, mixture: TruncatedNormalMixture, fiducial_radius: Scalar) -> Marginals:
    """Written out in scalars: XLA is slow on batches of short vectors."""
    weights = list(jnp.exp(mixture.log_weights))
    parts = (_component(frame, *fields) for fields in zip(*mixture[1:], strict=True))
    x, y, log, xx, yy, log_variance, xy = zip(*parts, strict=True)
    r, rr = zip(*(radial_moments(Gaussian2D(*each)) for each in zip(x, y, xx, xy, yy, strict=True)), strict=True)
    means, variances = (
        [*map(jnp.stack, zip(*each, strict=True))] for each in [(x, y, log, r), (xx, yy, log_variance, rr)]
    )
    mean, variance, half_width = jax.vmap(_marginal, (None, 0, 0))(weights, means, variances)
    covariance = _average(weights, (c + (a - mean[0]) * (b - mean[1]) for a, b, c in zip(x, y, xy, strict=True)))
    within = ((1 + erf((fiducial_radius - own) * jax.lax.rsqrt(2 * v))) / 2 for own, v in zip(r, rr, strict=True))
    return Marginals(mean, variance, half_width, covariance, _average(weights, within))


def _component(frame: Frame, means: Array, log_scales: Array, slopes: Array) -> tuple[Scalar, ...]:
    """The three means, the three variances, and the covariance of x and y."""
    (first, second, third), a, b, c = map(jnp.exp, log_scales), slopes[1, 0], slopes[2, 0], slopes[2, 1]
    along, across, log = (
        origin + unit * mean for origin, unit, mean in zip(frame.origin, frame.unit, means, strict=True)
    )
    x_first, y_first = frame.rotated(frame.unit[0] * first, frame.unit[1] * a * first)
    x_second, y_second = frame.rotated(0 * second, frame.unit[1] * second)
    log_variance = frame.unit[2] ** 2 * (((b + a * c) * first) ** 2 + (c * second) ** 2 + third**2)
    variances = x_first**2 + x_second**2, y_first**2 + y_second**2, log_variance
    return *frame.rotated(along, across), log, *variances, x_first * y_first + x_second * y_second


def _marginal(weights: list[Scalar], means: Sequence[Scalar], variances: Sequence[Scalar]) -> tuple[Scalar, ...]:
    """A mixture's mean, its variance, and how far to either side of the mean it holds 95%."""
    mean = _average(weights, means)
    parts = [(own - mean, variance) for own, variance in zip(means, variances, strict=True)]
    sides = [(side * offset, jax.lax.rsqrt(2 * variance)) for offset, variance in parts for side in (1, -1)]
    halves = [weight / 2 for weight in weights for _ in range(2)]
    variance = _average(weights, (variance + offset**2 for offset, variance in parts))

    def excess(half_width: Scalar) -> Scalar:
        """In the logarithm of the mass outside, which is nearly linear in the half-width."""
        held = _average(halves, (erf((half_width + offset) * inverse_width) for offset, inverse_width in sides))
        return jnp.log((1 - MASS) / jnp.maximum(1 - held, 1e-6))

    # By Chebyshev's inequality, no distribution needs more standard deviations than this.
    half_width = bracketed_root(excess, jnp.zeros_like(mean), jnp.sqrt(variance / (1 - MASS)), BISECTIONS, SECANTS)
    return mean, variance, half_width


def _average(weights: list[Scalar], values: Iterable[Scalar]) -> Scalar:
    return jnp.asarray(sum(weight * value for weight, value in zip(weights, values, strict=True)))


def answer_of(detector: Detector, electrons: Scalar | None, found: Marginals, ends: tuple[Array, Array]) -> Answer:
    """The columns of the interaction, with these `ends` of the four intervals."""
    (x, y, log, r), sd = found.mean, jnp.sqrt(found.variance)
    inward = jnp.minimum(detector.radius / radius_of(x, y), 1)
    (x_low, y_low), (x_high, y_high) = (jnp.clip(end[:2], -detector.radius, detector.radius) for end in ends)
    mean = jnp.exp(log + found.variance[2] / 2)
    charge = mean, mean * jnp.sqrt(jnp.expm1(found.variance[2])), *(jnp.exp(end[2]) for end in ends)
    return {
        **interval("x", inward * x, sd[0], x_low, x_high),
        **interval("y", inward * y, sd[1], y_low, y_high),
        **interval("electrons", *(charge if electrons is None else (electrons, 0 * electrons, electrons, electrons))),
        **interval(
            "r", jnp.minimum(r, detector.radius), sd[3], *(jnp.clip(end[3], 0, detector.radius) for end in ends)
        ),
        "p_fiducial": found.p_fiducial,
        "xy_correlation": found.xy / (sd[0] * sd[1]),
    }


def s2_columns(
    to_s2: Callable[[Scalar, Scalar, Scalar], tuple[Scalar, Scalar]], answer: Answer, depth: Scalar
) -> Answer:
    """The mean and the intervals of the interaction, carried through the distortion."""
    x, y = answer["x"], answer["y"]
    points = (
        jnp.stack([x, answer["x_low"], answer["x_high"], x, x]),
        jnp.stack([y, y, y, answer["y_low"], answer["y_high"]]),
    )
    u, v = jax.vmap(to_s2, (0, 0, None))(*points, depth)
    columns: Answer = {}
    for name, mean, low, high in [("x", u[0], u[1], u[2]), ("y", v[0], v[3], v[4])]:
        shrunk = (high - low) / (answer[f"{name}_high"] - answer[f"{name}_low"])
        columns |= interval(f"{name}_s2", mean, shrunk * answer[f"{name}_sd"], low, high)
    return columns

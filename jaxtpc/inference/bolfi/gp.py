"""Gaussian process regression on a fixed-size buffer, with one kernel for any number of outputs.

The equations are those of Rasmussen and Williams, Gaussian Processes for Machine Learning (2006), chapters 2 and 5.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from jaxtpc.inference.linear import inverse_factor, product

NOISE_FLOOR = 3e-5  # of the signal's variance: with less, a float32 Cholesky factorisation fails
LOG_LIMIT = 12.0

type Points = Float[Array, "points dim"]
type Values = Float[Array, "points outputs"]


class Kernel(NamedTuple):
    """A squared-exponential kernel with a constant and white noise. The fields are the logarithms of the numbers in

    k(a, b) = amplitude exp(-|(a - b) / lengthscale|² / 2) + bias + noise δ(a, b)
    """

    lengthscale: Float[Array, " #dim"]
    amplitude: Float[Array, ""]
    bias: Float[Array, ""]
    noise: Float[Array, ""]

    @property
    def signal_variance(self) -> Array:
        return jnp.exp(self.amplitude) + jnp.exp(self.bias)

    @property
    def noise_variance(self) -> Array:
        return jnp.exp(self.noise) + NOISE_FLOOR * self.signal_variance

    def row(self, point: Float[Array, " dim"], points: Points) -> Float[Array, " points"]:
        """The signal's covariance between one point and many."""
        scale = jnp.broadcast_to(jnp.exp(-self.lengthscale), point.shape)
        distance2 = sum(((a - b) * s) ** 2 for a, b, s in zip(point, points.T, scale, strict=True))
        return jnp.exp(self.amplitude - distance2 / 2) + jnp.exp(self.bias)

    def matrix(self, points: Points, used: Bool[Array, " points"]) -> Float[Array, "points points"]:
        """The covariance of the observations; those not `used` are made independent of the rest."""
        signal = jnp.where(used[:, None] & used[None], jax.vmap(self.row, (0, None))(points, points), 0)
        return signal + jnp.diag(jnp.where(used, self.noise_variance, 1))


class GP(NamedTuple):
    """A zero-mean process conditioned on observations at `points`.

    `whitener` is the inverse Cholesky factor of their covariance K, and `alpha` is K⁻¹ times the values.
    """

    kernel: Kernel
    points: Points
    whitener: Float[Array, "points points"]
    alpha: Values

    def mean(self, point: Float[Array, " dim"]) -> Float[Array, " outputs"]:
        """The predictive mean kᵀ K⁻¹ y, where k is the covariance between the point and the observations y."""
        row = self.kernel.row(point, self.points)
        if self.alpha.shape[1] <= 4:  # a matrix product this thin is slower than sums
            return jnp.stack([(row * column).sum() for column in self.alpha.T])
        return product(row, self.alpha)

    def variance(self, point: Float[Array, " dim"]) -> Float[Array, ""]:
        """The predictive variance k(x, x) - kᵀ K⁻¹ k of the signal, without the noise."""
        explained = (product(self.kernel.row(point, self.points), self.whitener.T) ** 2).sum()
        return jnp.maximum(self.kernel.signal_variance - explained, 1e-3 * self.kernel.noise_variance)

    def observing(self, values: Values) -> "GP":
        """The process conditioned on other values at the same points."""
        return self._replace(alpha=product(self.whitener.T, product(self.whitener, values)))

    def left_out_residuals(self) -> Values:
        """Leave-one-out residuals: each value less its prediction from all the others, [K⁻¹ y]_i / [K⁻¹]_ii."""
        return self.alpha / jnp.maximum((self.whitener**2).sum(axis=0), 1e-30)[:, None]

    def without(self, index: Array) -> "GP":
        """The process whose `mean` ignores one observation."""
        column = product(self.whitener[:, index], self.whitener)
        return self._replace(alpha=self.alpha - jnp.outer(column, self.alpha[index] / column[index]))


class Fitter(NamedTuple):
    """A kernel and its optimiser's state, so that each fit starts where the last one ended."""

    kernel: Kernel
    optimiser: optax.OptState


# Rprop needs no line search and no scale. Its least step stays large enough to follow a moving optimum.
_RPROP = optax.rprop(0.3, eta_plus=1.4, min_step_size=0.01, max_step_size=1.0)


def condition(kernel: Kernel, points: Points, values: Values, used: Bool[Array, " points"]) -> GP:
    """The process given the `values` that are `used`.

    >>> kernel = Kernel(jnp.zeros(1), jnp.array(0.0), jnp.array(-20.0), jnp.array(0.0))
    >>> gp = condition(kernel, jnp.zeros((1, 1)), jnp.ones((1, 1)), jnp.array([True]))
    >>> round(float(gp.mean(jnp.zeros(1))[0]), 3), round(float(gp.variance(jnp.zeros(1))), 3)
    (0.5, 0.5)
    """
    whitener = jnp.where(used[None], inverse_factor(kernel.matrix(points, used)), 0)
    return GP(kernel, points, whitener, values).observing(jnp.where(used[:, None], values, 0))


def start_fit(kernel: Kernel) -> Fitter:
    return Fitter(kernel, _RPROP.init(kernel))


def fit(
    fitter: Fitter,
    points: Points,
    values: Values,
    used: Bool[Array, " points"],
    log_prior: Callable[[Kernel], Array],
    steps: int | Array,
) -> tuple[Fitter, GP]:
    """Maximum a posteriori hyperparameters, by Rprop. The objective is `log_prior` plus the log marginal likelihood
    -(yᵀ K⁻¹ y + log det K) / 2, averaged over the outputs y.

    The process returned is the one from which the last step was taken, which saves a factorisation.
    """

    def ascent_step(_: int, carry: tuple[Fitter, GP]) -> tuple[Fitter, GP]:
        fitter = carry[0]
        gp = condition(fitter.kernel, points, values, used)
        # The gradient of -2 log p(values) with respect to K, which saves differentiating the factorisation.
        slope = product(gp.whitener.T, gp.whitener) - product(gp.alpha, gp.alpha.T) / values.shape[1]
        gradient = jax.grad(lambda k: (slope * k.matrix(points, used)).sum() / 2 - log_prior(k))(fitter.kernel)
        change, optimiser = _RPROP.update(jax.tree.map(jnp.nan_to_num, gradient), fitter.optimiser)
        kernel = jax.tree.map(lambda a, b: jnp.clip(a + b, -LOG_LIMIT, LOG_LIMIT), fitter.kernel, change)
        return Fitter(kernel, optimiser), gp

    blank = GP(fitter.kernel, points, jnp.zeros((len(points),) * 2), values)
    return jax.lax.fori_loop(0, steps, ascent_step, (fitter, blank))

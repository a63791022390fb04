"""Bayesian generalised linear regression, in which the evidence chooses the prior variance of each group of weights."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxtpc.inference.linear import inverse_factor, product

DAMPING = 3e-6  # of the Hessian's diagonal, for float32; it slows the steps and does not move their end
MOST_LEVERAGE = 0.98


class Regression(NamedTuple):
    """The `weights`, the inverse Cholesky `factor` of their posterior precision, and each row's `leverage`.

    >>> x = jnp.linspace(-1, 1, 50)[:, None]
    >>> groups = np.ones((1, 1), bool)
    >>> fit = Regression.start(x, jnp.ones(1)).step(x, groups, 2 * x[:, 0], jnp.full(50, 1e4))
    >>> [round(float(each.sum()), 1) for each in (fit.weights, fit.prior_variances, fit.leverage)]
    [2.0, 4.0, 1.0]
    """

    weights: Float[Array, " size"]
    factor: Float[Array, "size size"]
    leverage: Float[Array, " rows"]
    prior_variances: Float[Array, " groups"]

    @staticmethod
    def start(features: Float[Array, "rows size"], prior_variances: Array) -> "Regression":
        rows, size = features.shape
        return Regression(jnp.zeros(size), jnp.zeros((size, size)), jnp.zeros(rows), prior_variances)

    def step(
        self,
        features: Float[Array, "rows size"],
        groups: Bool[np.ndarray, "groups size"],
        response: Float[Array, " rows"],
        precision: Float[Array, " rows"],
    ) -> "Regression":
        """One step of iteratively reweighted least squares towards the working `response`; then MacKay's update of
        the prior variances (Neural Comput. 4, 415)."""
        members, prior_precision = jnp.asarray(groups, features.dtype), 1 / self.prior_variances[groups.argmax(axis=0)]
        hessian = product(features.T, precision[:, None] * features)
        factor = inverse_factor(hessian + jnp.diag(prior_precision + DAMPING * jnp.diag(hessian)))
        gradient = product(precision * (response - product(features, self.weights)), features)
        weights = self.weights + product(product(factor, gradient - prior_precision * self.weights), factor)
        leverage = precision * (product(features, factor.T) ** 2).sum(axis=1)
        determined = jnp.maximum(1 - prior_precision * (factor**2).sum(axis=0), 0)
        variances = product(members, weights**2) / (product(members, determined) + 1e-3)
        return Regression(weights, factor, jnp.minimum(leverage, MOST_LEVERAGE), jnp.clip(variances, 1e-14, 1e4))

    def left_out_shift(self, features: Array, response: Array) -> Float[Array, " rows"]:
        """How each row's prediction changes when that row is left out of the fit."""
        return self.leverage / (1 - self.leverage) * (product(features, self.weights) - response)

"""The part of the parameters that is linear in the summaries."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxtpc.inference.linear import product

RIDGES = np.geomspace(1e-5, 1e2, 15).tolist()
LEAST_SPREAD = 1e-4


class RidgeRegression(NamedTuple):
    """A ridge regression of standard points on standard summaries, the `spread` about it, and the `whitening` of
    the summaries. A network that learns only the rest can give a posterior far narrower than the prior.

    >>> x = np.linspace(-1, 1, 20)[:, None]
    >>> regression, _ = jax.jit(RidgeRegression.of)(x, 2 * x + 1, np.ones(20, bool))
    >>> np.round(regression.slopes[:, 0], 2).tolist()
    [2.0, 1.0]
    """

    whitening: Float[Array, "summaries+1 summaries+1"]
    slopes: Float[Array, "summaries+1 dim"]
    spread: Float[Array, " dim"]

    @staticmethod
    def of(
        summaries: Float[Array, "rows summaries"], points: Float[Array, "rows dim"], used: Bool[Array, " rows"]
    ) -> tuple["RidgeRegression", Float[Array, "rows dim"]]:
        """The regression β = (XᵀX / n + λ)⁻¹ Xᵀy / n, and each row's leave-one-out prediction, whose error is that of a
        new row. The penalty λ of each parameter minimises the leave-one-out error.
        """
        x, y = (jnp.where(used[:, None], each, 0) for each in (jax.vmap(_with_intercept)(summaries), points))
        count = used.sum().astype(x.dtype)
        variances, axes = jnp.linalg.eigh(product(x.T, x) / count)
        variances, x = jnp.maximum(variances, 0), product(x, axes)
        covariances = product(x.T, y) / count

        def left_out_residuals(ridges: Array) -> Array:
            gains = 1 / (variances[:, None] + ridges[None])
            return (y - product(x, gains * covariances)) / jnp.maximum(1 - product(x**2, gains) / count, 1e-6)

        choices = jnp.asarray(RIDGES, x.dtype)
        errors = jax.lax.map(lambda ridge: (left_out_residuals(ridge[None]) ** 2).sum(axis=0) / count, choices)
        ridges = choices[errors.argmin(axis=0)]
        # With about as many summaries as rows, the least variances are too small by chance.
        whitening = axes / jnp.sqrt(variances + choices[0] + (len(axes) / count) ** 2)[None]
        slopes = product(axes, covariances / (variances[:, None] + ridges[None]))
        return RidgeRegression(
            whitening, slopes, jnp.maximum(errors.min(axis=0) ** 0.5, LEAST_SPREAD)
        ), y - left_out_residuals(ridges)

    def centre(self, summary: Float[Array, " summaries"]) -> Float[Array, " dim"]:
        return product(_with_intercept(summary), self.slopes)

    def whitened(self, summary: Float[Array, " summaries"]) -> Float[Array, " summaries+1"]:
        return product(_with_intercept(summary), self.whitening)


def _with_intercept(summary: Array) -> Array:
    return jnp.append(summary, 1)

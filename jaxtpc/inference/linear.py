"""Linear algebra that holds in float32, whatever the units."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve, solve_triangular
from jaxtyping import Array, Float

from jaxtpc.parallel.devices import in_turn_on_cpu


def product(a: Array, b: Array) -> Array:
    """A matrix product in full precision: a GPU's default rounds too much for an inverse."""
    return jnp.matmul(a, b, precision="highest")


def slopes(x: Float[Array, "rows inputs"], y: Float[Array, "rows outputs"]) -> Float[Array, "inputs outputs"]:
    """Least squares through the origin."""
    return solve_gram(x, product(x.T, y))


def solve_gram(x: Float[Array, "rows inputs"], right: Array) -> Array:
    """(xᵀ x)⁻¹ `right`, with a slight ridge."""
    gram = product(x.T, x)
    return solve(gram + jnp.diag(1e-5 * jnp.diag(gram) + 1e-20), right, assume_a="pos")


def inverse_factor(covariance: Float[Array, "size size"]) -> Float[Array, "size size"]:
    """The inverse of its Cholesky factor."""

    def one(covariance: Array) -> Array:
        factor = jax.lax.linalg.cholesky(covariance, symmetrize_input=False)
        return solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype), lower=True)

    # jaxlib hands a large batch to its threads and waits for them: with one such call on each, for ever.
    return in_turn_on_cpu(one)(covariance)


def whitening(
    points: Float[Array, "count dim"], weights: Float[Array, " count"]
) -> tuple[Float[Array, " dim"], Float[Array, "dim dim"]]:
    """The weighted mean, and a Cholesky factor of the covariance that is never singular."""
    centre = points[0] + product(weights, points - points[:1])
    offsets = jnp.sqrt(weights)[:, None] * (points - centre[None])
    sd = jnp.maximum(jnp.sqrt((offsets**2).sum(axis=0)), 1e-6 * abs(centre) + 1e-30)
    scaled = offsets / sd[None]
    return centre, sd[:, None] * jnp.linalg.cholesky(product(scaled.T, scaled) + 1e-4 * jnp.eye(len(sd)))

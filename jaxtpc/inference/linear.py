"""Linear algebra that holds in float32, whatever the units."""

import jax.numpy as jnp
from jax.scipy.linalg import solve
from jaxtyping import Array, Float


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


def whitening(
    points: Float[Array, "count dim"], weights: Float[Array, " count"]
) -> tuple[Float[Array, " dim"], Float[Array, "dim dim"]]:
    """The weighted mean, and a Cholesky factor of the covariance that is never singular."""
    centre = points[0] + product(weights, points - points[:1])
    offsets = jnp.sqrt(weights)[:, None] * (points - centre[None])
    sd = jnp.maximum(jnp.sqrt((offsets**2).sum(axis=0)), 1e-6 * abs(centre) + 1e-30)
    scaled = offsets / sd[None]
    return centre, sd[:, None] * jnp.linalg.cholesky(product(scaled.T, scaled) + 1e-4 * jnp.eye(len(sd)))

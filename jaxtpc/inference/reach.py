"""Whether the simulator can produce the observation at all."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxtpc.inference.discrepancies import Discrepancy, euclidean
from jaxtpc.inference.evidence import Evidence

APART = 2.5  # at the edge of a normal simulator's range, this flags about five standard deviations


def out_of_reach(
    observed: Array, tried: Evidence, near: Float[Array, " capacity"], discrepancy: Discrepancy | None
) -> Bool[Array, ""]:
    """Whether even the closest simulation is much further from the observation than those `near` the best fit
    are from each other. Without a discrepancy, summaries count in units of their spread there."""
    near = tried.used & (near > 0)
    summaries, allowance = tried.summary, 0.0
    if discrepancy is None:
        centre, sd = tried._replace(used=near).moments(summaries)
        # A constant summary adds 1 at most, which only counts where all are constant.
        scale = jnp.where(sd > 0, sd, abs(observed - centre)) + 1e-4 * abs(observed) + 1e-30
        summaries, observed, allowance = (summaries - observed[None]) / scale[None], 0 * observed, 0.1
    distance = discrepancy or euclidean
    closest = jnp.where(tried.used, jax.vmap(distance, (None, 0))(observed, summaries).ravel(), jnp.inf).min()
    rows = jnp.nonzero(near, size=len(near))[0]
    partners = rows[(jnp.arange(len(near)) + near.sum() // 2) % near.sum()]
    between = jax.vmap(distance)(summaries[rows], summaries[partners]).ravel()
    return closest > APART * between.mean(where=jnp.arange(len(near)) < near.sum()) + allowance

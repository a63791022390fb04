"""Whether the simulator can produce the observation at all."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxtpc.inference.discrepancies import Discrepancy, distances, euclidean
from jaxtpc.inference.evidence import Evidence

RECENT = 128  # simulations that suffice to measure the noise
APART = 2.0  # at the edge of a normal simulator's range, this flags about five standard deviations


def out_of_reach(
    observed: Array,
    summaries: Float[Array, "count summaries"],
    used: Bool[Array, " count"],
    recent: Evidence,
    discrepancy: Discrepancy | None,
) -> Bool[Array, ""]:
    """Whether even the closest of the `summaries` is much further from the observation than `recent` simulations
    are from their neighbours in the parameters. Without a discrepancy, each summary counts in units of that noise.
    """
    scaled = recent.theta / (recent.moments(recent.theta)[1][None] + 1e-30)
    apart = jnp.asarray(sum((axis[:, None] - axis[None]) ** 2 for axis in scaled.T))
    others = recent.used[None] & ~jnp.eye(len(scaled), dtype=bool)
    own, neighbours = recent.summary, recent.summary[jnp.where(others, apart, jnp.inf).argmin(axis=1)]
    allowance = 0.0
    if discrepancy is None:
        noise, miss = (recent.average(abs(own - other)) for other in (neighbours, observed[None]))
        # A constant summary adds 1 at most, which only counts where all are constant.
        scale = (jnp.where(noise > 0, noise, miss) + 1e-4 * abs(observed) + 1e-30)[None]
        summaries, own, neighbours = ((rows - observed[None]) / scale for rows in (summaries, own, neighbours))
        observed, allowance = 0 * observed, 0.1
    distance = discrepancy or euclidean
    closest = jnp.where(used, distances(distance, observed, summaries), jnp.inf).min()
    return closest > APART * recent.average(jax.vmap(distance)(own, neighbours).reshape(-1, 1))[0] + allowance

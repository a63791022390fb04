"""The simulator's noise near the best fit, and the test of whether it can produce the observation at all."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxtpc.inference.discrepancies import Discrepancy, distances, euclidean
from jaxtpc.inference.evidence import Evidence

RECENT = 128  # simulations that suffice to measure the noise
MIN_TIES = 12
MAX_DISTANCE_RATIO = 2.0  # at the edge of a normal simulator's range, this flags about five standard deviations


def noise_scale(recent: Evidence, observed: Array) -> Float[Array, " summaries"]:
    """Each summary's noise, (E √|s - s'|)², from simulations s and s' that are nearest neighbours in the parameters.

    The root makes it robust to heavy tails. A constant summary is scaled by its own residual, so it adds 1 at most.
    """
    noise, residual = (
        recent.average(jnp.sqrt(abs(recent.summary - other))) ** 2 for other in (_neighbours(recent), observed[None])
    )
    scale = jnp.where(noise > 0, noise, residual) + 1e-6 * abs(observed)  # float32 resolves no less
    return jnp.where(scale > 0, scale, 1)


def out_of_reach(
    observed: Array,
    summaries: Float[Array, "count summaries"],
    used: Bool[Array, " count"],
    recent: Evidence,
    discrepancy: Discrepancy | None,
) -> Bool[Array, ""]:
    """Whether even the closest of the `summaries` is much further from the observation than `recent` simulations
    are from their neighbours in the parameters. Without a discrepancy, each summary counts in units of that noise,
    and is also checked by itself.
    """
    own, neighbours, allowance, beyond = recent.summary, _neighbours(recent), 0.0, jnp.array(False)
    if discrepancy is None:
        step = jnp.where(recent.used[:, None], abs(own - neighbours), 0).max(axis=0)
        beyond = _beyond_range(observed, jnp.concatenate([summaries, own]), jnp.append(used, recent.used), step)
        beyond |= (recent.is_count & (step > 0) & (observed < 0)).any()
        scale = noise_scale(recent, observed)[None]
        summaries, own, neighbours = ((rows - observed[None]) / scale for rows in (summaries, own, neighbours))
        observed, allowance = 0 * observed, 0.5
    distance = discrepancy or euclidean
    closest = jnp.where(used, distances(distance, observed, summaries), jnp.inf).min()
    return beyond | (
        closest > MAX_DISTANCE_RATIO * recent.average(jax.vmap(distance)(own, neighbours).reshape(-1, 1))[0] + allowance
    )


def _beyond_range(observed: Array, summaries: Array, used: Array, step: Array) -> Array:
    """Whether a summary that varies lies past all its values: by more than the largest `step` of its noise, or
    past an end at which they pile up, as counts do at 0."""
    values = jnp.where(used[:, None], summaries, jnp.nan)
    low, high = jnp.nanmin(values, axis=0), jnp.nanmax(values, axis=0)
    nearest, rounding = jnp.clip(observed, low, high), 1e-5 * (abs(low) + abs(high))
    at_bound = (values == nearest[None]).sum(axis=0) >= MIN_TIES
    return ((high - low > rounding) & (abs(observed - nearest) > rounding + jnp.where(at_bound, 0, step))).any()


def _neighbours(recent: Evidence) -> Float[Array, "recent summaries"]:
    scaled = recent.theta / (recent.moments(recent.theta)[1][None] + 1e-30)
    distance2 = jnp.asarray(sum((axis[:, None] - axis[None]) ** 2 for axis in scaled.T))
    others = recent.used[None] & ~jnp.eye(len(scaled), dtype=bool)
    return recent.summary[jnp.where(others, distance2, jnp.inf).argmin(axis=1)]

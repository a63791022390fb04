"""The separate modes of a population, so that each is regressed and smoothed on its own scale."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxtpc.inference.abc.kernels import KernelDensity, Points
from jaxtpc.inference.linear import whitening

LANDMARKS = 128
NEIGHBOURS = 5
GAP = 2.5  # in distances to that neighbour
FEWEST_LANDMARKS = 8


def modes_of(key: Array, points: Points, weights: Array) -> Int[Array, " count"]:
    """Each point's mode, numbered from 0. Resampled landmarks are linked unless a gap parts them, and a mode is a
    connected set of enough of them.

    >>> points = jnp.append(jnp.linspace(0, 1, 200), jnp.linspace(5, 7, 100))[:, None]
    >>> jnp.bincount(jax.jit(modes_of)(jax.random.key(0), points, jnp.full(300, 1 / 300))).tolist()
    [200, 100]
    """
    landmarks = KernelDensity.wide(key, points, weights, LANDMARKS)
    centres, count = landmarks.centres, len(landmarks.centres)
    # The steps between neighbours set the scale: unlike the covariance, they do not hold the gaps themselves.
    apart = landmarks.distance2(centres)
    steps = centres[jnp.where(apart > 0, apart, jnp.inf).argmin(axis=1)] - centres
    local = landmarks._replace(factor=whitening(steps, jnp.full(count, 1 / count))[1])
    to_landmarks = local.distance2(jnp.concatenate([centres, points]))
    between, numbers = to_landmarks[:count], jnp.arange(count, dtype=jnp.int32)
    reach = GAP**2 * -jax.lax.top_k(-jnp.where(between > 0, between, jnp.inf), NEIGHBOURS)[0][:, -1]
    linked = between <= jnp.maximum(reach[:, None], reach[None])

    def spread(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(linked, state[0][None], count).min(axis=1), state[0]

    least, _ = jax.lax.while_loop(lambda state: (state[0] != state[1]).any(), spread, (numbers, numbers + 1))
    is_large = (least[:, None] == least[None]).sum(axis=1) >= FEWEST_LANDMARKS
    mode = (((least == numbers) & is_large)[None] & (numbers[None] < least[:, None])).sum(axis=1, dtype=jnp.int32)
    return mode[jnp.where(is_large[None], to_landmarks[count:], jnp.inf).argmin(axis=1)]

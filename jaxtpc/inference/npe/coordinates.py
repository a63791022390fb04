"""Coordinates in which a prior's support is a product of intervals."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Distribution

from jaxtpc.inference.prior_parts import elementwise_support, ends_of
from jaxtpc.inference.priors import Prior


class BoxCoordinates(NamedTuple):
    """Parts with bounds of their own keep their coordinates. The rest, such as a simplex, take unconstrained ones.

    >>> import numpyro.distributions as dist
    >>> box = BoxCoordinates(Prior.of([dist.Uniform(1, 2), dist.Poisson(3.0), dist.Dirichlet(jnp.ones(2))]))
    >>> box.bounds.tolist()
    [[1.0, -0.5, -inf], [2.0, inf, inf]]
    """

    prior: Prior

    @property
    def bounds(self) -> Float[Array, "2 unconstrained"]:
        """Low and high. An integer owns the unit interval around it."""
        ends = []
        for part in self.prior.parts:
            shape = part.shape() if _is_bounded(part) else Prior((part,)).is_unconstrained_integer.shape
            low, high = (jnp.asarray(end, float) for end in ends_of(part))
            pad = 0.5 * part.support.is_discrete
            ends.append(jnp.stack([jnp.broadcast_to(end, shape).ravel() for end in (low - pad, high + pad)]))
        return jnp.concatenate(ends, axis=1)

    def coordinates(self, theta: Float[Array, " dim"]) -> Float[Array, " unconstrained"]:
        alone = [Prior((part,)) for part in self.prior.parts]
        pieces = zip(alone, jnp.split(theta, np.cumsum([each.dim for each in alone])[:-1]), strict=True)
        return jnp.concatenate(
            [piece if _is_bounded(*each.parts) else each.unconstrain(piece) for each, piece in pieces]
        )

    def parameters(self, point: Float[Array, " unconstrained"]) -> Float[Array, " dim"]:
        """The inverse of `coordinates`, with the integers rounded."""
        alone = [Prior((part,)) for part in self.prior.parts]
        sizes = [len(each.is_unconstrained_integer) for each in alone]
        pieces = zip(alone, jnp.split(point, np.cumsum(sizes)[:-1]), strict=True)
        theta = [piece if _is_bounded(*each.parts) else each.constrain(piece) for each, piece in pieces]
        return self.prior.rounded(jnp.concatenate(theta))


def _is_bounded(part: Distribution) -> bool:
    return any(hasattr(elementwise_support(part), name) for name in ("lower_bound", "upper_bound"))

"""A NumPyro distribution for a position in a round detector."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import i0e, logsumexp
from jaxtyping import Array
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.transforms import IdentityTransform, biject_to


class _Disc(constraints.Constraint):
    event_dim = 1

    def __init__(self, radius: Array) -> None:
        self.radius = radius

    def __call__(self, x: Array) -> Array:
        return (x**2).sum(axis=-1) <= self.radius**2

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.zeros_like(prototype)

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.radius,), (("radius",), {})


biject_to.register(_Disc, lambda _: IdentityTransform())  # a map onto the plane would bend posteriors at the wall


class DiscNormal(Distribution):
    """An isotropic normal at `loc` with standard deviation `scale`, truncated to a disc of `radius` about the origin.

    An infinite `scale` makes it uniform on the disc.

    >>> prior = DiscNormal([40.0, 0.0], 15.0, radius=47.9)
    >>> bool(prior.support(prior.sample(jax.random.key(0), (1000,))).all())
    True
    """

    arg_constraints: ClassVar = {
        "loc": constraints.real_vector,
        "scale": constraints.positive,
        "radius": constraints.positive,
    }

    def __init__(self, loc: Any, scale: Any, radius: Any, *, validate_args: bool | None = None) -> None:
        self.loc, self.radius = jnp.asarray(loc, float), jnp.asarray(radius, float)
        self.scale = jnp.minimum(scale, 1e6 * self.radius)
        super().__init__(event_shape=(2,), validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=1)
    def support(self) -> _Disc:
        return _Disc(self.radius)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """By rejection: from the normal if most of it is near the disc, otherwise from the disc."""
        gap = jnp.maximum(jnp.linalg.norm(self.loc) - self.radius, 0)

        def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            key, points, done = state
            key, subkey = jax.random.split(key)
            area, turn, accept_uniform = jax.random.uniform(subkey, (3, *sample_shape, 1))
            direction = jnp.concatenate([jnp.cos(2 * np.pi * turn), jnp.sin(2 * np.pi * turn)], axis=-1)
            flat = self.radius * jnp.sqrt(area) * direction
            normal = jnp.broadcast_to(self.loc, flat.shape) + self.scale * jnp.sqrt(-2 * jnp.log1p(-area)) * direction
            flat_kept = jnp.log(accept_uniform[..., 0]) < self._exponent(flat) + (gap / self.scale) ** 2 / 2
            narrow = (self.scale < self.radius) & (gap < 2 * self.scale)
            kept = jnp.where(narrow, self.support(normal), flat_kept) | jnp.isnan(gap + self.scale)
            return key, jnp.where(done[..., None], points, jnp.where(narrow, normal, flat)), done | kept

        start = key, jnp.zeros((*sample_shape, 2)), jnp.zeros(sample_shape, bool)
        return jax.lax.while_loop(lambda state: ~state[2].all(), attempt, start)[1]

    def log_prob(self, value: Array) -> Array:
        return jnp.where(self.support(value), self._exponent(value) - self._log_normaliser(), -jnp.inf)

    def _exponent(self, value: Array) -> Array:
        return -((value - jnp.broadcast_to(self.loc, value.shape)) ** 2).sum(axis=-1) / (2 * self.scale**2)

    def _log_normaliser(self) -> Array:
        """The integral over the angle is a Bessel function; that over the radius is Gauss-Legendre."""
        centre = jnp.linalg.norm(self.loc)
        low = jnp.maximum(jnp.minimum(centre, self.radius) - 6 * self.scale, 0)
        high = jnp.minimum(centre + 6 * self.scale, self.radius)
        nodes, weights = np.polynomial.legendre.leggauss(32)
        r = low + (high - low) * (nodes + 1) / 2
        ring = np.pi * (high - low) * weights * r * i0e(r * centre / self.scale**2)
        return logsumexp(-(((r - centre) / self.scale) ** 2) / 2, b=ring)

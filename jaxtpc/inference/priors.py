"""NumPyro distributions joined into one prior over a flat vector."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Delta, Distribution, TransformedDistribution
from numpyro.distributions.transforms import IdentityTransform, Transform, biject_to

from jaxtpc.inference.posterior import TURN, Posterior
from jaxtpc.inference.prior_parts import Priors, angles_of, checked_parts

MAX_UNCONSTRAINED = 16.0  # the unconstrained coordinate of a value on a bound: float32 resolves no more


@contextmanager
def _with_numpyros_promotion() -> Iterator[None]:
    """NumPyro's distributions mix ranks and types, which a user's strict settings of JAX would refuse."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Prior:
    """Independent parts, end to end. An integer is spread over the unit interval around it. A `Delta` is a fixed
    parameter, which has no unconstrained coordinate. `angles` are as for a `Posterior`; their
    unconstrained coordinates may start from a seam that is moved by a `rotation`.

    >>> import numpyro.distributions as dist
    >>> prior = Prior.of([dist.Uniform(0, 2), dist.Poisson(3.0)])
    >>> prior.rounded(jnp.array([0.25, 2.25])).tolist(), float(jax.jit(prior.log_prob)(jnp.array([2.5, 3.0])))
    ([0.25, 2.0], -inf)
    """

    parts: tuple[Distribution, ...]
    angles: tuple[tuple[int, float], ...] = field(default=(), metadata={"static": True})
    rotation: Float[Array, " dim"] | None = None

    @staticmethod
    @_with_numpyros_promotion()
    def of(prior: Priors) -> "Prior":
        parts = checked_parts(prior)
        return Prior(parts, angles_of(parts))

    @property
    def is_integer(self) -> np.ndarray:
        return self._integers(self._shapes)

    @property
    def dim(self) -> int:
        return len(self.is_integer)

    def rounded(self, theta: Array) -> Array:
        """`theta` as the simulator and the user see it."""
        for part, end in zip(self.parts, np.cumsum([prod(shape) for shape in self._shapes]), strict=True):
            if isinstance(part, Delta):
                fixed = jnp.ravel(part.v)
                theta = jnp.asarray(theta).at[..., end - len(fixed) : end].set(fixed.astype(theta.dtype))
        return jnp.where(np.broadcast_to(self.is_integer, theta.shape), jnp.round(theta), theta)

    def on_integers(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """`function` at the rounded parameters, with its gradient there to guide a sampler."""
        return lambda theta: function(theta + jax.lax.stop_gradient(self.rounded(theta) - theta))

    @_with_numpyros_promotion()
    def sample(self, key: Array, count: int) -> Float[Array, "count dim"]:
        if self.is_integer.any():  # JAX draws Poisson counts with no other kind of key
            key = jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl="threefry2x32")
        spread_key, *keys = jax.random.split(key, len(self.parts) + 1)
        draws = [part.sample(k, (count,)).reshape(count, -1) for part, k in zip(self.parts, keys, strict=True)]
        theta = jnp.concatenate(draws, axis=1).astype(float)
        if self.is_integer.any():
            theta += self.is_integer[None] * jax.random.uniform(spread_key, theta.shape, minval=-0.49, maxval=0.49)
        return theta

    @_with_numpyros_promotion()
    def log_prob(self, theta: Float[Array, " dim"]) -> Float[Array, ""]:
        """Minus infinity outside the support, which NumPyro's own `log_prob` does not promise under `jit`."""
        total = jnp.zeros(())
        for part, value in zip(self.parts, _split(self.rounded(theta), self._shapes), strict=True):
            if not isinstance(part, Delta):
                log_prob = part.log_prob(value.astype(int) if part.support.is_discrete else value).sum()
                total += jnp.where(_supports(part, value), log_prob, -jnp.inf)
        return total

    @property
    def is_unconstrained_integer(self) -> np.ndarray:
        return self._integers(self._unconstrained_shapes)

    @_with_numpyros_promotion()
    def unconstrain(self, theta: Float[Array, " dim"]) -> Float[Array, " unconstrained"]:
        """In coordinates without bounds, where random steps stay in the support. Integers and discs keep theirs."""
        values = zip(self._bijections, _split(self.turned(theta, -1), self._shapes), strict=True)
        unconstrained = jnp.concatenate([bijection.inv(value).ravel() for bijection, value in values])
        return jnp.nan_to_num(unconstrained, posinf=MAX_UNCONSTRAINED, neginf=-MAX_UNCONSTRAINED)

    @_with_numpyros_promotion()
    def constrain(self, unconstrained: Float[Array, " unconstrained"]) -> Float[Array, " dim"]:
        """The inverse of `unconstrain`."""
        values = zip(self._bijections, _split(unconstrained, self._unconstrained_shapes), strict=True)
        return self.turned(jnp.concatenate([bijection(value).ravel() for bijection, value in values]), 1)

    @_with_numpyros_promotion()
    def unconstrained_log_prob(self, unconstrained: Float[Array, " unconstrained"]) -> Float[Array, ""]:
        """The log density in unconstrained coordinates, with the Jacobian of `constrain`."""
        values = zip(self._bijections, _split(unconstrained, self._unconstrained_shapes), strict=True)
        log_jacobian = sum(bijection.log_abs_det_jacobian(value, bijection(value)).sum() for bijection, value in values)
        return self.log_prob(self.constrain(unconstrained)) + log_jacobian

    def recentred(self, samples: Float[Array, "count dim"], weights: Float[Array, " count"]) -> "Prior":
        """With each angle's seam opposite these samples, if they straddle it."""
        if not self.angles:
            return self
        posterior = Posterior(samples, weights, angles=self.angles)
        straddles = (posterior.unwrapped() != samples).any(axis=0)
        middles = np.zeros(self.dim)
        middles[[column for column, _ in self.angles]] = [low + np.pi for _, low in self.angles]
        return replace(self, rotation=jnp.where(straddles, posterior.mean() - jnp.asarray(middles), 0))

    def turned(self, theta: Array, direction: int) -> Array:
        """With the angles turned by the `rotation`, forwards (1) or back (-1), and kept in their ranges."""
        if self.rotation is None:
            return theta
        for column, low in self.angles:
            angle, rotation = theta[..., column], direction * self.rotation[column]
            theta = theta.at[..., column].set(jnp.where(rotation == 0, angle, low + (angle - low + rotation) % TURN))
        return theta

    def moved(
        self, old: Float[Array, "count unconstrained"], new: Float[Array, "count unconstrained"]
    ) -> tuple[Array, Array]:
        """The rows of `new` that lie in the support, with those of `old` for the rest; and which are new."""
        inside = jnp.isfinite(jax.vmap(self.unconstrained_log_prob)(new))
        return jnp.where(inside[:, None], new, old), inside

    def _integers(self, shapes: list[tuple[int, ...]]) -> np.ndarray:
        return np.repeat([part.support.is_discrete for part in self.parts], [prod(shape) for shape in shapes])

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        return [part.shape() for part in self.parts]

    @property
    def _unconstrained_shapes(self) -> list[tuple[int, ...]]:
        return [each.inverse_shape(shape) for each, shape in zip(self._bijections, self._shapes, strict=True)]

    @property
    def _bijections(self) -> list[Transform]:
        return [_bijection(part) for part in self.parts]


class _Constant(Transform):
    """From no coordinates to a fixed value."""

    def __init__(self, value: Array) -> None:
        self.value = value

    def __call__(self, _: Array) -> Array:
        return jnp.asarray(self.value, float)

    def _inverse(self, _: Array) -> Array:
        return jnp.zeros(0)

    def log_abs_det_jacobian(self, *_: Array) -> Array:
        return jnp.zeros(())

    def inverse_shape(self, _: tuple[int, ...]) -> tuple[int, ...]:
        return (0,)


def _bijection(part: Distribution) -> Transform:
    if isinstance(part, Delta):
        return _Constant(part.v)
    return IdentityTransform() if part.support.is_discrete else biject_to(part.support)


def _supports(part: Distribution, value: Array) -> Array:
    """A transformed distribution declares all that its transforms can give, though its base may give less."""
    inside = jnp.all(part.support(value))
    if type(part) is not TransformedDistribution:
        return inside
    for transform in reversed(part.transforms):
        value = transform.inv(value)
    return inside & _supports(part.base_dist, value)


def _split(vector: Array, shapes: list[tuple[int, ...]]) -> list[Array]:
    pieces = jnp.split(vector, np.cumsum([prod(shape) for shape in shapes])[:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]

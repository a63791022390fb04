"""The one root finder for compiled code. JAX has none; on the host, SciPy's serve."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array


def bracketed_root(function: Callable[[Array], Array], low: Array, high: Array, bisections: int, secants: int) -> Array:
    """The root of a rising `function` between `low` and `high`, or the nearer end if it has none there.

    So many steps of bisection are followed by so many of regula falsi. The count is fixed, which suits `vmap`.

    >>> round(float(bracketed_root(lambda x: x**2 - 2, jnp.array(0.0), jnp.array(4.0), 5, 3)), 4)
    1.4142
    """

    def narrow(bracket: tuple[Array, ...], halve: Array) -> tuple[tuple[Array, ...], None]:
        low, high, under, over = bracket
        value = function(middle := jnp.where(halve, (low + high) / 2, _secant(*bracket)))
        pairs = zip((middle, high, value, over), (low, middle, under, value), strict=True)
        return tuple(jnp.where(value < 0, inner, outer) for inner, outer in pairs), None

    start: tuple[Array, ...] = low, high, jnp.minimum(function(low), 0), jnp.maximum(function(high), 0)
    return _secant(*jax.lax.scan(narrow, start, jnp.arange(bisections + secants - 1) < bisections)[0])


def _secant(low: Array, high: Array, under: Array, over: Array) -> Array:
    return low + (high - low) * under / jnp.minimum(under - over, -1e-30)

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

    def narrow(bracket: tuple[Array, ...], step: Array) -> tuple[tuple[Array, ...], None]:
        """Steps -2 and -1 take the values at the two ends, so that `function` is compiled only once."""
        low, high, under, over = bracket
        inner = jnp.where(step < bisections, (low + high) / 2, _secant(*bracket))
        value = function(middle := jnp.where(step < 0, jnp.where(step == -2, low, high), inner))
        raised, lowered = (middle, high, jnp.minimum(value, 0), over), (low, middle, under, jnp.maximum(value, 0))
        below = jnp.where(step < 0, step == -2, value < 0)
        return tuple(jnp.where(below, *pair) for pair in zip(raised, lowered, strict=True)), None

    start: tuple[Array, ...] = low, high, jnp.zeros_like(low), jnp.zeros_like(low)
    return _secant(*jax.lax.scan(narrow, start, jnp.arange(-2, bisections + secants - 1))[0])


def _secant(low: Array, high: Array, under: Array, over: Array) -> Array:
    return low + (high - low) * under / jnp.minimum(under - over, -1e-30)

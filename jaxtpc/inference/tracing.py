"""A user's simulator, traced anew at each call of a method.

`jax.jit` knows a function by its identity, so it would go on running an object or a global as it once was.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import jax
from jax.errors import ConcretizationTypeError, TracerArrayConversionError, TracerIntegerConversionError
from jaxtyping import Array

from jaxtpc.errors import InputError
from jaxtpc.inference.layout import Layout, Summary
from jaxtpc.inference.threefry import fused
from jaxtpc.parallel.programs import without_addresses

# Inlined in a caller's program, where the order of NumPyro's leaves, which differs from process to process,
# would defeat the persistent cache.
compiled = cache(partial(jax.jit, inline=True))


@dataclass(frozen=True)
class Program:
    """Equal to another if it comes from the same functions and reads the same."""

    identities: tuple[int, ...]
    text: str
    jaxpr: Any = field(compare=False)
    sources: Any = field(compare=False)  # held, so that no other object takes their identities


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Traced:
    """A pytree that gives one summary for each row of `theta`. The arrays that it closed over are its leaves."""

    constants: list[Any]
    program: Program = field(metadata={"static": True})

    def __call__(self, key: Array, theta: Array) -> Array:
        def one(key: Array, theta: Array) -> Array:
            return jax.core.eval_jaxpr(self.program.jaxpr, self.constants, key, theta)[0]

        return jax.vmap(one)(jax.random.split(key, len(theta)), theta)


def traced(draw: Callable[[Array, Array], Array], key: Array, dim: int, sources: tuple[Any, ...]) -> Traced:
    """`draw(key, theta)`, which is made of the user's functions `sources`."""
    closed = _jaxpr(draw, key, dim)
    # A bound method is a new object at every look-up.
    identities = tuple(id(getattr(each, part, each)) for each in sources for part in ("__self__", "__func__"))
    return Traced(list(closed.consts), Program(identities, without_addresses(str(closed.jaxpr)), closed.jaxpr, sources))


def traced_layout(key: Array, simulator: Callable[[Array, Array], Any], summary: Summary, dim: int) -> Layout:
    """The layout of the simulator's summaries, for a method that has no observation yet."""
    found: list[Layout] = []
    _jaxpr(lambda *inputs: found.append(Layout.of(summary, simulator(*inputs), is_observed=False)), key, dim)
    return found[0]


def _jaxpr(draw: Callable[[Array, Array], Any], key: Array, dim: int) -> Any:
    with suppress(Exception):  # any fault of the simulator's own comes again below
        return jax.make_jaxpr(lambda key, theta: draw(fused(key), theta))(key, jax.numpy.zeros(dim))
    try:
        return jax.make_jaxpr(lambda *inputs: draw(*inputs))(key, jax.numpy.zeros(dim))
    except (ConcretizationTypeError, TracerArrayConversionError, TracerIntegerConversionError) as error:
        raise InputError("JAX cannot trace the simulator or the summary; use jaxtpc.on_host or AskTell") from error
    except (IndexError, ValueError) as error:
        if isinstance(error, IndexError) or "values to unpack" in str(error):
            raise InputError(
                f"the simulator fails ({error}); check that the prior's {dim} parameters are its own"
            ) from error
        raise

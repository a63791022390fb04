"""A user's simulator, traced anew at each call of a method.

`jax.jit` knows a function by its identity, so it would go on running an object or a global as it once was.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.errors import ConcretizationTypeError, TracerArrayConversionError, TracerIntegerConversionError
from jaxtyping import Array

from jaxtpc.errors import InputError
from jaxtpc.parallel.programs import without_addresses


@dataclass(frozen=True)
class _Program:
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
    program: _Program = field(metadata={"static": True})

    def __call__(self, key: Array, theta: Array) -> Array:
        def one(key: Array, theta: Array) -> Array:
            return jax.core.eval_jaxpr(self.program.jaxpr, self.constants, key, theta)[0]

        return jax.vmap(one)(jax.random.split(key, len(theta)), theta)


def traced(draw: Callable[[Array, Array], Array], key: Array, dim: int, sources: tuple[Any, ...]) -> Traced:
    """`draw(key, theta)`, which is made of the user's functions `sources`."""

    def trace() -> Traced:
        try:
            closed = jax.make_jaxpr(lambda *inputs: draw(*inputs))(key, jax.numpy.zeros(dim))
        except (ConcretizationTypeError, TracerArrayConversionError, TracerIntegerConversionError) as error:
            raise InputError("JAX cannot trace the simulator or the summary; for plain Python, use AskTell") from error
        # A bound method is a new object at every look-up.
        identities = tuple(id(getattr(each, part, each)) for each in sources for part in ("__self__", "__func__"))
        text = without_addresses(str(closed.jaxpr))
        return Traced(list(closed.consts), _Program(identities, text, closed.jaxpr, sources))

    first = trace()
    jaxpr = first.program.jaxpr
    if not any(variable is jaxpr.invars[0] for equation in jaxpr.eqns for variable in equation.invars):
        second = trace()
        pairs = zip(first.constants, second.constants, strict=False)
        if first.program != second.program or any(_differ(*pair) for pair in pairs):
            raise InputError("the simulator's randomness must come from its key; for NumPy's, use AskTell")
    return first


def _differ(a: Any, b: Any) -> bool:
    return not isinstance(a, jax.core.Tracer) and not np.array_equal(a, b, equal_nan=True)

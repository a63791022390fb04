"""Mistakes in a simulator that JAX runs without complaint: shared noise, and parameters that do not exist."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any
from weakref import WeakSet

import jax
import numpy as np
from jax.extend.core import Var, jaxprs_in_params
from jaxtyping import Array

from jaxtpc.errors import InputError
from jaxtpc.inference.generators import generators_used
from jaxtpc.inference.tracing import Program, Traced, traced

SHARED_NOISE = (
    "the simulator's randomness must come from its key, but {}, so all runs would share one draw. "
    "Draw anything that is meant to be fixed outside the simulator; for a NumPy simulator, use jaxtpc.on_host"
)

_sound: WeakSet[Program] = WeakSet()


def check_simulator(simulate: Traced, draw: Callable[[Array, Array], Array], key: Array, dim: int) -> None:
    """Refuse `draw(key, theta)`, of which `simulate` is the trace, if it has one of these mistakes. Nothing is run."""
    if simulate.program in _sound:
        return
    sources, jaxpr = simulate.program.sources, simulate.program.jaxpr
    if _draws_without(jaxpr, jaxpr.invars[:1]):
        raise InputError(SHARED_NOISE.format("it draws from a key of its own"))
    # A new context makes JAX trace again the functions that it has already seen under `jit`.
    with _trace_context()(object()), _checked_indices(), generators_used() as generators:
        traced(draw, key, dim, sources)
    if generators:
        raise InputError(SHARED_NOISE.format(f"it calls {generators[0].method}"))
    again = traced(draw, key, dim, sources)
    if again.program != simulate.program or any(map(_differ, simulate.constants, again.constants)):
        raise InputError(SHARED_NOISE.format("it changes from call to call"))
    has_gather = any(each.primitive.name == "gather" and each.invars[0] is jaxpr.invars[1] for each in jaxpr.eqns)
    _check_reads(sources[0], key, dim, has_gather)
    _sound.add(simulate.program)


def _draws_without(jaxpr: Any, keys: list[Any]) -> bool:
    """Whether any random bits are drawn that do not depend on these variables."""
    keyed = set(keys)
    for equation in jaxpr.eqns:
        is_keyed = [isinstance(variable, Var) and variable in keyed for variable in equation.invars]
        if _is_draw(equation) and not is_keyed[0]:
            return True
        if any(is_keyed):
            keyed.update(equation.outvars)
        takes_key = any(has and _is_key(variable) for variable, has in zip(equation.invars, is_keyed, strict=True))
        for inner in jaxprs_in_params(equation.params):
            # A loop may pass the key from any input to any other; but keyed numbers do not make its own key keyed.
            mixed = [takes_key if _is_key(variable) else any(is_keyed) for variable in inner.invars]
            passed = is_keyed if equation.primitive.name == "jit" else mixed
            if _draws_without(inner, [variable for variable, has in zip(inner.invars, passed, strict=True) if has]):
                return True
    return False


def _is_draw(equation: Any) -> bool:
    """Some samplers, such as Poisson's, are primitives of their own that never call `random_bits`."""
    name = equation.primitive.name
    return name.startswith("random_") and name != "random_unwrap" and not _is_key(equation.outvars[0])


def _is_key(variable: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(variable.aval, "dtype", float), jax.dtypes.prng_key)


@contextmanager
def _checked_indices() -> Iterator[None]:
    """JAX otherwise reads the last element in place of any beyond it."""
    before = jax.config.values["jax_check_static_indices"]
    jax.config.update("jax_check_static_indices", True)
    try:
        yield
    finally:
        jax.config.update("jax_check_static_indices", before)


@cache
def _trace_context() -> Any:
    return jax.make_user_context()


def _check_reads(simulator: Callable[[Array, Any], Any], key: Array, dim: int, has_gather: bool) -> None:
    def probe(key: Array, theta: np.ndarray) -> None:
        with jax.ensure_compile_time_eval() if has_gather else nullcontext():  # makes constant indices concrete
            simulator(key, theta)

    check_reads(lambda theta: jax.eval_shape(lambda key: probe(key, theta), key), np.zeros(dim, np.float32))


def check_reads(run: Callable[[np.ndarray], Any], values: np.ndarray) -> None:
    """Refuse a `run` on these parameters that reaches past them with a slice, which NumPy and JAX would cut short, or
    with an array of indices, as JAX would."""
    found: list[Any] = []
    dim = len(values)

    class Parameters(np.ndarray):
        def __getitem__(self, index: Any) -> Any:
            if self is theta and isinstance(index, slice) and (index.stop or 0) > dim:
                found.append(f"{index.start or ''}:{index.stop}")
            elif self is theta and not isinstance(index, slice | tuple | None) and np.max(np.asarray(index)) >= dim:
                found.append(str(index))
            return np.asarray(self)[index]

    theta = values.view(Parameters)
    # The simulator was written for another kind of array, and need not get far with this one.
    with suppress(Exception), np.errstate(all="ignore"):
        run(theta)
    if found:
        raise InputError(f"the simulator reads theta[{found[0]}], but the prior has {dim} parameters")


def _differ(a: Any, b: Any) -> bool:
    if a is b or isinstance(a, jax.core.Tracer) or jax.dtypes.issubdtype(a.dtype, jax.dtypes.prng_key):
        return False
    return not np.array_equal(a, b, equal_nan=True)

"""Run a pure function as one compiled program."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from threading import RLock
from typing import Any

import jax

from jaxtpc.store.executables import executable, layout
from jaxtpc.store.keys import jax_settings

# On a CPU this nearly halves the time to compile, and makes the program four to ten times slower.
UNOPTIMISED = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
# On a CPU, YNNPACK's kernels allocate at each call: a training loop with them takes up to twice as long, and leaves
# gigabytes of the heap fragmented.
WITHOUT_YNNPACK = {"xla_cpu_experimental_ynn_fusion_type": ""}


@dataclass(frozen=True)
class Program:
    """A function with its `static` keywords and the structure of its arguments. It is called with their leaves."""

    function: Callable[..., Any]
    static: tuple[tuple[str, Any], ...]
    tree: Any
    options: tuple[tuple[str, Any], ...]
    interpreted: bool

    def __call__(self, *leaves: Any) -> Any:
        return self.function(*self.tree.unflatten(leaves), **dict(self.static))


def run(function: Callable[..., Any], /, *arguments: Any, **static: Any) -> Any:
    """What `jax.jit(function)` gives, with the keywords static. A later process does not compile it again.

    >>> int(run(pow, 2, 5))
    32
    """
    return _run(function, arguments, static, {})


def run_unoptimised(function: Callable[..., Any], /, *arguments: Any, **static: Any) -> Any:
    """`run` for a program that takes far longer to compile than to run. The result differs only by rounding."""
    return _run(function, arguments, static, UNOPTIMISED)


def run_interpreted(function: Callable[..., Any], /, *arguments: Any, **static: Any) -> Any:
    """`run_unoptimised`, but on a CPU NumPy evaluates the traced program if it can, so that nothing is compiled."""
    return _run(function, arguments, static, UNOPTIMISED, interpreted=jax.default_backend() == "cpu")


def run_network(function: Callable[..., Any], /, *arguments: Any, **static: Any) -> Any:
    """`run` for a program that loops a small network over many batches."""
    return _run(function, arguments, static, WITHOUT_YNNPACK)


def _run(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    static: dict[str, Any],
    on_cpu: dict[str, Any],
    interpreted: bool = False,
) -> Any:
    leaves, tree = jax.tree.flatten(arguments)
    options = on_cpu if on_cpu and jax.default_backend() == "cpu" else {}
    program = Program(function, tuple(static.items()), tree, tuple(options.items()), interpreted)
    if is_traced(leaves) or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return _jitted(program)(*leaves)
    compiled = _executables(program)
    if (signature := (jax_settings(), *map(layout, leaves))) not in compiled:
        with _compiling(program):
            if signature not in compiled:
                jitted = jax.jit(_named(program), compiler_options=options or None)
                compiled[signature] = executable(jitted, program, leaves, interpreted)
    return compiled[signature](*leaves)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def without_addresses(text: str) -> str:
    """A description of functions that reads the same in every process."""
    return re.sub(r"0x[0-9a-f]+", "", text)


def _named(program: Program) -> Callable[..., Any]:
    """Profiles and logs then show the function's own name."""
    named: Any = partial(program)
    named.__name__ = getattr(program.function, "__name__", "program")
    return named


@lru_cache(256)
def _jitted(program: Program) -> Callable[..., Any]:
    return jax.jit(_named(program))


@lru_cache(256)
def _compiling(program: Program) -> RLock:
    """A thread that needs a program which another is compiling waits for it."""
    return RLock()


@lru_cache(256)
def _executables(program: Program) -> dict[tuple[Any, ...], Callable[..., Any]]:
    """By JAX's settings and the layouts of the arguments."""
    return {}

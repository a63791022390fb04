"""Compiled programs, kept from one command to the next.

JAX's own cache spares the compiling, but not the tracing, which takes as long as the rest of a short command.
"""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from jaxtpc.io.cache import Store, cache_folder

Tuple = TypeVar("Tuple", bound=type)

LIBRARIES = "jaxlib", "flax", "optax", "numpyro", "blackjax", "numpy"

_traces: Path | None = None


def keep_programs() -> None:
    """Keep programs in the user's cache folder, unless JAX already has one. For the commands, which run only our own
    code: a trace is found again by the names of its functions, so a user's changed function would go unnoticed."""
    global _traces
    folder = Path(jax.config.jax_compilation_cache_dir or cache_folder() / "compiled")  # type: ignore[attr-defined]
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    _traces, show = folder / "traces" if jax.device_count() == 1 else None, warnings.showwarning

    def remove_damaged(message: Warning | str, *rest: Any, **named: Any) -> None:
        """JAX only warns of a damaged entry, and would never replace it."""
        if not (
            found := re.match(r"Error (reading|writing) persistent compilation cache entry for '(\w+)'", str(message))
        ):
            return show(message, *rest, **named)
        for entry in folder.glob(f"{found[2]}-*"):
            with suppress(OSError):
                entry.unlink()

    warnings.filterwarnings("always", "Error .* persistent compilation cache")
    warnings.showwarning = remove_damaged


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def without_addresses(text: str) -> str:
    """A description of functions that reads the same in every process."""
    return re.sub(r"0x[0-9a-f]+", "", text)


def returned(named_tuple: Tuple) -> Tuple:
    """Marks a `NamedTuple` that a `Program` gives back."""
    name = f"{named_tuple.__module__}.{named_tuple.__name__}"
    jax.export.register_namedtuple_serialization(named_tuple, serialized_name=name)
    return named_tuple


class Program:
    """`jax.jit(function)`, whose traces are stored under its `name` once `keep_programs` is called."""

    def __init__(self, function: Callable[..., Any], name: str = "") -> None:
        self.name, self.jitted = name or f"{function.__module__}.{function.__name__}", jax.jit(function)
        self._restored: dict[Any, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        if not _traces or is_traced(arguments):  # a stored trace has no `vmap`
            return self.jitted(*arguments)
        leaves, tree = jax.tree.flatten(arguments)
        if (signature := (tree, *map(jax.typeof, leaves))) not in self._restored:
            self._restored[signature] = self._restore(_traces, signature, leaves)
        return self._restored[signature](*leaves)

    def _restore(self, folder: Path, signature: tuple, leaves: list[Any]) -> Callable[..., Any]:
        described = without_addresses(f"{self.name} {signature}")
        store = Store.of(folder, (described, _circumstances()))
        if (stored := store.get("trace")) is None:
            flat = jax.jit(lambda *leaves: self.jitted(*signature[0].unflatten(leaves)))
            store.put("trace", stored := {"module": np.frombuffer(jax.export.export(flat)(*leaves).serialize(), "u1")})
        return jax.jit(jax.export.deserialize(bytearray(stored["module"])).call)


@cache
def _circumstances() -> str:
    """All else that a trace depends on: our source, the libraries, JAX's settings and the kind of device."""
    source = [
        (path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(Path(__file__).parents[1].rglob("*.py"))
    ]
    return repr((source, [version(name) for name in LIBRARIES], jax.config.values, jax.devices()[0].device_kind))

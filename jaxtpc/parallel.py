"""Map a compiled function over events in fixed-size chunks: the only code that knows of devices."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Progress = Callable[[int], None]
"""Told how many more events are finished."""
Bars = Callable[[str, int | None], Progress]
"""Adds a progress bar, from its name and its length, if that is known."""

ACCELERATOR_SCALE = 32  # chunk sizes are chosen for a CPU's cache; an accelerator needs more to stay busy


def single_precision(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `function` in float32 even where `jax_enable_x64` is on: its results are the same either way."""

    @wraps(function)
    def wrapped(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with jax.enable_x64(False):
            return function(*arguments, **keywords)

    return wrapped


def batch_size(on_cpu: int) -> int:
    """How many events to take at once on this device."""
    return on_cpu * (1 if jax.default_backend() == "cpu" else ACCELERATOR_SCALE)


def in_turn_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of which one call fills a CPU's cache: there, `vmap` makes a loop of it."""
    return jax.custom_batching.sequential_vmap(function) if jax.default_backend() == "cpu" else function


def light_key(key: jax.Array) -> jax.Array:
    """A Philox key with the same bits. On a CPU each draw from JAX's default key is a loop of some fifty kernels,
    which is slow to compile, and to run for few numbers."""
    return jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl="philox4x32")


def map_events(
    function: Callable[[Any], Any], events: Any, rows: np.ndarray, chunk: int, progress: Progress | None = None
) -> Any:
    """Apply `function` to the given rows of a pytree of arrays, and join the results on the host.

    Every call sees the same shapes, so `function` compiles once whatever the number of rows.

    >>> map_events(lambda x: 2 * x, np.arange(10), np.array([1, 4, 7]), chunk=2)
    array([ 2,  8, 14])
    """
    chunk = batch_size(chunk)

    def launch(start: int) -> Any:
        some = rows[start : start + chunk]
        index = slice(some[0], some[-1] + 1) if len(some) and (np.diff(some) == 1).all() else some  # spares a copy
        return function(jax.tree.map(lambda field: _padded(field[index], chunk), events))

    # The next chunk is launched before this one is awaited, so that the device never idles.
    running = launch(0)
    joined = jax.tree.map(lambda field: np.empty((len(rows), *field.shape[1:]), field.dtype), running)
    for start in range(0, len(rows), chunk):
        following = launch(start + chunk) if start + chunk < len(rows) else None
        count = min(chunk, len(rows) - start)
        for whole, part in zip(jax.tree.leaves(joined), jax.tree.leaves(running), strict=True):
            whole[start : start + count] = np.asarray(part)[:count]
        if progress:
            progress(count)
        running = following
    return joined


def runs_at_once() -> int:
    """How many independent runs `side_by_side` takes."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1 if jax.default_backend() == "cpu" else ACCELERATOR_SCALE


def side_by_side(function: Callable[[Any], jax.Array], runs: Sequence[Any]) -> list[np.ndarray]:
    """`function` of each pytree: on a CPU a core each, since one small network cannot use two; else under `vmap`."""
    if jax.default_backend() == "cpu":
        with ThreadPoolExecutor(len(runs)) as pool:
            return list(pool.map(single_precision(lambda run: np.asarray(function(run))), runs))
    filled = [runs[i % len(runs)] for i in range(runs_at_once())]
    return list(np.asarray(jax.vmap(function)(jax.tree.map(lambda *fields: jnp.stack(fields), *filled)))[: len(runs)])


def _padded(field: np.ndarray, size: int) -> np.ndarray:
    """Filled up with repeats of its own rows, which are known to be good input; with zeros if it has none."""
    return field if len(field) == size else np.resize(field, (size, *field.shape[1:]))

"""Map a compiled function over events in fixed-size chunks: the only code that knows of devices."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Progress = Callable[[int], None]
"""Told how many more events are finished."""

ACCELERATOR_SCALE = 32  # chunk sizes are chosen for a CPU's cache; an accelerator needs more to stay busy


def single_precision(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `function` in float32 even where `jax_enable_x64` is on: its results are the same either way."""

    @wraps(function)
    def wrapped(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with jax.enable_x64(False):
            return function(*arguments, **keywords)

    return wrapped


def map_events(
    function: Callable[[Any], Any], events: Any, rows: np.ndarray, chunk: int, progress: Progress | None = None
) -> Any:
    """Apply `function` to the given rows of a pytree of arrays, and join the results on the host.

    Every call sees the same shapes, so `function` compiles once whatever the number of rows.

    >>> map_events(lambda x: 2 * x, np.arange(10), np.array([1, 4, 7]), chunk=2)
    array([ 2,  8, 14])
    """
    chunk *= 1 if jax.default_backend() == "cpu" else ACCELERATOR_SCALE

    def launch(start: int) -> Any:
        some = rows[start : start + chunk]
        index = slice(some[0], some[-1] + 1) if len(some) and (np.diff(some) == 1).all() else some  # spares a copy
        return function(jax.tree.map(lambda field: _padded(field[index], chunk), events))

    def collect(start: int, result: Any) -> Any:
        count = min(chunk, len(rows) - start)
        result = jax.tree.map(lambda field: np.asarray(field)[:count], result)
        if progress:
            progress(count)
        return result

    # The next chunk is launched before this one is awaited, so that the device never idles.
    parts, running = [], launch(0)
    for start in range(0, max(len(rows), 1), chunk):
        following = launch(start + chunk) if start + chunk < len(rows) else None
        parts.append(collect(start, running))
        running = following
    return jax.tree.map(lambda *fields: np.concatenate(fields), *parts)


def _padded(field: np.ndarray, size: int) -> np.ndarray:
    """Filled up with repeats of its own rows, which are known to be good input; with zeros if it has none."""
    return field if len(field) == size else np.resize(field, (size, *field.shape[1:]))

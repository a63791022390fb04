"""Map a function over events, in chunks of one size, on every core or device of this process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtpc.parallel import Progress, devices
from jaxtpc.parallel.programs import run, run_interpreted

BATCH_AXIS = "batch"
"""The name under which a mapped function can sum over its batch, with `jax.lax.psum`."""
FEW_EVENTS = 2048  # interpreted, `likelihood` takes up to a second longer for so many
_has_few_events = ContextVar("has_few_events", default=False)


class Chunk(NamedTuple):
    """A call takes so many `batches`, each of as many `events` as suit a CPU's cache."""

    events: int
    batches: int = 1
    optimised: bool = True

    def for_this_device(self) -> "Chunk":
        return self if devices.on_cpu() else Chunk(self.events * devices.scale())

    def for_this_input(self) -> "Chunk":
        """Not optimised but interpreted if few events are expected, unless a single batch fills a call."""
        return self._replace(optimised=False) if _has_few_events.get() and self.batches > 1 else self


@contextmanager
def expecting(events: int) -> Iterator[None]:
    """For a command, which knows how many events it will see in all: for a few, compiling is most of its time."""
    token = _has_few_events.set(_has_few_events.get() or events <= FEW_EVENTS)
    try:
        yield
    finally:
        _has_few_events.reset(token)


def map_events(
    function: Callable[..., Any],
    shared: tuple[Any, ...],
    events: Any,
    rows: np.ndarray,
    chunk: Chunk,
    progress: Progress | None = None,
    part: Callable[[Any], Any] = lambda result: result,
) -> Any:
    """`function(*shared, event)` for these rows of a pytree of arrays. That `part` of the results is joined on the
    host. Every call sees the same shapes, so `function` compiles once whatever the number of rows.

    >>> map_events(jnp.multiply, (2,), np.arange(10), np.array([1, 4, 7]), Chunk(2))
    array([ 2,  8, 14], dtype=int32)
    """
    chunk, local = chunk.for_this_device(), tuple(jax.local_devices())
    program = partial(run if chunk.optimised else run_interpreted, _on_each_device, function=function, chunk=chunk)
    size = chunk.events * chunk.batches
    per_call, progress = size * len(local), progress or (lambda count: None)

    def launch(some: np.ndarray) -> Any:
        index = slice(some[0], some[-1] + 1) if len(some) and (np.diff(some) == 1).all() else some  # spares a copy
        padded = jax.tree.map(lambda field: _padded(field[index], per_call), events)
        counts = np.clip(len(some) - size * np.arange(len(local), dtype=np.int32), 0, size)
        return jax.tree.map(lambda field: np.asarray(field)[: len(some)], part(program(shared, padded, counts)))

    def fill(start: int) -> int:
        some = rows[start : start + per_call]
        for whole, found in zip(jax.tree.leaves(joined), jax.tree.leaves(launch(some)), strict=True):
            whole[start : start + len(some)] = found
        return len(some)

    with jax.core.eval_context():  # the caller may be tracing, with these as its constants
        shared = jax.device_put(shared, devices.along(local, None)) if len(local) > 1 else shared
        if len(rows) <= per_call:
            found = jax.tree.map(np.array, launch(rows))  # copies, which callers may write to
            progress(len(rows))
            return found
        empty = launch(rows[:0])  # this compiles, so that the threads do not each do so
    joined = jax.tree.map(lambda field: np.empty((len(rows), *field.shape[1:]), field.dtype), empty)
    for count in devices.in_threads(fill, range(0, len(rows), per_call)):
        progress(count)
    return joined


def _on_each_device(shared: tuple, events: Any, counts: jax.Array, function: Callable[..., Any], chunk: Chunk) -> Any:
    """From the shared arguments, a chunk for each device, and how many events of each chunk count."""
    body = partial(_in_batches, function, chunk)
    if jax.local_device_count() > 1:
        mesh, split = (each := devices.along(jax.local_devices(), 0)).mesh, each.spec
        body = jax.shard_map(body, mesh=mesh, in_specs=(jax.P(), split, split), out_specs=split, check_vma=False)
    return body(shared, events, counts)


def _in_batches(function: Callable[..., Any], chunk: Chunk, shared: tuple, events: Any, counts: jax.Array) -> Any:
    """Only the batches that hold an event are run, so one event costs a batch and not a chunk."""
    batches = jax.tree.map(lambda field: field.reshape(chunk.batches, chunk.events, *field.shape[1:]), events)
    of_batch = jax.jit(jax.vmap(partial(function, *shared), axis_name=BATCH_AXIS), inline=True)
    like = of_batch.eval_shape(jax.tree.map(lambda field: field[0], batches))

    def run(index: jax.Array, results: Any) -> Any:
        found = of_batch(jax.tree.map(lambda field: field[index], batches))
        return jax.tree.map(
            lambda whole, some: jax.lax.dynamic_update_index_in_dim(whole, some, index, 0), results, found
        )

    blank = jax.tree.map(lambda field: jnp.zeros((chunk.batches, *field.shape), field.dtype), like)
    results = jax.lax.fori_loop(0, -(-counts[0] // chunk.events), run, blank)
    return jax.tree.map(lambda field: jax.lax.collapse(field, 0, 2), results)


def _padded(field: np.ndarray, size: int) -> np.ndarray:
    """Filled up with repeats of its own rows, which are known to be good input; with zeros if it has none."""
    if not len(field):
        return np.zeros((size, *field.shape[1:]), field.dtype)
    return field if len(field) == size else field[np.arange(size) % len(field)]

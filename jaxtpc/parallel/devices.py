"""What this machine has, and what suits it."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import wraps
from importlib import import_module
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from threadpoolctl import threadpool_limits

AXIS = "devices"
BATCH_BYTES = 2**25  # allowed for each batch of a CPU's size
MOST_SCALE = 256


def single_precision[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `function` in float32 even where `jax_enable_x64` is on: its results are the same either way."""

    @wraps(function)
    def wrapped(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with jax.enable_x64(False):
            return function(*arguments, **keywords)

    return wrapped


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def plain_cpu() -> bool:
    """Whether all the cores are one device, as they are by default."""
    return on_cpu() and jax.local_device_count() == 1


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def scale() -> int:
    """How many of a CPU's batches, which suit its cache, one device takes at once: a quarter of its memory's worth."""
    if on_cpu():
        return 1
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**32)
    return min(2 ** int(np.log2(max(memory / 4 / BATCH_BYTES, 1))), MOST_SCALE)


def width() -> int:
    """How many of a CPU's batches this process works on at once."""
    return cores() if on_cpu() else scale() * jax.local_device_count()


def along(devices: Sequence[jax.Device], axis: int | None) -> NamedSharding:
    """Split over the devices along an array's `axis`; with None, whole on each."""
    return NamedSharding(Mesh(devices, AXIS), PartitionSpec(*([] if axis is None else [None] * axis + [AXIS])))


def in_threads[Result](function: Callable[[Any], Result], items: Sequence[Any]) -> Iterator[Result]:
    """`function` of each item, in order. A CPU gets a thread for each core, since XLA spreads small programs poorly;
    devices get two, so that one feeds them while the other waits."""
    double = jax.enable_x64.value

    def call(item: Any) -> Result:
        with jax.enable_x64(double):  # the setting belongs to a thread
            return function(item)

    with ThreadPoolExecutor(cores() if plain_cpu() else 2) as pool:
        yield from pool.map(call, items)


def one_ahead[Result](items: Iterator[Result]) -> Iterator[Result]:
    """The same items, each made by another core while the one before it is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def lapack_on_one_thread() -> AbstractContextManager:
    """For a program that factorises small matrices on every core: LAPACK's own threads would spin on the others."""
    import_module("scipy.linalg")  # JAX uses its LAPACK, which must be loaded to be limited
    return threadpool_limits(1, "blas")


def in_turn_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of which one call fills a CPU's cache: there, `vmap` makes a loop of it."""
    return jax.custom_batching.sequential_vmap(function) if on_cpu() else function

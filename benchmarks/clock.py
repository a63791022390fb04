"""The cost of a call in this process, with JAX's tracing and compiling apart."""

import resource
import time
from collections.abc import Callable
from dataclasses import replace

import jax

from benchmarks.bench import Bench
from benchmarks.rows import Cost

MOST_REPEATS, ENOUGH_SECONDS = 5, 1.5
NOTICEABLE = 0.1  # seconds of compiling


def measured[T](bench: Bench, call: Callable[[], T], again: bool = True) -> tuple[T, Cost]:
    """The result, and the least time of a few calls that compile nothing. Without `again`, there is one call, and
    its compiling is subtracted."""
    result, seconds, compiling = _once(bench, call)
    cost = Cost(first=seconds, compiling=compiling) if compiling > NOTICEABLE else Cost()
    times = [] if cost.first and again else [seconds - compiling]
    while again and len(times) < bench.pick(MOST_REPEATS, 1) and sum(times) < ENOUGH_SECONDS:
        times.append(_once(bench, call)[1])
    return result, replace(cost, seconds=min(times), memory=1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def covered(spans: list[tuple[float, float]]) -> float:
    """The length of the union: a function is traced inside the trace of its caller."""
    total, reached = 0.0, -float("inf")
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def _once[T](bench: Bench, call: Callable[[], T]) -> tuple[T, float, float]:
    spans = []

    def listen(event: str, start: float, end: float, **_: object) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start, end))

    jax.monitoring.register_event_time_span_listener(listen)
    cpu, wall = time.process_time(), time.perf_counter()
    result = jax.block_until_ready(call())
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    jax.monitoring.unregister_event_time_span_listener(listen)
    seconds = wall if bench.wall else cpu
    return result, seconds, seconds * covered(spans) / wall  # JAX reports wall time

"""CPU time on one core, of a call in this process or of a whole command."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

ALL_CORES = os.sched_getaffinity(0)


def pin_to_one_core() -> None:
    """Call this before importing JAX or NumPy, which size their thread pools at import."""
    os.sched_setaffinity(0, {min(ALL_CORES)})


def cpu_seconds(call: Callable[[], object], repeats: int = 1) -> float:
    """The least CPU time of `repeats` calls, child processes included."""

    def clock() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    def once() -> float:
        start = clock()
        call()
        return clock() - start

    return min(once() for _ in range(repeats))


def wall_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def jaxtpc_command(cache: Path, *arguments: object, cores: int = 1) -> Callable[[], object]:
    """A call that runs the command line with its compilation cache in `cache`."""
    allowed = ",".join(map(str, sorted(ALL_CORES)[:cores]))
    line = ["taskset", "-c", allowed, sys.executable, "-m", "jaxtpc", *map(str, arguments)]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    return lambda: subprocess.run(line, env=environment, check=True, capture_output=True)


def duration(seconds: float) -> str:
    scale, unit = next((pair for pair in [(1, "s"), (1e-3, "ms")] if seconds >= pair[0]), (1e-6, "µs"))
    return f"{float(f'{seconds / scale:.3g}'):,g} {unit}"

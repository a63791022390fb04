"""Every case runs in a fresh process, pinned to the first allowed cores. Unless it is warm, its caches start empty."""

import compileall
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from uuid import uuid4

from benchmarks.bench import Bench, Failure
from benchmarks.rows import Cost, Row

HERE = Path(__file__).parent


def run(bench: Bench, line: Sequence[object], cache: str, cores: int | None = 1, source: Path = HERE.parent) -> Cost:
    """The cost of a whole process. Those that name the same `cache` share compiled programs, and all of a part
    share trained networks. With no number of `cores`, it has the machine and whatever device JAX finds."""
    variables = {"PYTHONPATH": source, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0}
    if cores:
        variables |= {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": cores}
    if not bench.warm:
        variables |= {"JAX_COMPILATION_CACHE_DIR": _compiled(bench, cache), "XDG_CACHE_HOME": bench.folder}
    launch = sys.executable, "-I", HERE / "launch.py", ",".join(map(str, bench.cores[:cores]))
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    cpu, wall, memory = map(float, output_of([*launch, *line], env=environment, cwd=bench.folder).split())
    return Cost(wall if bench.wall else cpu, memory=memory)


def output_of(line: Sequence[object], **options: object) -> str:
    """If the command fails, its last words become a `Failure`, with all of them as a note."""
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, check=False, **options)
    if done.returncode:
        failure = Failure((done.stderr.strip() or f"status {done.returncode}").splitlines()[-1][:200])
        failure.add_note(done.stderr[-3000:])
        raise failure
    return done.stdout


def command(bench: Bench, *arguments: object, cache: str, cores: int = 1, again: bool = True) -> Cost:
    """The cost of `jaxtpc`. A run that adds to the `cache` counts as the first, and with `again` a warm one follows."""
    line, folder = [sys.executable, "-m", "jaxtpc", *arguments], _compiled(bench, cache)
    before, cost = set(folder.rglob("*")), run(bench, line, cache, cores)
    if set(folder.rglob("*")) == before:
        return cost
    return replace(run(bench, line, cache, cores) if again else Cost(memory=cost.memory), first=cost.seconds)


def first_run(bench: Bench, arguments: Sequence[object], source: Path, cores: int) -> Cost:
    """The cost of the `jaxtpc` in the folder `source`, on an empty cache. Its bytecode is ready, as after `pip`."""
    compileall.compile_dir(source / "jaxtpc", quiet=1)
    return run(replace(bench, warm=False), [sys.executable, "-m", "jaxtpc", *arguments], uuid4().hex, cores, source)


def isolated(
    bench: Bench, case: Callable[..., Iterable[Row]], *arguments: object, cache: str = "", cores: int | None = 1
) -> list[Row]:
    """The rows of `case(bench, *arguments)`, or one that says why there are none."""
    path = bench.folder / f"{uuid4().hex}.pickle"
    path.write_bytes(pickle.dumps(partial(case, bench, *arguments)))
    try:
        run(bench, [sys.executable, "-m", "benchmarks.worker", path], cache or path.stem, cores)
    except Failure as failure:
        return [failed(case.__name__, failure)]
    return pickle.loads(path.read_bytes())


def failed(name: str, failure: Exception, peer: bool = False) -> Row:
    print(*getattr(failure, "__notes__", []), file=sys.stderr)
    return Row(name, peer=peer, fault=f"did not run: {failure}")


def _compiled(bench: Bench, cache: str) -> Path:
    return bench.folder / "compiled" / cache

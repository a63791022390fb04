"""Time every method and command beside its peers, with its accuracy. Needs Linux, and jaxtpc's `dev` extra."""

import argparse
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from queue import SimpleQueue
from threading import Lock
from typing import Any

from platformdirs import user_cache_path

from benchmarks import page, results, tables
from benchmarks.bench import Bench, Failure
from benchmarks.catalogue import GROUPS, PARTS
from benchmarks.processes import failed

MOST_AT_ONCE = 2  # more would compete for memory


def parsed() -> argparse.Namespace:
    parts = "parts:\n" + "\n".join(f"  {name:18}{part.about}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, epilog=parts, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, environments = parser.add_argument, user_cache_path("jaxtpc") / "peers"
    add("parts", nargs="*", metavar="PART", help="or the group headline (the default) or details")
    add("--data", type=Path, metavar="DIR", help="holds the folders xenon1t, zjets and sbibm")
    add("--quick", action="store_true", help="small inputs and your own caches: shows only that the cases work")
    add("-o", "--output", type=Path, default=Path("results/benchmarks.json"), metavar="JSON", help="%(default)s")
    add("--docs", type=Path, nargs="*", metavar="JSON", help="rewrite docs/speed.md's table, from these or the output")
    add("--peers", type=Path, default=environments, metavar="DIR", help="for their environments: %(default)s")
    given = parser.parse_args()
    named = given.parts or ([] if given.docs else ["headline"])
    if unknown := [name for name in named if name not in GROUPS | PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(GROUPS | PARTS)}")
    given.parts = list(dict.fromkeys(part for name in named for part in GROUPS.get(name, [name])))
    if not (given.data.is_dir() if given.data else set(given.parts) <= {"accelerator"}):
        parser.error("--data must name the folder of the reference data; only accelerator runs without")
    return given


def run(name: str, bench: Bench) -> dict[str, Any]:
    """One part. If it breaks, the rows so far are kept, and a last one says why."""
    start, rows, part = time.perf_counter(), [], PARTS[name]
    with tempfile.TemporaryDirectory() as folder:
        bench = replace(bench, folder=Path(folder), wall=part.wall, warm=part.warm or bench.quick)
        try:
            for row in resolve_name(f"benchmarks.{part.home}")(bench):
                rows.append(row)
                outcome = row.fault or tables.duration(row.cost.seconds or row.cost.first)
                print(f"{name}: {row.name}: {outcome}", file=sys.stderr)
        except Exception as error:
            if not isinstance(error, Failure):
                traceback.print_exc()
            rows.append(failed("The rest", error))
    took = time.perf_counter() - start
    return {"quick": bench.quick, "wall": part.wall, "rows": list(map(asdict, rows)), "took": took}


def run_all(given: argparse.Namespace, bench: Bench) -> bool:
    """Parts that count CPU time run side by side, a core each and the longest first. Gives whether ours failed."""
    import jax

    from benchmarks.machine import described

    jax.config.update("jax_platforms", "cpu")  # this process only makes inputs and scores: the device is the cases'
    machine, saving, idle = described(bench, 1), Lock(), SimpleQueue()
    for core in bench.cores:
        idle.put(core)

    def fails(name: str, cores: tuple[int, ...]) -> bool:
        part = run(name, replace(bench, cores=cores))
        part["machine"] = described(bench, None) if name == "accelerator" else machine
        with saving:
            results.save(given.output, {name: part})
            print(f"\n## {name}: took {tables.duration(part['took'])}\n\n{tables.table(part)}\n", flush=True)
        return any(row["fault"] and not row["peer"] for row in part["rows"])

    def fails_on_an_idle_core(name: str) -> bool:
        core = idle.get()
        try:
            return fails(name, (core,))
        finally:
            idle.put(core)

    alone = [name for name in given.parts if PARTS[name].wall]
    others = sorted(set(given.parts) - set(alone), key=lambda name: -PARTS[name].seconds)
    with ThreadPoolExecutor(min(len(bench.cores), MOST_AT_ONCE)) as pool:
        failures = list(pool.map(fails_on_an_idle_core, others))
    return any([*failures, *map(partial(fails, cores=bench.cores), alone)])


def main() -> int:
    given, status = parsed(), 0
    if given.parts:
        with tempfile.TemporaryDirectory() as folder:
            data, cores = given.data and given.data.absolute(), tuple(sorted(os.sched_getaffinity(0)))
            status = int(run_all(given, Bench(data, Path(folder), given.peers.absolute(), cores, given.quick)))
    if given.docs is not None:
        page.update(page.PAGE, results.load([*given.docs, *([given.output] if given.parts else [])]))
    return status


if __name__ == "__main__":
    sys.exit(main())

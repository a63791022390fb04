"""Time every method and command beside its peers, with its accuracy. Needs Linux, and jaxtpc's `dev` extra."""

import argparse
import os
import sys
import tempfile
import time
import traceback
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from benchmarks import results, tables
from benchmarks.bench import Bench, Failure
from benchmarks.parts import PARTS
from benchmarks.processes import failed

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"


def parsed() -> argparse.Namespace:
    parts = "parts:\n" + "\n".join(f"  {name:13}{part.about}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, epilog=parts, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, environments = parser.add_argument, user_cache_path("jaxtpc") / "peers"
    add("parts", nargs="*", metavar="PART", help="by default all; none if --docs names files")
    add("--data", type=Path, metavar="DIR", help="holds the folders xenon1t, zjets and sbibm")
    add("--quick", action="store_true", help="small inputs and your own caches: shows only that the cases work")
    add("-o", "--output", type=Path, default=Path("results/benchmarks.json"), metavar="JSON", help="%(default)s")
    add("--docs", type=Path, nargs="*", metavar="JSON", help="rewrite docs/speed.md's tables, from these or the output")
    add("--peers", type=Path, default=environments, metavar="DIR", help="for their environments: %(default)s")
    given = parser.parse_args()
    if unknown := [name for name in given.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    if not (given.parts or given.docs):
        given.parts = [name for name in PARTS if name != "accelerator"]
    if not (given.data.is_dir() if given.data else set(given.parts) <= {"accelerator"}):
        parser.error("--data must name the folder of the reference data; only accelerator runs without")
    return given


def run(name: str, given: argparse.Namespace) -> dict[str, Any]:
    """One part. If it breaks, the rows so far are kept, and a last one says why."""
    import jax

    from benchmarks.machine import described

    jax.config.update("jax_platforms", "cpu")  # this process only makes inputs and scores: the device is the cases'
    start, rows, cores = time.perf_counter(), [], tuple(sorted(os.sched_getaffinity(0)))
    with tempfile.TemporaryDirectory() as folder:
        data = given.data and given.data.absolute()
        bench = Bench(data, Path(folder), given.peers.absolute(), cores, given.quick, PARTS[name].wall)
        machine = described(bench, None if name == "accelerator" else 1)
        try:
            for row in import_module(f"benchmarks.parts.{name}").rows(bench):
                rows.append(row)
                print(
                    f"{name}: {row.name}: {row.fault or tables.duration(row.cost.seconds or row.cost.first)}",
                    file=sys.stderr,
                )
        except Exception as error:
            if not isinstance(error, Failure):
                traceback.print_exc()
            rows.append(failed("The rest", error))
    part = {"machine": machine, "quick": bench.quick, "wall": bench.wall, "rows": list(map(asdict, rows))}
    return part | {"took": time.perf_counter() - start}


def main() -> int:
    given, status = parsed(), 0
    for name in given.parts:
        part = run(name, given)
        results.save(given.output, {name: part})
        print(f"\n## {name}: took {tables.duration(part['took'])}\n\n{tables.table(part)}\n", flush=True)
        status |= any(row["fault"] and not row["peer"] for row in part["rows"])
    if given.docs is not None:
        files = [*given.docs, *([given.output] if given.parts else [])]
        PAGE.write_text(tables.with_tables(PAGE.read_text(), results.load(files)))
    return status


if __name__ == "__main__":
    sys.exit(main())

"""`reconstruct` with `likelihood` from each format, to Parquet."""

from collections.abc import Iterator

import pandas as pd

from benchmarks import scores
from benchmarks.bench import Bench
from benchmarks.inputs.events import pax_detector, pax_events, repeated, saved
from benchmarks.processes import command
from benchmarks.rows import Row
from jaxtpc.io.tables import write_table

LARGEST = {".npz": 1_000_000, ".parquet": 1_000_000, ".h5": 1_000_000, ".csv": 200_000}


def rows(bench: Bench) -> Iterator[Row]:
    events, output = pax_events(bench), bench.folder / "found.parquet"
    options = "--detector", pax_detector(bench), "-o", output
    command(bench, "reconstruct", saved(bench, events), *options, cache="files", again=False)
    for suffix, largest in LARGEST.items():
        for size in bench.pick((largest // 10, largest), (1000,)):
            write_table(path := bench.folder / f"events{suffix}", repeated(events, size), {})
            cost = command(bench, "reconstruct", path, *options, cache="files")
            path.unlink()
            yield Row(f"`reconstruct`, `{suffix}`", cost, size, scores.position(pd.read_parquet(output), events))

"""Unfolding more jets, and more features. Each case is run once."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.inputs.jets import gaussians, resampled
from benchmarks.processes import isolated
from benchmarks.rows import Row
from benchmarks.unfolding import Case, by_command, in_python

ITERATIONS = 3


def rows(bench: Bench) -> Iterator[Row]:
    settings = {"iterations": bench.pick(ITERATIONS, 1), "again": False}
    for count in bench.pick((10_000, 2_000_000), (10_000,)):
        sources = resampled(bench, count)
        for model in ("mlp", "pfn"):
            case = Case(f"`{model}`, {count:,} jets", sources, model, **settings)
            yield from isolated(bench, in_python, case)
            if model == "mlp":
                yield from by_command(bench, case)
    count = bench.pick(100_000, 2000)
    for features in bench.pick((2, 50), (50,)):
        label = f"`mlp`, {count:,} events of {features} features"
        yield from isolated(bench, in_python, Case(label, gaussians(bench, count, features), **settings))

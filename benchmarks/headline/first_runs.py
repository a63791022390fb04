"""Commands on small files and empty caches, beside the same in the first release."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from benchmarks import scores, unfolding
from benchmarks.bench import Bench, Failure
from benchmarks.environments import first_release
from benchmarks.inputs.events import ELECTRONS, pax_detector, pax_events, repeated, saved
from benchmarks.inputs.jets import as_options, resampled
from benchmarks.processes import HERE, failed, first_run
from benchmarks.rows import Row

RELEASE = "The first release"
OUTPUT = "found.parquet"


def first_likelihood(bench: Bench) -> Iterator[Row]:
    return _reconstruct(bench, "likelihood", 1000)


def first_bolfi(bench: Bench) -> Iterator[Row]:
    return _reconstruct(bench, "bolfi", 32, "--electrons", ELECTRONS)


def first_unfold(bench: Bench) -> Iterator[Row]:
    study = unfolding.Case("", sources := resampled(bench, 10_000)).study()
    line = "unfold", *as_options(sources), "-o", OUTPUT
    label = "First run of `unfold`, 10,000 jets"
    return _beside_the_release(bench, label, line, lambda found: scores.delta(study, found.weight.to_numpy()))


def demo(bench: Bench) -> Iterator[Row]:
    return _beside_the_release(bench, "First run of `jaxtpc demo`, two cores", ("demo",), cores=2)


def _reconstruct(bench: Bench, method: str, count: int, *options: object) -> Iterator[Row]:
    events = repeated(pax_events(bench), count)
    line = "reconstruct", saved(bench, events), "--detector", pax_detector(bench), "--method", method, *options
    label = f"First run of `{method}`, {count:,} events"
    return _beside_the_release(bench, label, (*line, "-o", OUTPUT), lambda found: scores.position(found, events))


def _beside_the_release(
    bench: Bench, label: str, line: tuple, judge: Callable[[pd.DataFrame], dict] | None = None, cores: int = 1
) -> Iterator[Row]:
    def row(name: str, source: Path) -> Row:
        cost = first_run(bench, line, source, cores)
        return Row(name, cost, accuracy=judge(pd.read_parquet(bench.folder / OUTPUT)) if judge else {})

    try:
        yield replace(row(RELEASE, first_release(bench.folder)), peer=True)
    except Failure as failure:
        yield failed(RELEASE, failure, peer=True)
    yield replace(row(label, HERE.parent), versus=RELEASE)

"""Time an unfolding, through Python and through the command."""

from collections.abc import Iterator
from dataclasses import dataclass

import jax
import pandas as pd

from benchmarks import scores
from benchmarks.bench import Bench
from benchmarks.clock import measured
from benchmarks.flops import unfolding_flops
from benchmarks.inputs.jets import as_options
from benchmarks.processes import command
from benchmarks.rows import Row
from jaxtpc import Replicas
from jaxtpc.unfolding.api import unfold
from jaxtpc.unfolding.inputs.files import Sources, read_study
from jaxtpc.unfolding.inputs.study import Study


@dataclass(frozen=True)
class Case:
    """Without `again` it is run once, compiling included, as a long case has to be."""

    label: str
    sources: Sources
    model: str = "mlp"
    iterations: int | None = None
    bootstrap: int = 0
    again: bool = True
    versus: str | None = None

    def study(self) -> Study:
        return read_study(self.sources, with_particles=self.model == "pfn")[0]


def in_python(bench: Bench, *cases: Case) -> Iterator[Row]:
    for case in cases:
        study, replicas = case.study(), Replicas(bootstrap=case.bootstrap)
        settings = {"study": study, "model": case.model, "iterations": case.iterations, "replicas": replicas}
        result, cost = measured(bench, lambda settings=settings: unfold(jax.random.key(0), **settings), case.again)
        flops = (1 + case.bootstrap) * unfolding_flops(study, result)
        yield Row(f"{case.label}, Python", cost, None, scores.delta(study, result.weights), case.versus, flops)


def by_command(bench: Bench, case: Case, cores: int = 1) -> Iterator[Row]:
    output = bench.folder / "weights.parquet"
    line = ["unfold", *as_options(case.sources), "--model", case.model, "--bootstrap", case.bootstrap, "-o", output]
    line += ["--iterations", case.iterations] if case.iterations else []
    cost = command(bench, *line, cache=case.label, cores=cores, again=case.again)
    accuracy = scores.delta(case.study(), pd.read_parquet(output).weight.to_numpy())
    yield Row(f"{case.label}, CLI", cost, None, accuracy, case.versus)

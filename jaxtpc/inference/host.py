"""Simulators that JAX cannot trace: plain Python, or functions that call a program."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array
from joblib import Parallel, delayed
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from jaxtpc.errors import InputError
from jaxtpc.inference.generators import generators_used
from jaxtpc.inference.layout import Layout, Summary, summarised
from jaxtpc.inference.problem import is_failure
from jaxtpc.inference.simulator_checks import check_reads
from jaxtpc.parallel.keys import Key, key_of
from jaxtpc.parallel.programs import is_traced

REPEATS = 8  # discrete data may repeat by chance, but not so many times


class _Outcome(NamedTuple):
    result: Any
    error: str | None
    used_generator: bool


@dataclass(frozen=True)
class HostSimulator:
    """What `on_host` gives. Calling it with a key and one `theta` makes one run, which is None if it fails."""

    function: Callable[[np.random.Generator, np.ndarray], Any]
    workers: int
    progress: bool

    def __call__(self, key: Key, theta: Any) -> Any:
        return _run(self.function, _entropy(key_of(key)), 0, np.array(theta, float)).result


def on_host(
    simulator: Callable[[np.random.Generator, np.ndarray], Any], workers: int = 1, *, progress: bool = True
) -> HostSimulator:
    """Let `abc_pmc`, `bolfi`, `npe` and `train_npe` run `simulator(generator, theta)`, a plain Python function.

    Each run gets a NumPy generator of its own, seeded from the method's key, so the answer does not depend on the
    number of `workers`, which are processes. A run that raises an exception, or gives None or NaN, is counted as a
    failure. The method's `summary` may be plain Python too. `progress` shows a bar on standard error.

    >>> simulator = on_host(lambda generator, theta: generator.poisson(theta[0], 3))
    >>> simulator(0, [0.0]).tolist(), simulator(0, [-1.0])
    ([0, 0, 0], None)
    """
    if not callable(simulator):
        raise InputError("the simulator must be a function of a NumPy generator and the parameters")
    if not isinstance(workers, Integral) or workers < 1:
        raise InputError(f"workers is {workers!r}; give 1 or more")
    return HostSimulator(simulator, int(workers), progress)


class HostRuns:
    """The simulations of one call of a method. With no `layout`, the first success sets it."""

    def __init__(
        self, simulator: HostSimulator, summary: Summary, layout: Layout | None, advance: Callable[[], None]
    ) -> None:
        self.layout, self.first_error = layout, ""
        self._simulator, self._summary, self._advance, self._is_checked = simulator, summary, advance, False

    def __call__(self, key: Array, theta: Array) -> np.ndarray:
        """A summary for each row of `theta`; NaN for a failure."""
        if is_traced((key, theta)):
            raise InputError("a simulator on the host cannot run under jit or vmap; call the method in a loop")
        rows, entropy = np.array(theta, float), _entropy(key)
        vectors, used_generator = [], False
        for outcome in self._outcomes(entropy, rows):
            vectors.append(self._vector(outcome))
            used_generator |= outcome.used_generator
            self._advance()
        succeeded = [index for index, vector in enumerate(vectors) if vector is not None]
        if succeeded and not self._is_checked:
            self._is_checked = True
            if not used_generator:
                self._check_repeats(entropy, rows[succeeded[:REPEATS]])
            self._check_other_generators(entropy, first := rows[succeeded[0]])
            with suppress(SystemExit):
                check_reads(partial(self._simulator.function, np.random.default_rng(entropy)), first.copy())
        summaries = np.full((len(rows), self.layout.size if self.layout else 1), np.nan)
        for index in succeeded:
            summaries[index] = vectors[index]
        return summaries

    def _outcomes(self, entropy: list[int], rows: np.ndarray) -> Iterator[_Outcome]:
        function, workers = self._simulator.function, self._simulator.workers
        if workers == 1:
            return (_run(function, entropy, *row) for row in enumerate(rows))
        return Parallel(workers, return_as="generator")(
            delayed(_copied_run)(function, entropy, *row) for row in enumerate(rows)
        )

    def _vector(self, outcome: _Outcome) -> np.ndarray | None:
        self.first_error = self.first_error or outcome.error or ""
        if is_failure(outcome.result):
            return None
        try:
            reduced = summarised(self._summary, outcome.result)
        except Exception as error:
            self.first_error = self.first_error or f"{error!r} in the summary"
            return None
        if is_failure(reduced):
            return None
        self.layout = self.layout or Layout.of(self._summary, outcome.result, is_observed=False)
        self.layout.check_not_transposed(outcome.result)
        return self.layout.flattened(reduced)

    def _check_other_generators(self, entropy: list[int], theta: np.ndarray) -> None:
        """Two more runs are watched. Some of their noise is shared if a generator starts both in one state; and, under
        several workers, if the simulator keeps one, since each worker gets a copy."""
        watched = []
        for index in (1, 2):
            with generators_used() as draws:
                _run(self._simulator.function, [*entropy, index], 0, theta)
            watched.append([draw for draw in draws if draw.state])
        for first, second in product(*watched):
            is_kept = first.generator is second.generator and isinstance(first.generator, np.random.Generator)
            if first.state == second.state or (is_kept and self._simulator.workers > 1):
                raise InputError(
                    f"the simulator calls {first.method} on a generator of its own, so runs would share their draws; "
                    "use the one that it is given, and draw anything that is meant to be fixed outside the simulator"
                )

    def _check_repeats(self, entropy: list[int], rows: np.ndarray) -> None:
        """A simulator that ignores its generator may have another source of randomness, or a fixed seed."""
        for row in rows:
            first, second = (self._vector(*self._outcomes([*entropy, n], row[None])) for n in (1, 2))
            if first is None or second is None or not np.array_equal(first, second, equal_nan=True):
                return
        raise InputError(
            "the simulator ignores its generator and gives the same data again, so all runs would share one draw; "
            "draw from the generator, or seed a program with generator.integers(2**31)"
        )


@contextmanager
def host_runs(simulator: HostSimulator, summary: Summary, layout: Layout | None, total: int) -> Iterator[HostRuns]:
    """With a progress bar. An `InputError` in the block also tells the simulator's first exception."""
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns,
        console=Console(stderr=True),
        refresh_per_second=2,
        disable=not simulator.progress,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("simulations", total=total)
        runs = HostRuns(simulator, summary, layout, lambda: bar.advance(task))
        try:
            yield runs
        except InputError as error:
            if not runs.first_error:
                raise
            raise InputError(f"{error}. Its first exception was {runs.first_error}") from error
        bar.update(task, total=bar.tasks[0].completed)


def _entropy(key: Array) -> list[int]:
    return np.asarray(jax.random.key_data(key)).tolist()


def _copied_run(*arguments: Any) -> _Outcome:
    """A worker sends several results at once, and the simulator may write them all to one buffer."""
    return deepcopy(_run(*arguments))


def _run(function: Callable[..., Any], entropy: list[int], index: int, theta: np.ndarray) -> _Outcome:
    seeds = np.random.SeedSequence(entropy, spawn_key=[index])
    generator = np.random.default_rng(seeds)
    before = generator.bit_generator.state
    try:
        result, failure = function(generator, theta.copy()), None
    except (Exception, SystemExit) as error:
        result, failure = None, repr(error)
    return _Outcome(result, failure, generator.bit_generator.state != before or seeds.n_children_spawned > 0)

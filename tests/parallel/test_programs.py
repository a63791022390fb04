"""How often a function is traced."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from functools import partial

import chex
import numpy as np
import pytest

from jaxtpc.parallel import programs
from jaxtpc.parallel.events import FEW_EVENTS, Chunk, expecting, map_events
from jaxtpc.parallel.programs import run
from tests.checks import assert_identical


@pytest.fixture
def once():
    chex.clear_trace_counter()
    return lambda function: chex.assert_max_traces(function, n=1)


def test_a_program_is_traced_anew_for_a_static_keyword_but_not_for_other_values(once):
    power = once(lambda x, exponent: x**exponent)
    assert [run(power, np.float32(x), exponent=2) for x in (2, 3)] == [4, 9]
    with pytest.raises(AssertionError, match="traced > 1 times"):
        run(power, np.float32(2), exponent=3)


def test_any_number_of_events_is_traced_once(once):
    scaled, events = once(lambda factor, x: factor * x), np.arange(100, dtype="f")
    for count in (1, 0, 8, 9, 100):
        rows = np.arange(count)[::-1]
        assert_identical(map_events(scaled, (np.float32(count),), events, rows, Chunk(4, 2)), count * events[rows])


@pytest.mark.parametrize(
    ("count", "chunk", "optimised"),
    [(FEW_EVENTS, Chunk(4, 2), False), (FEW_EVENTS + 1, Chunk(4, 2), True), (1, Chunk(8), True)],
)
def test_only_quick_batches_of_few_events_go_unoptimised(monkeypatch, count, chunk, optimised):
    made, executable, events = [], programs.executable, np.arange(9, dtype="f")
    monkeypatch.setattr(programs, "executable", lambda *given: made.append(not given[1].options) or executable(*given))

    def squares():
        with expecting(count):
            return map_events(lambda x: x * x, (), events, np.arange(9), chunk.for_this_input())

    assert_identical(Context().run(squares), events**2)
    assert made == [optimised]


def test_threads_that_need_the_same_program_compile_it_once(monkeypatch):
    made, executable = [], programs.executable
    monkeypatch.setattr(programs, "executable", lambda *given: made.append(time.sleep(0.2)) or executable(*given))
    with ThreadPoolExecutor(3) as pool:
        cubes = list(pool.map(partial(run, lambda x: x**3), np.arange(3, dtype="f")))
    assert cubes == [0, 1, 8] and len(made) == 1

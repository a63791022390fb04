"""How often a function is traced."""

import chex
import numpy as np
import pytest

from jaxtpc.parallel.events import Chunk, map_events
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

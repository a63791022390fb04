"""Which of NumPy's and Python's random generators a simulator draws from."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import BuiltinMethodType, MethodType
from typing import Any, NamedTuple

import numpy as np

GENERATORS = np.random.Generator, np.random.RandomState, random.Random


class FirstDraw(NamedTuple):
    """The `method` by which a `generator` was first called, and its `state` then, as text."""

    method: str
    generator: Any
    state: str | None


@contextmanager
def generators_used() -> Iterator[list[FirstDraw]]:
    """Those that this thread calls. A generator that is seeded in the simulator leaves no other trace."""
    found: list[FirstDraw] = []
    monitoring, thread = sys.monitoring, threading.get_ident()

    def on_call(_code: Any, _offset: int, function: Any, first_argument: Any) -> None:
        owner = function.__self__ if isinstance(function, MethodType | BuiltinMethodType) else first_argument
        if issubclass(type(owner), GENERATORS) and threading.get_ident() == thread:
            name = getattr(function, "__name__", "_")
            is_draw = hasattr(type(owner), name) and not name.startswith(("_", "seed", "set_state"))
            if is_draw and all(draw.generator is not owner for draw in found):
                found.append(FirstDraw(f"{type(owner).__name__}.{name}", owner, _state(owner)))

    tool = next(number for number in (4, 3, 5, 2, 1, 0) if monitoring.get_tool(number) is None)
    monitoring.use_tool_id(tool, "jaxtpc")
    monitoring.register_callback(tool, monitoring.events.CALL, on_call)
    monitoring.set_events(tool, monitoring.events.CALL)
    try:
        yield found
    finally:
        monitoring.set_events(tool, 0)
        monitoring.register_callback(tool, monitoring.events.CALL, None)
        monitoring.free_tool_id(tool)


def _state(generator: Any) -> str | None:
    """None for Python's own, some of which have none."""
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    return repr(generator.get_state()) if isinstance(generator, np.random.RandomState) else None

"""A peer's end of `environments.peer`: arrays in, arrays and CPU time out."""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return call(), time.process_time() - start


def serve(function: Callable[..., dict[str, Any]]) -> None:
    """Call it with the arrays of the first file on the command line, and write what it returns to the second.
    The time is that of the call, so without imports, unless it returns `seconds` itself."""
    inputs = {name: array if array.ndim else array.item() for name, array in np.load(sys.argv[1]).items()}
    outputs, seconds = timed(lambda: function(**inputs))
    np.savez(sys.argv[2], **{"seconds": seconds} | outputs)

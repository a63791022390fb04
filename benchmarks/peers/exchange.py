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
    # Once glibc has freed a large block, it keeps smaller ones for reuse, as it would in any longer job. Until
    # then each of NumPy's temporaries costs page faults, which make the scan three times slower.
    np.empty(30_000_000, np.uint8)
    outputs, seconds = timed(lambda: function(**inputs))
    np.savez(sys.argv[2], **{"seconds": seconds} | outputs)

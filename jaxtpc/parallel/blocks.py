"""NumPy's work on the host, a block of rows at a time, on every core."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import add
from typing import Any

from jaxtpc.parallel.devices import cores, in_threads

BLOCK = 2**14  # rows that fit in the cache, and that single precision can sum


def in_blocks[Result](function: Callable[[slice], Result], rows: int, size: int = BLOCK) -> list[Result]:
    """`function` of each block. The blocks do not depend on the number of cores, so no result does.

    >>> in_blocks(lambda block: "abcde"[block], rows=5, size=2)
    ['ab', 'cd', 'e']
    """
    return list(_mapped(function, rows, size))


def sum_of_blocks(function: Callable[[slice], Any], rows: int) -> Any:
    return reduce(add, _mapped(function, rows, BLOCK))


def _mapped[Result](function: Callable[[slice], Result], rows: int, size: int) -> Iterator[Result]:
    blocks = [slice(start, min(start + size, rows)) for start in range(0, max(rows, 1), size)]
    return in_threads(function, blocks) if min(len(blocks), cores()) > 1 else map(function, blocks)

"""A traced program as a list of NumPy calls, which can be stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxtpc.interpreter.primitives import RULES

type Slots = tuple[int, ...]
"""Places in the one list that holds all of a routine's values."""


class Step(NamedTuple):
    """One primitive. After it, nothing reads the `spent` values, and their memory can be used again."""

    primitive: str
    parameters: dict[str, Any]
    operands: Slots
    results: Slots
    has_many_results: bool
    blocks: tuple["Block", ...]
    spent: Slots = ()


class Block(NamedTuple):
    """A whole program, a loop's body or a branch. Beside its `arguments` it reads values of the blocks around it."""

    arguments: Slots
    steps: list[Step]
    results: Slots

    def evaluate(self, values: list[Any], *given: Any) -> list[Any]:
        for slot, value in zip(self.arguments, given, strict=True):
            values[slot] = value
        for primitive, parameters, operands, results, has_many_results, blocks, spent in self.steps:
            keywords = (
                parameters | {"blocks": [partial(each.evaluate, values) for each in blocks]} if blocks else parameters
            )
            found = RULES[primitive](*[values[slot] for slot in operands], **keywords)
            if has_many_results:
                for slot, value in zip(results, found, strict=True):
                    values[slot] = value
            else:
                values[results[0]] = found
            for slot in spent:
                values[slot] = None
        return [values[slot] for slot in self.results]


@dataclass(frozen=True)
class Routine:
    """It is called like the traced function, with flat arguments, and gives NumPy arrays in the structure `tree`."""

    block: Block
    constants: list[Any]
    dtypes: Sequence[np.dtype]
    tree: Any

    def __call__(self, *leaves: Any) -> Any:
        with np.errstate(all="ignore"):
            found = self.block.evaluate(self.constants.copy(), *map(np.asarray, leaves, self.dtypes))
        return self.tree.unflatten(map(np.asarray, found))

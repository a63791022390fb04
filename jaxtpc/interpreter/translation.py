"""From a jaxpr to a `Routine` with no repeated or unused step, and none in a loop that can be done before it."""

import inspect
from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from jaxtpc.interpreter.primitives import RULES
from jaxtpc.interpreter.routine import Block, Routine, Slots, Step

CALLS = "jit", "closed_call", "custom_jvp_call", "custom_vjp_call"
IDENTITIES = "copy", "copy_p", "stop_gradient", "optimization_barrier"


def translated(traced: jax.stages.Traced) -> Routine | None:
    """None if the program has a primitive with no rule, such as a random draw.

    >>> routine = translated(jax.jit(lambda x: {"total": (2 * x).sum()}).trace(np.ones(3)))
    >>> float(routine(np.arange(3))["total"])
    6.0
    """
    translation = _Translation()
    try:
        block, _ = _pruned(translation.block(traced.jaxpr, ()))
    except NotImplementedError:
        return None
    dtypes = [aval.dtype for aval in traced.jaxpr.in_avals]
    return Routine(block, translation.constants, dtypes, jax.tree.structure(traced.out_info))


class _Translation:
    """Each value has a slot, and a depth: that of the outermost of the `open` blocks in which it can be computed."""

    def __init__(self) -> None:
        self.constants: list[Any] = []
        self.depths: list[int] = []
        self.open: list[list[Step]] = []
        self.known: dict[Any, Slots] = {}

    def block(self, jaxpr: Any, fixed: Slots) -> Block:
        """The jaxpr's first arguments are `fixed` to values from outside."""
        self.open.append([])
        arguments = self._slots(len(jaxpr.in_avals) - len(fixed), len(self.open) - 1)
        results = self._inlined(jaxpr, fixed + arguments)
        return Block(arguments, self.open.pop(), results)

    def _inlined(self, closed: Any, arguments: Slots) -> Slots:
        jaxpr = closed.jaxpr
        slots = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, closed.consts, strict=True):
            slots[variable] = self._constant(value, variable.aval)

        def read(atoms: Sequence[Any]) -> Slots:
            return tuple(self._constant(at.val, at.aval) if isinstance(at, Literal) else slots[at] for at in atoms)

        for equation in jaxpr.eqns:
            slots.update(zip(equation.outvars, self._equation(equation, read(equation.invars)), strict=True))
        return read(jaxpr.outvars)

    def _equation(self, equation: Any, operands: Slots) -> Slots:
        name, given = equation.primitive.name, dict(equation.params)
        if name in CALLS:
            return self._inlined(given.get("jaxpr") or given["call_jaxpr"], operands)
        if name in IDENTITIES:
            return operands
        if name not in RULES or not all(isinstance(each.aval.dtype, np.dtype) for each in equation.outvars):
            raise NotImplementedError(name)
        operands, blocks = self._bodies(equation, given, operands)
        if not blocks:
            given |= {"shape": equation.outvars[0].aval.shape, "dtype": equation.outvars[0].aval.dtype}
        parameters = {keyword: given[keyword] for keyword in _keywords(name) if keyword in given}
        key = len(self.depths) if blocks else (name, operands, repr(parameters))
        if blocks or key not in self.known:
            depth = len(self.open) - 1 if blocks else max((self.depths[slot] for slot in operands), default=0)
            self.known[key] = results = self._slots(len(equation.outvars), depth)
            self.open[depth].append(
                Step(name, parameters, operands, results, equation.primitive.multiple_results, blocks)
            )
        return self.known[key]

    def _bodies(self, equation: Any, given: dict[str, Any], operands: Slots) -> tuple[Slots, tuple[Block, ...]]:
        """The operands that are no constants of a loop, and the equation's blocks."""
        match equation.primitive.name:
            case "cond" if "branches_platforms" not in given:
                return operands, tuple(self.block(branch, ()) for branch in given["branches"])
            case "while":
                first, second = given["cond_nconsts"], given["cond_nconsts"] + given["body_nconsts"]
                condition = self.block(given["cond_jaxpr"], operands[:first])
                return operands[second:], (condition, self.block(given["body_jaxpr"], operands[first:second]))
            case "scan" if given["length"]:
                body = given["jaxpr"]
                given["carried"] = _same_rank(equation.outvars, body.out_avals)
                fixed = _same_rank(equation.invars, body.in_avals) - given["carried"]
                return operands[fixed:], (self.block(body, operands[:fixed]),)
            case name if any(jaxprs_in_params(given)):
                raise NotImplementedError(name)
        return operands, ()

    def _constant(self, value: Any, aval: Any) -> int:
        if not isinstance(aval.dtype, np.dtype):
            raise NotImplementedError(aval.dtype)
        value = np.asarray(value, aval.dtype)
        if (key := (value.dtype, value.shape, value.tobytes())) not in self.known:
            self.known[key] = self._slots(1, 0)
            self.constants[-1] = value
        return self.known[key][0]

    def _slots(self, count: int, depth: int) -> Slots:
        self.constants += [None] * count
        self.depths += [depth] * count
        return tuple(range(len(self.depths) - count, len(self.depths)))


def _same_rank(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    """How many of a scan's variables lack the axis that it runs along."""
    return sum(variable.aval.ndim == aval.ndim for variable, aval in zip(outer, inner, strict=True))


@cache
def _keywords(primitive: str) -> list[str]:
    return inspect.getfullargspec(rule).kwonlyargs if not isinstance(rule := RULES[primitive], np.ufunc) else []


def _pruned(block: Block) -> tuple[Block, set[int]]:
    """The block without its unused steps, and the values that it reads from outside."""
    own = {*block.arguments, *(slot for step in block.steps for slot in step.results)}
    needed, steps = set(block.results), []
    for step in reversed(block.steps):
        if needed.isdisjoint(step.results):
            continue
        inner = list(map(_pruned, step.blocks))
        reads = set(step.operands).union(*(outside for _, outside in inner))
        steps.append(step._replace(blocks=tuple(each for each, _ in inner), spent=tuple((reads & own) - needed)))
        needed |= reads
    return block._replace(steps=steps[::-1]), needed - own

"""What a user gives as a prior, checked and taken apart."""

from collections.abc import Iterator, Sequence
from math import prod
from numbers import Real
from typing import Any

import jax
import numpy as np
from numpyro.distributions import Delta, Distribution, ExpandedDistribution, ImproperUniform, Independent, Uniform
from numpyro.distributions.transforms import biject_to

from jaxtpc.errors import InputError
from jaxtpc.parallel.programs import is_traced

type Priors = Distribution | Sequence[Distribution | float]
"""A distribution over the vector of parameters, or independent ones end to end. A number is a fixed parameter."""


def checked_parts(prior: Priors) -> tuple[Distribution, ...]:
    """The independent parts, with a `Delta` for whatever is fixed.

    >>> [type(part).__name__ for part in checked_parts([Uniform(np.array([0, 2]), np.array([1, 2])), 7.0])]
    ['Uniform', 'Delta', 'Delta']
    """
    listed = prior if isinstance(prior, Sequence) else [prior]
    given = [Delta(float(part)) if isinstance(part, Real) else part for part in listed]
    if not all(isinstance(part, Distribution) for part in given):
        raise InputError("the prior must be a NumPyro distribution, or a list of independent ones")
    parts = tuple(piece for part in given for piece in _with_fixed_apart(part))
    if all(isinstance(part, Delta) for part in parts):
        raise InputError("the prior fixes every parameter; give a NumPyro distribution for at least one")
    for part in parts:
        _check(part)
    return parts


def angles_of(parts: Sequence[Distribution]) -> tuple[tuple[int, float], ...]:
    """The column and the lower end of each parameter whose range is one turn, 2π."""
    known = [(np.nan, np.nan) if is_traced(ends_of(part)) else ends_of(part) for part in parts]
    low, high = (
        np.concatenate([np.broadcast_to(end, part.shape()).ravel() for part, end in zip(parts, ends, strict=True)])
        for ends in zip(*known, strict=True)
    )
    return tuple(
        (column, float(low[column])) for column in np.flatnonzero(abs(high - low - 2 * np.pi) < 0.005).tolist()
    )


def elementwise_support(part: Distribution) -> Any:
    support = part.support
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support


def ends_of(part: Distribution) -> tuple[Any, Any]:
    support = elementwise_support(part)
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


def _with_fixed_apart(part: Distribution) -> Iterator[Distribution]:
    base = part
    while isinstance(base, Independent | ExpandedDistribution):
        base = base.base_dist
    if isinstance(base, Delta):
        yield Delta(jax.numpy.broadcast_to(base.v, part.shape()))
    elif type(base) is Uniform and not is_traced(base) and np.any(np.equal(base.low, base.high)):
        for low, high in zip(*(np.broadcast_to(end, part.shape()).ravel() for end in ends_of(base)), strict=True):
            yield Delta(float(low)) if low == high else Uniform(float(low), float(high))
    else:
        yield part


def _check(part: Distribution) -> None:
    name = type(part).__name__
    if isinstance(part, ImproperUniform):
        raise InputError("an improper prior cannot be drawn from; give a proper one, transformed if need be")
    if isinstance(part, Delta):
        return
    low, high = ends_of(part)
    if not is_traced((low, high)):
        if np.any(np.greater(low, high)):
            raise InputError(f"the prior's {name} runs from {low} to {high}; swap the two")
        if np.any(np.equal(low, high)) and not part.support.is_discrete:
            raise InputError(f"the prior's {name} runs from {low} to {high}; give a fixed parameter as a number")
        if type(part) is Uniform and not np.isfinite(np.subtract(high, low)).all():
            raise InputError(f"the prior's {name} runs from {low} to {high}; its ends must be finite")
    if not part.support.is_discrete and prod(part.shape()):
        try:
            biject_to(part.support)
        except NotImplementedError as error:
            raise InputError(f"the prior's {name} has no free coordinates; use other parameters, as angles") from error
    for inner in vars(part).values():
        if isinstance(inner, Distribution):
            _check(inner)

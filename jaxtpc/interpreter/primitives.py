"""JAX's primitives in NumPy, with XLA's conventions: indices are clipped, and whole numbers divide towards zero.

A rule takes the primitive's operands, and as keywords those of its parameters that it needs. `shape` and `dtype` are
the result's.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

type Axes = tuple[int, ...]


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _integer_pow(x: np.ndarray, *, y: int) -> np.ndarray:
    """By products, since NumPy's general power is slow."""
    power = reduce(operator.mul, [x] * abs(y)) if y else np.ones_like(x)
    return power if y >= 0 else 1 / power


def _round(x: np.ndarray, *, rounding_method: int) -> np.ndarray:
    return np.rint(x) if rounding_method else np.copysign(np.floor(abs(x) + 0.5), x)


def _select(which: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    return np.where(which, *cases[::-1]) if which.dtype == bool else np.choose(which, cases, mode="clip")


def _convert(x: np.ndarray, *, dtype: np.dtype) -> np.ndarray:
    if x.dtype.kind == "f" and dtype.kind in "iu":
        x = np.clip(np.nan_to_num(x.astype(float)), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return x.astype(dtype, copy=False)


def _broadcast(x: np.ndarray, *, shape: Axes, broadcast_dimensions: Axes) -> np.ndarray:
    sizes = [1] * len(shape)
    for axis, size in zip(broadcast_dimensions, x.shape, strict=True):
        sizes[axis] = size
    return x.reshape(shape) if x.size == math.prod(shape) else np.full(shape, x.reshape(sizes))


def _reshape(x: np.ndarray, *, shape: Axes, dimensions: Axes | None) -> np.ndarray:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(shape)


def _slice(x: np.ndarray, *, start_indices: Axes, limit_indices: Axes, strides: Axes | None) -> np.ndarray:
    return x[*map(slice, start_indices, limit_indices, strides or [1] * x.ndim)]


def _window(x: np.ndarray, starts: Sequence[np.ndarray], sizes: Axes) -> tuple[slice, ...]:
    firsts = (min(max(int(start), 0), whole - size) for start, whole, size in zip(starts, x.shape, sizes, strict=True))
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))


def _updated(x: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    (x := np.array(x))[_window(x, starts, update.shape)] = update
    return x


def _pad(x: np.ndarray, value: np.ndarray, *, shape: Axes, padding_config: Sequence[Axes]) -> np.ndarray:
    """A negative padding crops."""
    before, after = (np.maximum(-np.array(padding_config)[:, side], 0) for side in (0, 1))
    whole = np.full(shape + before + after, value)
    ends = zip(padding_config, whole.shape, strict=True)
    whole[*(slice(max(low, 0), size - max(high, 0), gap + 1) for (low, high, gap), size in ends)] = x
    return whole[*map(slice, before, before + shape)]


def _gather(
    x: np.ndarray, indices: np.ndarray, *, dimension_numbers: Any, slice_sizes: Axes, mode: Any, fill_value: Any
) -> np.ndarray:
    offsets, collapsed, indexed, batched, batches = dimension_numbers
    positions = np.indices(indices.shape[:-1], sparse=True)
    starts, inside = [np.zeros((1,) * len(positions), int)] * x.ndim, np.True_
    for axis, batch in zip(batched, batches, strict=True):
        starts[axis] = positions[batch]
    for axis, index in zip(indexed, np.moveaxis(indices, -1, 0), strict=True):
        starts[axis] = np.clip(index, 0, x.shape[axis] - slice_sizes[axis])
        inside = inside & (starts[axis] == index)
    found = sliding_window_view(x, slice_sizes)[*starts]
    if mode.name == "FILL_OR_DROP":
        found = np.where(inside.reshape(inside.shape + (1,) * x.ndim), found, x.dtype.type(fill_value))
    found = found.squeeze(tuple(len(positions) + axis for axis in (*collapsed, *batched)))
    return np.moveaxis(found, range(len(positions), found.ndim), offsets)


def _dot(x: np.ndarray, y: np.ndarray, *, dimension_numbers: Any, shape: Axes, dtype: np.dtype) -> np.ndarray:
    def stacked(operand: np.ndarray, summed: Axes, batched: Axes) -> np.ndarray:
        free = [axis for axis in range(operand.ndim) if axis not in (*summed, *batched)]
        sizes = [math.prod(operand.shape[axis] for axis in axes) for axes in (batched, free, summed)]
        return operand.transpose(*batched, *free, *summed).reshape(sizes).astype(wide, copy=False)

    # BLAS rounds each row by its place in the matrix, so an event would depend on its neighbours.
    wide = np.float64 if dtype == np.float32 else dtype
    left, right = map(stacked, (x, y), *dimension_numbers)
    return (left @ right.mT).reshape(shape).astype(dtype, copy=False)


def _reduction(ufunc: np.ufunc, x: np.ndarray, *, axes: Axes, dtype: np.dtype) -> np.ndarray:
    return ufunc.reduce(x, tuple(axes), dtype)


def _accumulation(ufunc: np.ufunc, x: np.ndarray, *, axis: int, reverse: bool) -> np.ndarray:
    flipped = partial(np.flip, axis=axis if reverse else ())
    return flipped(ufunc.accumulate(flipped(x), axis, x.dtype))


def _top_k(x: np.ndarray, *, k: int, axis: int = -1) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(-x, axis, stable=True).take(range(k), axis)
    return np.take_along_axis(x, order, axis), order.astype(np.int32)


def _while(*state: np.ndarray, blocks: Sequence[Callable[..., Any]]) -> Sequence[np.ndarray]:
    """Under `vmap` the condition has a value for each event, and those that have finished keep their state."""
    condition, body = blocks
    while (going := condition(*state)[0]).any():
        pairs = zip(body(*state), state, strict=True)
        state = tuple(new if going.all() else np.where(going.T, new.T, old.T).T for new, old in pairs)
    return state


def _scan(
    *operands: np.ndarray, blocks: Sequence[Callable[..., Any]], carried: int, length: int, reverse: bool
) -> Sequence[np.ndarray]:
    state, outputs, order = operands[:carried], [], slice(None, None, -1 if reverse else 1)
    for index in range(length)[order]:
        found = blocks[0](*state, *(each[index] for each in operands[carried:]))
        state = found[:carried]
        outputs.append(found[carried:])
    return *state, *map(np.stack, zip(*outputs[order], strict=True))


_SAME_NAME = "abs add ceil cos exp expm1 floor log log1p sign sin sqrt square tanh".split()  # noqa: SIM905
_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}

RULES: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME},
    **{name: getattr(operator, name) for name in ("sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge", "xor")},
    **{f"reduce_{name}": partial(_reduction, ufunc) for name, ufunc in _REDUCTIONS.items()},
    **{f"cum{name}": partial(_accumulation, ufunc) for name, ufunc in _REDUCTIONS.items()},
    **{f"p{name}": partial(_reduction, ufunc) for name, ufunc in _REDUCTIONS.items()},
    "reduce_and": partial(_reduction, np.bitwise_and),
    "reduce_or": partial(_reduction, np.bitwise_or),
    "argmax": lambda x, *, axes, dtype: x.argmax(*axes).astype(dtype),
    "argmin": lambda x, *, axes, dtype: x.argmin(*axes).astype(dtype),
    "top_k": _top_k,
    "dot_general": _dot,
    # Element by element.
    "add_any": np.add,
    "div": _divide,
    "rem": np.fmod,
    "pow": lambda x, y, *, dtype: np.power(x, y, dtype=dtype),
    "integer_pow": _integer_pow,
    "polynomial": lambda x, *terms: reduce(lambda total, term: total * x + term, terms[::-1]),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: np.vectorize(math.erf, [x.dtype])(x),
    "erfc": lambda x: np.vectorize(math.erfc, [x.dtype])(x),
    "atan2": np.arctan2,
    "max": np.maximum,
    "min": np.minimum,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "round": _round,
    "is_finite": np.isfinite,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "select_n": _select,
    "convert_element_type": _convert,
    "bitcast_convert_type": lambda x, *, shape, dtype: x.ravel().view(dtype).reshape(shape),
    # Shapes and indices.
    "iota": lambda *, shape, dtype, dimension: np.indices(shape, dtype)[dimension],
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda x, *, shape: x.reshape(shape),
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "rev": lambda x, *, dimensions: np.flip(x, dimensions),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "unstack": lambda x, *, axis: np.unstack(x, axis=axis),
    "split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes[:-1], dtype=int), axis),
    "pad": _pad,
    "slice": _slice,
    "dynamic_slice": lambda x, *starts, slice_sizes: x[_window(x, starts, slice_sizes)],
    "dynamic_update_slice": _updated,
    "gather": _gather,
    # `blocks` are the bodies, as functions.
    "while": _while,
    "scan": _scan,
    "cond": lambda index, *operands, blocks: blocks[int(index)](*operands),
}

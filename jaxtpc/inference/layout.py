"""Data of any structure as a flat vector, in which each value of a simulation meets its own in the observation."""

from collections.abc import Callable, Mapping
from functools import reduce
from math import prod
from numbers import Number
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxtpc.errors import InputError

type Summary = Callable[[Any], Any] | None
type Shape = tuple[int, ...]
type Path = tuple[str | int, ...]

UNNAMED = ""


class Layout(NamedTuple):
    """The `names` and `shapes` of a summary's arrays, in the vector's order; and the data's own `raw_shape`,
    or the `raw_parts` that a dictionary or a tuple holds.

    The `form` is "dict" if the names have no order of their own, "table" if they label the last axis of one array,
    and otherwise "sequence". An array that `is_complex` gives its real parts, then its imaginary parts.

    >>> layout = Layout.of(None, pd.Series({"width": 1.0, "height": 4.0}), is_observed=True)
    >>> layout.vector(None, {"height": 5.0, "width": 2.0}).tolist()
    [2.0, 5.0]
    """

    names: tuple[str, ...]
    shapes: tuple[Shape, ...]
    is_complex: tuple[bool, ...]
    form: str
    raw_shape: Shape
    is_observed: bool
    raw_parts: tuple[tuple[Path, Shape], ...] = ()

    @staticmethod
    def of(summary: Summary, data: Any, is_observed: bool) -> "Layout":
        """Of the observation, or of a simulation."""
        arrays, form = _arrays(summarised(summary, data))
        shapes, is_complex = zip(*((array.shape, np.iscomplexobj(array)) for array in arrays.values()), strict=True)
        return Layout(tuple(arrays), shapes, is_complex, form, _raw_shape(data), is_observed, _raw_parts(data))

    @property
    def size(self) -> int:
        return sum(prod(shape) * (1 + doubled) for shape, doubled in zip(self.shapes, self.is_complex, strict=True))

    def vector(self, summary: Summary, data: Any) -> Any:
        """The summary of other data, in this layout. It is NumPy's unless the data are traced."""
        self.check_not_transposed(data)
        return self.flattened(summarised(summary, data))

    def check_not_transposed(self, data: Any) -> None:
        """Before a summary can hide it."""
        known = dict(self.raw_parts) | {(): self.raw_shape}
        for path, shape in [((), _raw_shape(data)), *_raw_parts(data)]:
            if shape != (own := known.get(path, shape)) and sorted(shape) == sorted(own):
                self._check_shapes(own, shape, ".".join(map(str, path)))

    def made_up(self) -> Any:
        """Fixed numbers of many sizes and both signs, in the shapes of the data."""
        whole: dict[str | int, Any] = {}
        random = np.random.RandomState(0)  # its stream is the same in every version of NumPy
        for path, shape in self.raw_parts or [((), self.raw_shape)]:
            *outer, last = UNNAMED, *path
            holder = reduce(lambda part, name: part.setdefault(name, {}), outer, whole)
            holder[last] = np.sinh(2 * random.standard_normal(shape) + 2)
        return whole[UNNAMED]

    def flattened(self, summarised: Any) -> Any:
        """The same of a summary that has been applied."""
        arrays, form = _arrays(summarised)
        has_plain_tuple = any(all(map(str.isdigit, names)) for names in (arrays, self.names))
        if has_plain_tuple and form == self.form == "sequence" and len(arrays) == len(self.names) > 1:
            arrays = dict(zip(self.names, arrays.values(), strict=True))
        if set(arrays) != set(self.names):
            return self._by_position(arrays, form)
        for name, shape, is_complex in zip(self.names, self.shapes, self.is_complex, strict=True):
            self._check_shapes(shape, arrays[name].shape, name)
            if np.iscomplexobj(arrays[name]) and not is_complex:
                raise self._mismatch("real values", "complex ones")
        parts = [
            _numpy_for([arrays[name]]).stack([arrays[name].real, arrays[name].imag]) if is_complex else arrays[name]
            for name, is_complex in zip(self.names, self.is_complex, strict=True)
        ]
        return _joined(parts, self.form).ravel()

    def _by_position(self, arrays: dict[str, Any], form: str) -> Any:
        """One side has no names, so the other's must have an order."""
        if UNNAMED not in (*arrays, *self.names) or "dict" in (form, self.form):
            own, other = (sorted(names) if any(names) else "no names" for names in (self.names, arrays))
            raise self._mismatch(own, other, "; give both the same names")
        if any(self.is_complex) or any(map(np.iscomplexobj, arrays.values())):
            raise InputError("the data are complex and only one side has names; give both the same names")
        whole = _joined(list(arrays.values()), form)
        self._check_shapes(_joined(list(map(np.empty, self.shapes)), self.form).shape, whole.shape, UNNAMED)
        return whole.ravel()

    def _check_shapes(self, own: Shape, other: Shape, name: str) -> None:
        """A flat array may stand for one of any shape."""
        place = f" for {name!r}" if name else ""
        if prod(own) != prod(other):
            raise self._mismatch(f"{prod(own)} values{place}", f"{prod(other)} values{place}")
        axes = [tuple(length for length in shape if length != 1) for shape in (own, other)]
        if min(map(len, axes)) > 1 and axes[0] != axes[1]:
            raise self._mismatch(f"shape {own}{place}", f"shape {other}{place}", "; transpose one of them")

    def _mismatch(self, own: object, other: object, remedy: str = "") -> InputError:
        observed, simulated = (own, other) if self.is_observed else (other, own)
        return InputError(f"the simulator gives {simulated}, but the observation has {observed}{remedy}")


def summarised(summary: Summary, data: Any) -> Any:
    """The summary gets the data as they are, a path perhaps; but a list of numbers as an array, and NaN where they
    are masked."""

    def is_numbers(node: Any) -> bool:
        return isinstance(node, list) and all(isinstance(leaf, Number) for leaf in jax.tree.leaves(node))

    if summary is None:
        return data
    return summary(jax.tree.map(lambda x: np.array(x) if is_numbers(x) else _unmasked(x), data, is_leaf=is_numbers))


def _raw_shape(data: Any) -> Shape:
    """Lists within a list count as an array's rows, unless they are ragged."""
    if isinstance(data, list) and len(rows := set(map(_raw_shape, data))) == 1:
        return len(data), *rows.pop()
    return tuple(getattr(data, "shape", ()))


def _raw_parts(data: Any) -> tuple[tuple[Path, Shape], ...]:
    """The shapes of what a dictionary or a tuple holds, at any depth."""
    if not isinstance(data, Mapping | tuple):
        return ()
    names = data if isinstance(data, Mapping) else getattr(data, "_fields", range(len(data)))
    return tuple(
        ((name if isinstance(name, int) else str(name), *path), shape)
        for name, part in zip(names, data.values() if isinstance(data, Mapping) else data, strict=True)
        for path, shape in _raw_parts(part) or [((), _raw_shape(part))]
    )


def _unmasked(values: Any) -> Any:
    return np.where(values.mask, np.nan, values.data) if np.ma.is_masked(values) else values


def _arrays(data: Any) -> tuple[dict[str, Any], str]:
    """The arrays by name, and the form of `Layout`."""
    if isinstance(data, pd.DataFrame) and data.shape[1] == 1 and data.index.inferred_type == "string":
        data = data.iloc[:, 0]
    if isinstance(data, pd.Series | pd.DataFrame):
        if (names := data.keys()).inferred_type == "string" and names.is_unique:
            return {name: _array(data[name]) for name in names}, "table"
    elif fields := getattr(getattr(data, "dtype", None), "names", None):
        return {name: _array(data[name]) for name in fields}, "table"
    data = dict(data) if isinstance(data, Mapping) and not isinstance(data, dict) else data
    is_sequence = type(data) in (list, tuple)
    if jax.tree_util.all_leaves([data]) or (is_sequence and all(isinstance(each, Number) for each in data)):
        return {UNNAMED: _array(data)}, "sequence"

    children, _ = jax.tree.flatten_with_path(data, is_leaf=lambda node: node is not data and node is not None)
    parts = {jax.tree_util.keystr(path, simple=True): _arrays(child) for path, child in children}
    arrays = {
        f"{name}.{inner}" if inner else name: array for name, (own, _) in parts.items() for inner, array in own.items()
    }
    if not arrays:
        raise InputError("the data hold no values")
    if is_sequence and list(arrays) == list(parts) and len({array.shape for array in arrays.values()}) == 1:
        return {UNNAMED: _numpy_for(list(arrays.values())).stack(list(arrays.values()))}, "sequence"
    unordered = (isinstance(data, dict) and len(parts) > 1) or any(form == "dict" for _, form in parts.values())
    return arrays, "dict" if unordered else "sequence"


def _array(values: Any) -> Any:
    kind = complex if np.iscomplexobj(values) else float
    if isinstance(values, jax.core.Tracer):
        return values.astype(kind)  # type: ignore[attr-defined]
    try:
        return np.array(np.nan if values is pd.NA else _unmasked(values), kind)  # a copy: buffers may be reused
    except (TypeError, ValueError) as error:
        raise InputError(f"the data are not numbers ({error}); give a summary that makes them so") from error


def _joined(arrays: list[Any], form: str) -> Any:
    if len(arrays) == 1:
        return arrays[0]
    if form == "table" and len({array.size for array in arrays}) == 1:
        return _numpy_for(arrays).stack([array.ravel() for array in arrays], axis=1)
    if len({array.shape for array in arrays}) == 1:
        return _numpy_for(arrays).stack(arrays)
    return _numpy_for(arrays).concatenate([array.ravel() for array in arrays])


def _numpy_for(arrays: list[Any]) -> Any:
    return jnp if any(isinstance(array, jax.core.Tracer) for array in arrays) else np

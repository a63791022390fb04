"""The key of an entry: a digest of its inputs, of jaxtpc's source and of the libraries' versions."""

import hashlib
import sys
import weakref
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import jax
import numpy as np

LIBRARIES = "jax", "jaxlib", "flax", "optax", "numpyro", "blackjax", "numpy", "scipy"
COVERED = "jaxtpc", "builtins", *LIBRARIES  # the packages whose code a key stands for


class ForeignCode(Exception):
    """The inputs hold a user's own function or class, which could change while its name stays the same."""


def source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


_SOURCE_AT_IMPORT = source_digest()
_array_digests: dict[int, str] = {}


def key_for(description: str) -> str:
    """The source counts both as it was imported and as it is now, since it may be upgraded under a running process."""
    return hashlib.sha256(f"{_SOURCE_AT_IMPORT} {source_digest()} {_versions()} {description}".encode()).hexdigest()


def jax_settings() -> str:
    """Those that can change a result or a program. Where JAX keeps its own cache cannot."""
    return repr([item for item in jax.config.values.items() if "_cache" not in item[0]])


def described(value: Any) -> str:
    """A text that is the same in every process, and differs whenever the value does.

    >>> described((np.zeros(3), 1)) == described((np.zeros(3), 1)) != described((np.zeros(3), 1.0))
    True
    """
    match value:
        case None | int() | float() | str() | range() | Enum():
            return repr(value)
        case np.ndarray() | np.generic() | jax.Array():
            return _array_digest(value)
        case type() | FunctionType():
            if value.__module__.partition(".")[0] not in COVERED or "<" in value.__qualname__:
                raise ForeignCode(value.__qualname__)
            return f"{value.__module__}.{value.__qualname__}"
        case tuple() | list():
            return f"{described(type(value))}({', '.join(map(described, value))})"
        case dict():
            return described([*value.items()])
        case MethodType():
            return described((value.__self__, value.__func__.__name__))
        case partial():
            return described((value.func, value.args, value.keywords))
        case jax.tree_util.PyTreeDef():
            return described((value.node_data(), value.children()))
        case _ if is_dataclass(value):
            return described((type(value), [getattr(value, each.name) for each in fields(value)]))
    raise ForeignCode(type(value).__qualname__)


def _array_digest(array: Any) -> str:
    """A JAX array cannot change, so a large map is read only once."""
    if (known := _array_digests.get(id(array))) is not None:
        return known
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    values = np.asarray(jax.random.key_data(array) if is_key else array)
    digest = f"{array.dtype}{array.shape} {hashlib.sha256(values.ravel().view(np.uint8).data).hexdigest()}"
    if isinstance(array, jax.Array):
        _array_digests[id(array)] = digest
        weakref.finalize(array, _array_digests.pop, id(array), None)
    return digest


@cache
def _versions() -> str:
    return repr([sys.version, *map(version, LIBRARIES)])

"""NumPyro's distributions as names and parameters, which JSON can hold, and back."""

from collections.abc import Sequence
from inspect import signature
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, transforms

from jaxtpc.inference.disc import DiscNormal

# A file can name nothing else, so loading it runs no code of its choosing.
KINDS: dict[str, type] = {
    kind.__name__: kind
    for kind in (*vars(dist).values(), *vars(transforms).values(), DiscNormal)
    if isinstance(kind, type) and issubclass(kind, Distribution | transforms.Transform)
}


def described(parts: Sequence[Distribution]) -> list[Any] | None:
    """None unless the description gives the same parts again.

    >>> described([dist.Normal(1.0, 2.0)])
    [{'kind': 'Normal', 'arguments': {'loc': 1.0, 'scale': 2.0}}]
    """
    try:
        description = _described(list(parts))
        pairs = zip(jax.tree.leaves(rebuilt(description)), jax.tree.leaves(list(parts)), strict=True)
        return description if all(np.allclose(a, b, rtol=1e-5, atol=0) for a, b in pairs) else None
    except (AttributeError, TypeError, ValueError):
        return None


def rebuilt(description: Any) -> Any:
    if isinstance(description, list):
        return [rebuilt(each) for each in description]
    if not isinstance(description, dict):
        return description
    if "array" in description:
        return jax.numpy.asarray(np.array(description["array"]))
    if "shape" in description:
        return tuple(description["shape"])
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return KINDS[description["kind"]](**{name: rebuilt(value) for name, value in description["arguments"].items()})


def _described(value: Any) -> Any:
    if isinstance(value, list):
        return [_described(each) for each in value]
    if isinstance(value, tuple):
        return {"shape": [int(length) for length in value]}
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return {"array": value.tolist()} if value.ndim else value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    if KINDS.get(type(value).__name__) is not type(value):
        raise TypeError(f"{type(value).__name__} is not NumPyro's")
    return {
        "kind": type(value).__name__,
        "arguments": {name: _described(each) for name, each in _arguments(value).items()},
    }


def _arguments(value: Any) -> dict[str, Any]:
    """The constructor's arguments, from the attributes of their names. A matrix that can be given in several forms
    is given as its Cholesky factor."""
    names = [name for name in signature(type(value)).parameters if name not in ("validate_args", "domain")]
    if "scale_tril" in names:
        names = [name for name in names if not name.endswith("_matrix")]
    return {name: getattr(value, {"base_distribution": "base_dist"}.get(name, name)) for name in names}

"""Results that are slow to compute and small to keep, such as trained networks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import jax

from jaxtpc.store import entries
from jaxtpc.store.keys import ForeignCode, described, jax_settings, key_for


@dataclass(frozen=True)
class _Call:
    description: str
    compute: Callable[[], Any] = field(compare=False)
    lasting: bool


def remembered(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, an array or nested dictionaries of arrays, from memory or the user's cache if there.

    What depends on a user's own code is kept only as long as this process.
    """
    leaves, tree = jax.tree.flatten(arguments)
    try:
        code, lasting = described((function, tree)), True
    except ForeignCode:
        code, lasting = repr((function, tree, hash(tree))), False
    description = f"{code} {described(leaves)} {jax_settings()} {jax.local_devices()[0].device_kind}"
    return _result(_Call(description, partial(function, *arguments), lasting))


@lru_cache(8)
def _result(call: _Call) -> Any:
    from flax.traverse_util import flatten_dict, unflatten_dict  # slow to import

    if not call.lasting:
        return call.compute()
    store = entries.Store(entries.cache_folder("results"), key_for(call.description), cache=True)
    if (fields := store.get("arrays")) is None:
        store.put("arrays", fields := flatten_dict({"result": jax.device_get(call.compute())}, sep="/"))
    return jax.device_put(unflatten_dict(fields, sep="/")["result"])

"""Interactions as users give them, in arrays of any shape: checked, and run through a function of one."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.errors import InputError
from jaxtpc.parallel.events import Chunk, map_events
from jaxtpc.parallel.keys import Key, key_of
from jaxtpc.parallel.programs import is_traced, run

type Simulator = Callable[..., dict[str, Array]]
"""One event's fields, from a key, the detector, x, y, electrons and depth."""


class Interaction(NamedTuple):
    x: Scalar
    y: Scalar
    electrons: Scalar
    depth: Scalar
    row: Array


def _checked(detector: Detector, *fields: Any) -> list[Any]:
    """The fields as float arrays, checked unless they are being traced."""
    if is_traced((detector, fields)):
        return [jnp.asarray(field, float) for field in fields]
    try:
        x, y, electrons, depth = np.broadcast_arrays(*(np.asarray(field, float) for field in fields))
    except ValueError as error:
        raise InputError(f"x, y, electrons and depth must be numbers whose shapes broadcast ({error})") from error
    radius, length = float(detector.radius), float(detector.drift_length)
    for good, rule in [
        (np.hypot(x, y) <= radius * (1 + 1e-6), f"x and y must lie within the radius, {radius:g} cm"),
        ((electrons >= 0) & np.isfinite(electrons), "electrons must be finite and not negative"),
        ((depth >= 0) & (depth <= length * (1 + 1e-6)), f"depth must be from 0 to {length:g} cm"),
    ]:
        if not good.all():
            raise InputError(f"{rule}; event {np.argmin(good)} breaks that")
    return [x, y, electrons, depth]


def over_interactions(
    function: Callable[..., Any], shared: tuple[Any, ...], chunk: Chunk, detector: Any, *given: Any
) -> Any:
    """`function(*shared, detector, interaction)` for each of those `given`. Another number of them compiles nothing."""
    shared = *shared, Detector.load(detector)
    fields = _checked(shared[-1], *given)
    shape = np.broadcast_shapes(*(field.shape for field in fields))
    if not shape or is_traced((shared, fields)):
        return run(_on_device, shared, fields, function=function, batch=chunk.for_this_device().events)
    rows = np.arange(np.prod(shape))
    found = map_events(function, shared, Interaction._make([*map(np.ravel, fields), rows]), rows, chunk)
    return jax.device_put(jax.tree.map(lambda field: field.reshape(shape + field.shape[1:]), found))


def simulate_all(simulator: Simulator, chunk: Chunk, key: Key, detector: Any, *fields: Any) -> dict[str, Array]:
    """Each event's randomness comes from `key` and its row."""
    return over_interactions(_simulated, (Partial(simulator), key_of(key)), chunk, detector, *fields)


def _simulated(simulator: Simulator, key: Array, detector: Detector, event: Interaction) -> dict[str, Array]:
    return simulator(jax.random.fold_in(key, event.row), detector, *event[:-1])


def _on_device(shared: tuple[Any, ...], fields: list[Array], function: Callable[..., Any], batch: int) -> Any:
    fields = list(jnp.broadcast_arrays(*fields))
    shape = fields[0].shape
    events = Interaction._make([*map(jnp.ravel, fields), jnp.arange(fields[0].size)])
    found = in_batches(partial(function, *shared), events, batch)
    return jax.tree.map(lambda field: field.reshape(shape + field.shape[1:]), found)


def in_batches(function: Callable[[Any], Any], events: Any, batch: int) -> Any:
    """`jax.lax.map` over whole batches only, since a shorter last one would be compiled apart."""
    size = len(jax.tree.leaves(events)[0])
    batch = max(1, min(size, batch))
    padded = jax.tree.map(lambda field: jnp.resize(field, (size + -size % batch, *field.shape[1:])), events)
    return jax.tree.map(lambda field: field[:size], jax.lax.map(function, padded, batch_size=batch))

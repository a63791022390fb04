"""Training on several devices: independent runs side by side, or one run with its batches split."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtpc.parallel import devices

MOST_RUNS = 32  # on one device
LEAST_SHARE = 2**14  # rows of a batch for each device; with fewer, summing the gradients costs more than it saves


def runs_at_once(count: int, bytes_each: int) -> int:
    """How many of `count` independent runs `side_by_side` should take."""
    if devices.plain_cpu():
        return devices.cores()
    fit = 1 if devices.on_cpu() else devices.scale() * devices.BATCH_BYTES // bytes_each
    return jax.local_device_count() * max(min(fit, MOST_RUNS, -(-count // jax.local_device_count())), 1)


def side_by_side(
    function: Callable[[Any, Any], jax.Array], shared: Any, runs: Sequence[Any], size: int
) -> list[np.ndarray]:
    """`function(shared, run)` for each pytree: a core each on a CPU; or, filled up to the `size` that `runs_at_once`
    gave, under `vmap` over this process's devices."""
    if devices.plain_cpu():
        return list(devices.in_threads(lambda run: np.asarray(function(shared, run)), runs))
    filled = jax.tree.map(lambda *fields: jnp.stack(fields), *(runs[i % len(runs)] for i in range(size)))
    whole, split = (devices.along(jax.local_devices(), axis) for axis in (None, 0))
    mapped = jax.vmap(partial(function, jax.device_put(shared, whole)))
    return list(np.asarray(mapped(jax.device_put(filled, split)))[: len(runs)])


def divisible(size: int) -> int:
    """The next size that a `Team` can split."""
    return size + -size % jax.device_count()


class Team(NamedTuple):
    """The devices that share each batch of one training: those of every process, or just the default one."""

    shared: bool

    @staticmethod
    def for_batches_of(rows: int) -> "Team":
        return Team(jax.device_count() > 1 and rows >= LEAST_SHARE * jax.device_count())

    def split(self, batches: Any) -> Any:
        """Arrays (batches, rows, ...), with each device holding its rows."""
        return self._placed(batches, 1)

    def whole(self, tree: Any) -> Any:
        """With a copy on each device, so that every host can read it."""
        return self._placed(tree, None)

    def _placed(self, tree: Any, axis: int | None) -> Any:
        def place(array: Any) -> jax.Array:
            if isinstance(array, jax.Array) and len(array.devices()) > 1:
                return jax.device_put(array, sharding)
            return jax.make_array_from_callback(array.shape, sharding, np.asarray(array).__getitem__)

        sharding = devices.along(jax.devices(), axis)
        return jax.tree.map(place, tree) if self.shared else tree

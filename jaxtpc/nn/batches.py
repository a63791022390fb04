"""Events cut into batches of one shape, with their particles packed end to end.

Every size is rounded up to one of few, so that samples of much the same size share a compiled program.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxtpc.parallel.blocks import in_blocks
from jaxtpc.parallel.networks import divisible

SPARE_EVENTS = 1.1  # a batch's room, over what it would hold on average
FEWEST_ROWS, MANY_ROWS = 2**14, 2**18  # under the first, spare rows cost nothing; over the second, more than compiling
NO_ROW = 2**31 - 1
ALIGNMENT = 64  # in bytes: JAX uses such an array on a CPU without a copy
SLOTS_AT_ONCE = 2**17  # of the particles, while batches are filled


class Inputs(NamedTuple):
    """What a network reads, for a whole sample. Without particles, there are only the `features`.

    After a particle's own columns come so many `indicators`, which are 0 but for those that its row of `kinds` numbers.
    They are most of the columns, so they are written out only for the batch in use.
    """

    features: np.ndarray
    particles: np.ndarray | None = None
    share: np.ndarray | None = None
    counts: np.ndarray | None = None
    kinds: np.ndarray | None = None
    indicators: int = 0


class ParticleBatch(NamedTuple):
    """Global `features`, and `particles` with each one's `share` of its event's pT and the index of that `event`.

    A spare particle slot has an index past the last event, which `jax.ops.segment_sum` drops.
    """

    features: Float[Array, "events features"]
    particles: Float[Array, "particles columns"]
    share: Float[Array, " particles"]
    event: Int[Array, " particles"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StoredParticles:
    """A `ParticleBatch` with its indicators held as in `Inputs`."""

    batch: ParticleBatch
    kinds: Int[Array, "particles kinds"]
    indicators: int = field(metadata={"static": True})


class Batches(NamedTuple):
    """`count` batches and some spare ones along a first axis, and the sample's row in each slot, or `NO_ROW`."""

    inputs: Array | StoredParticles
    rows: Int[Array, "batches events"]
    count: Any  # type: ignore[assignment]

    def at(self, index: Any) -> Array | ParticleBatch:
        return expanded(batch_at(self.inputs, index))

    def fill(self, table: Array, function: Callable[[Array, Any], Array]) -> Array:
        """`table`, with `function(index, inputs)` of each batch in that batch's rows."""

        def fill_one(index: Array, table: Array) -> Array:
            return table.at[self.rows[index]].set(function(index, self.at(index)), mode="drop")

        return jax.lax.fori_loop(0, self.count, fill_one, table)


def batch_at(batches: Any, index: Any) -> Any:
    return jax.tree.map(lambda field: field[index], batches)


def expanded(stored: Array | StoredParticles) -> Array | ParticleBatch:
    """One batch, as a network reads it."""
    if not isinstance(stored, StoredParticles):
        return stored
    own, indicators = stored.batch.particles, indicators_of(stored.kinds, stored.indicators)
    return stored.batch._replace(particles=jnp.hstack([own, jnp.asarray(indicators, own.dtype)]))


def indicators_of(kinds: Any, count: int) -> Any:
    """(particles, `count`), from NumPy's arrays or JAX's."""
    found = np.zeros((len(kinds), count), bool)
    for column in range(kinds.shape[1]):
        found = found | (kinds[:, column, None] == np.arange(count, dtype=kinds.dtype)[None])
    return found


def rounded_up(size: int, steps: int = 1) -> int:
    """To one of so many `steps` between a power of two and the next.

    >>> rounded_up(70), rounded_up(70, steps=4), rounded_up(64)
    (128, 80, 64)
    """
    step = max((1 << max(int(size) - 1, 1).bit_length()) // (2 * steps), 1)
    return int(size + -size % step)


def room_for(rows: int) -> int:
    return rounded_up(max(rows, FEWEST_ROWS), 1 if rows < MANY_ROWS else 4)


def padded(values: np.ndarray, rows: int) -> np.ndarray:
    """With zeros, up to so many rows."""
    whole = np.zeros((rows, *values.shape[1:]), values.dtype)
    whole[: len(values)] = values
    return whole


def joined(first: Inputs, second: Inputs) -> Inputs:
    return jax.tree.map(lambda a, b: np.concatenate([a, b]) if np.ndim(a) else a, first, second)


def in_batches(inputs: Inputs, rows: np.ndarray, size: int) -> Batches:
    """These `rows`, in this order, about `size` to a batch.

    A batch ends when either its events or its particles are full. So a jet of a thousand particles takes the
    place of others in its own batch, and no other batch grows.

    >>> batches = in_batches(Inputs(np.zeros((6, 1))), np.arange(6), size=3)
    >>> batches.rows[: batches.count].tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    size = min(size, rounded_up(max(len(rows), 64)))
    # Where it can, a shape follows the whole sample, so that the shapes change together.
    wanted, most = -(-len(rows) // size), -(-room_for(min(len(inputs.features), 2 * len(rows))) // size)
    if inputs.counts is None:
        slots = _slots(np.array_split(rows, wanted), (most, divisible(size)), NO_ROW)
        return Batches._make([_in_slots(inputs.features, slots), slots, np.int32(wanted)])

    counts, width = inputs.counts[rows], int(SPARE_EVENTS * size) + 1
    usual = inputs.counts.sum() / max(np.count_nonzero(inputs.counts), 1)
    room = rounded_up(max(round(usual * size), counts.max(), 1), steps=8)
    # `before` counts the particles ahead of each row, and `cuts` holds the row at which each batch starts.
    before = np.concatenate([[0], np.cumsum(counts)])
    cuts = [0]
    while cuts[-1] < len(rows):
        cuts.append(min(cuts[-1] + width, int(np.searchsorted(before, before[cuts[-1]] + room, "right")) - 1))
    most = max(int(SPARE_EVENTS * most) + 1, len(cuts) - 1)
    slots = _slots(np.split(rows, cuts[1:-1]), (most, divisible(width)), NO_ROW)

    first = (np.cumsum(inputs.counts) - inputs.counts)[rows]
    kinds = np.zeros((inputs.counts.sum(), 0), np.uint8) if inputs.kinds is None else inputs.kinds
    sources: list[Any] = [inputs.particles, inputs.share, kinds]
    particles, share, kinds = (_zeros((most, divisible(room), *each.shape[1:]), each.dtype) for each in sources)
    event = _zeros(share.shape, np.int32)
    event[:] = slots.shape[1]

    def fill(batches: slice) -> None:
        for batch in range(batches.start, batches.stop):
            own = slice(*cuts[batch : batch + 2])
            place = np.repeat(np.arange(own.stop - own.start), counts[own])
            stored_at = (first[own] - before[own] + before[own.start])[place] + np.arange(len(place))
            event[batch, : len(place)] = place
            for table, source in zip((particles, share, kinds), sources, strict=True):
                table[batch, : len(place)] = source.take(stored_at, axis=0)

    in_blocks(fill, len(cuts) - 1, 1 + SLOTS_AT_ONCE // room)
    batch = ParticleBatch._make([_in_slots(inputs.features, slots), particles, share, event])
    return Batches._make([StoredParticles(batch, kinds, inputs.indicators), slots, np.int32(len(cuts) - 1)])  # type: ignore[arg-type]


def _slots(parts: Sequence[np.ndarray], shape: tuple[int, ...], spare: int) -> np.ndarray:
    table = np.full(shape, spare, np.int32)
    for row, part in zip(table, parts, strict=False):
        row[: len(part)] = part
    return table


def _in_slots(features: np.ndarray, slots: np.ndarray) -> np.ndarray:
    table = _zeros((*slots.shape, features.shape[1]), features.dtype)
    return padded(features, len(features) + 1).take(slots, axis=0, out=table, mode="clip")


def _zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + ALIGNMENT, np.uint8)
    return buffer[-buffer.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)

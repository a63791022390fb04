"""Events cut into batches of one shape, with their particles packed end to end.

Every size is rounded up to one of few, so that samples of much the same size share a compiled program.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxtpc.parallel.networks import divisible

SPARE_EVENTS = 1.1  # a batch's room, over what it would hold on average
FEWEST_ROWS, MANY_ROWS = 2**14, 2**18  # under the first, spare rows cost nothing; over the second, more than compiling
NO_ROW = 2**31 - 1


class Inputs(NamedTuple):
    """What a network reads, for a whole sample. Without particles, the last three are None."""

    features: np.ndarray
    particles: np.ndarray | None = None
    share: np.ndarray | None = None
    counts: np.ndarray | None = None


class ParticleBatch(NamedTuple):
    """Global `features`, and `particles` with each one's `share` of its event's pT and the index of that `event`.

    A spare particle slot has an index past the last event, which `jax.ops.segment_sum` drops.
    """

    features: Float[Array, "events features"]
    particles: Float[Array, "particles columns"]
    share: Float[Array, " particles"]
    event: Int[Array, " particles"]


class Batches(NamedTuple):
    """`count` batches and some spare ones along a first axis, and the sample's row in each slot, or `NO_ROW`."""

    inputs: Array | ParticleBatch
    rows: Int[Array, "batches events"]
    count: Any  # type: ignore[assignment]

    def fill(self, table: Array, function: Callable[[Array, Any], Array]) -> Array:
        """`table`, with `function(index, inputs)` of each batch in that batch's rows."""

        def fill_one(index: Array, table: Array) -> Array:
            return table.at[self.rows[index]].set(function(index, batch_at(self.inputs, index)), mode="drop")

        return jax.lax.fori_loop(0, self.count, fill_one, table)


def batch_at(batches: Any, index: Any) -> Any:
    return jax.tree.map(lambda field: field[index], batches)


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
    return jax.tree.map(lambda a, b: np.concatenate([a, b]), first, second)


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
    features = padded(inputs.features, len(inputs.features) + 1)
    if inputs.counts is None:
        slots = _slots(np.array_split(rows, wanted), (most, divisible(size)), NO_ROW)
        return Batches._make([_take(features, slots), slots, np.int32(wanted)])

    assert inputs.particles is not None and inputs.share is not None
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

    # For each particle in its new order: where it is stored, and its event's place within the batch.
    first = (np.cumsum(inputs.counts) - inputs.counts)[rows]
    source = np.repeat(first - before[:-1], counts) + np.arange(before[-1])
    place = np.repeat(np.arange(len(rows)) - np.repeat(cuts[:-1], np.diff(cuts)), counts)
    taken = _slots(np.split(source, before[cuts[1:-1]]), (most, divisible(room)), 0)
    event = _slots(np.split(place, before[cuts[1:-1]]), taken.shape, slots.shape[1])
    particles, share = (_take(field, taken) for field in (inputs.particles, inputs.share))
    batch = ParticleBatch._make([_take(features, slots), particles, share, event])
    return Batches._make([batch, slots, np.int32(len(cuts) - 1)])


def _slots(parts: Sequence[np.ndarray], shape: tuple[int, ...], spare: int) -> np.ndarray:
    table = np.full(shape, spare, np.int32)
    for row, part in zip(table, parts, strict=False):
        row[: len(part)] = part
    return table


def _take(field: np.ndarray, index: np.ndarray) -> np.ndarray:
    return np.take(field if len(field) else padded(field, 1), index, axis=0, mode="clip")

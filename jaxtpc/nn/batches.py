"""Events cut into batches of one shape, with their particles packed end to end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

SPARE_EVENTS, SPARE_PARTICLES = 1.1, 1.02  # a batch's room, over what it would hold on average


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
    """Batches along a first axis, and the row of the sample in each slot: one past the last row if it is spare."""

    inputs: Array | ParticleBatch
    rows: Int[Array, "batches events"]


def joined(first: Inputs, second: Inputs) -> Inputs:
    return Inputs._make(None if a is None else np.concatenate([a, b]) for a, b in zip(first, second, strict=True))


def in_batches(inputs: Inputs, rows: np.ndarray, size: int) -> Batches:
    """These `rows`, in this order, about `size` to a batch.

    A batch ends when either its events or its particles are full. So a jet of a thousand particles takes the
    place of others in its own batch, and no other batch grows.

    >>> in_batches(Inputs(np.zeros((5, 1))), np.arange(5), size=3).rows.tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    wanted = -(-len(rows) // size)
    width = -(-len(rows) // wanted)
    features = np.concatenate([inputs.features, np.zeros_like(inputs.features[:1])])
    if inputs.counts is None:
        slots = _slots(np.split(rows, range(width, len(rows), width)), width, len(inputs.features))
        return Batches._make([features[slots], slots])

    assert inputs.particles is not None and inputs.share is not None
    counts = inputs.counts[rows]
    width = min(int(SPARE_EVENTS * width) + 1, len(rows))
    room = max(int(SPARE_PARTICLES * counts.sum() / wanted), counts.max(), 1)
    # `before` counts the particles ahead of each row, and `cuts` holds the row at which each batch starts.
    before = np.concatenate([[0], np.cumsum(counts)])
    cuts = [0]
    while cuts[-1] < len(rows):
        cuts.append(min(cuts[-1] + width, int(np.searchsorted(before, before[cuts[-1]] + room, "right")) - 1))
    slots = _slots(np.split(rows, cuts[1:-1]), width, len(inputs.features))

    # For each particle in its new order: where it is stored, and its event's place within the batch.
    first = (np.cumsum(inputs.counts) - inputs.counts)[rows]
    source = np.repeat(first - before[:-1], counts) + np.arange(before[-1])
    place = np.repeat(np.arange(len(rows)) - np.repeat(cuts[:-1], np.diff(cuts)), counts)
    taken = _slots(np.split(source, before[cuts[1:-1]]), room, 0)
    event = _slots(np.split(place, before[cuts[1:-1]]), room, width)
    batch = ParticleBatch._make(
        [features[slots], *(_take(field, taken) for field in (inputs.particles, inputs.share)), event]
    )
    return Batches._make([batch, slots])


def _slots(parts: Sequence[np.ndarray], width: int, spare: int) -> np.ndarray:
    table = np.full((len(parts), width), spare, np.int32)
    for row, part in zip(table, parts, strict=True):
        row[: len(part)] = part
    return table


def _take(field: np.ndarray, index: np.ndarray) -> np.ndarray:
    return np.take(field, index, axis=0) if len(field) else np.zeros(index.shape + field.shape[1:], field.dtype)

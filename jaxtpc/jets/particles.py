"""Sets of particles, one for each event."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxtpc.errors import InputError
from jaxtpc.io.columns import numbers


@dataclass(init=False)
class Particles:
    """`values` (particles, columns) of all events end to end, and the `counts` of each event, which may be 0.

    The first column is pT. For jets the next are y - y_jet, φ - φ_jet and the PDG id.

    >>> Particles([[5.0, 0.1], [2.0, -0.2], [7.0, 0.0]], counts=[2, 0, 1]).total(np.ones(3))
    array([2., 0., 1.])
    """

    values: np.ndarray
    counts: np.ndarray

    def __init__(self, values: Any, counts: Any) -> None:
        self.values, self.counts = numbers("particles", values), np.asarray(counts).astype(np.int64)
        if self.values.ndim != 2 or not self.values.shape[1]:
            raise InputError(f"packed particles have shape {self.values.shape}; it must be (particles, columns)")
        if self.counts.ndim != 1 or (self.counts < 0).any() or self.counts.sum() != len(self.values):
            raise InputError(f"the counts must be one for each event, and sum to the {len(self.values)} particles")

    @staticmethod
    def from_padded(padded: Any) -> "Particles":
        """From an array (events, slots, columns) in which an unused slot is all zeros.

        >>> Particles.from_padded([[[5.0, 0.1], [0.0, 0.0]], [[0.0, 0.0], [0.0, 0.0]]]).counts
        array([1, 0])
        """
        padded = numbers("particles", padded)
        if padded.ndim != 3:
            raise InputError(f"padded particles have shape {padded.shape}; it must be (events, slots, columns)")
        used = (padded != 0).any(axis=2)
        return Particles(padded[used], used.sum(axis=1))

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def event(self) -> np.ndarray:
        """The event that each particle belongs to."""
        return np.repeat(np.arange(len(self)), self.counts)

    def take(self, events: np.ndarray) -> "Particles":
        """Those of the events where the mask is true."""
        return Particles(self.values[np.repeat(events, self.counts)], self.counts[events])

    def total(self, per_particle: np.ndarray) -> np.ndarray:
        """The sum over each event's particles."""
        return np.bincount(self.event, per_particle, minlength=len(self))

    def pt_share(self) -> np.ndarray:
        """Each particle's pT over its event's sum."""
        pt = abs(self.values[:, 0].astype(float))
        return pt / np.repeat(np.maximum(self.total(pt), np.finfo(float).tiny), self.counts)

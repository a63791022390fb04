"""Sets of particles, one for each event."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxtpc.errors import InputError
from jaxtpc.io.columns import Fields, numbers
from jaxtpc.io.identifiers import per_event
from jaxtpc.io.limits import check_limit
from jaxtpc.jets.pdg import pdg_ids

MEMBERS = ("pt",), ("y", "dy", "rapidity", "eta", "deta"), ("phi", "dphi"), ("pid", "pdgid", "pdg_id")  # by column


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
        check_limit("particles in one event", self.counts.max(initial=0))

    @staticmethod
    def of(fields: Fields, prefix: str = "") -> "Particles":
        """From the fields `particles`, and perhaps `counts` and `pid`, of this `prefix`: packed, zero-padded or
        jagged. The columns may instead be fields of their own: `particles_pt`, `particles_y`, ..."""
        name = f"{prefix}particles"
        found = [next((f"{name}_{each}" for each in names if f"{name}_{each}" in fields), "") for names in MEMBERS]
        if name not in fields and not found[0]:
            raise InputError(f"has no field {name!r} or '{name}_pt', which the PFN needs; use the MLP")
        if name not in fields and any(found[(gap := [*found, ""].index("")) :]):
            raise InputError(f"has no '{name}_{MEMBERS[gap][0]}', which the later columns of the particles need")
        parts = {key: fields[key] for key in ([name] if name in fields else filter(None, found))}
        parts |= {key: fields[key] for key in [f"{prefix}pid"] if key in fields}
        columns, told = zip(*(_packed(key, part, has_columns=key == name) for key, part in parts.items()), strict=True)
        for key, values, own in zip(parts, columns, told, strict=True):
            if len(values) != len(columns[0]) or not np.array_equal(own, told[0]):
                raise InputError(f"{key!r} and {next(iter(parts))!r} differ in their numbers of particles")
        counts = fields.get(f"{prefix}counts") if told[0] is None else told[0]
        if counts is None:
            raise InputError(f"has packed {name!r}, but no '{prefix}counts'; give each event's number of particles")
        if next(iter(parts.values())).ndim < 2 + (name in parts):
            return Particles(np.column_stack(columns), counts)
        values, slots = np.column_stack(columns), counts.max(initial=0)
        used = values[:, : values.shape[1] - list(parts)[-1].endswith("id")].any(axis=1).reshape(len(counts), slots)
        if f"{prefix}counts" in fields:  # then the padding may be anything
            used = (
                np.arange(slots) < per_event("counts", numbers("counts", fields[f"{prefix}counts"]), len(used))[:, None]
            )
        return Particles(values[used.ravel()], used.sum(axis=1))

    @staticmethod
    def from_padded(padded: Any) -> "Particles":
        """From an array (events, slots, columns) in which an unused slot is all zeros.

        >>> Particles.from_padded([[[5.0, 0.1], [0.0, 0.0]], [[0.0, 0.0], [0.0, 0.0]]]).counts
        array([1, 0])
        """
        padded = numbers("particles", padded)
        if padded.ndim != 3:
            raise InputError(f"padded particles have shape {padded.shape}; it must be (events, slots, columns)")
        return Particles.of({"particles": padded})

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def event(self) -> np.ndarray:
        """The event that each particle belongs to."""
        return np.repeat(np.arange(len(self)), self.counts)

    def take(self, events: np.ndarray) -> "Particles":
        """Those of the events where the mask is true."""
        return Particles(self.values[np.repeat(events, self.counts)], self.counts[events])

    def with_pdg_ids(self) -> "Particles":
        """With the ids that EnergyFlow's codes stand for, if the fourth column holds those."""
        if self.values.shape[1] < 4 or (ids := pdg_ids(stored := self.values[:, 3])) is stored:
            return self
        values = self.values.copy()
        values[:, 3] = ids
        return Particles(values, self.counts)

    def total(self, per_particle: np.ndarray) -> np.ndarray:
        """The sum over each event's particles."""
        totals, filled = np.zeros(len(self)), self.counts > 0
        totals[filled] = np.add.reduceat(per_particle, (self.counts.cumsum() - self.counts)[filled], dtype=float)
        return totals

    def pt_share(self) -> np.ndarray:
        """Each particle's pT over its event's sum."""
        pt = np.abs(self.values[:, 0], dtype=float)
        pt /= np.repeat(np.maximum(self.total(pt), np.finfo(float).tiny), self.counts)
        return pt


def _packed(name: str, part: np.ndarray, has_columns: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """A row for each particle or slot, and each event's number of those if the array tells it."""
    if part.dtype == object and part.ndim == 1:
        rows = [row for row in part if len(row)]
        return numbers(name, np.concatenate(rows) if rows else np.zeros((0, 1))), np.fromiter(map(len, part), int)
    if part.ndim == 2 + has_columns:
        return numbers(name, part).reshape(-1, *part.shape[2:]), np.full(len(part), part.shape[1])
    return numbers(name, part), None

"""Soft Drop (arXiv:1402.2657) with β = 0 on a Cambridge/Aachen tree, for many jets at a time."""

import numpy as np

from jaxtpc.jets.momenta import direction_of, four_momentum, mass_of

Z_CUT = 0.1
BLOCK = 2**15  # particles held at a time, to stay in cache


def soft_drop(kinematics: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each jet's groomed mass and momentum share zg, from its particles' pT, y, φ and mass (4, particles).

    The tree is declustered along its harder branch until z = min(pT₁, pT₂) / (pT₁ + pT₂) > `Z_CUT`, and zg is that
    z.

    Where no splitting passes, zg is 0 and the mass is the last particle's own.

    >>> mass, zg = soft_drop(np.array([[30.0, 10.0], [0.0, 0.0], [0.0, 0.2], [0.0, 0.0]]), np.array([2]))
    >>> round(float(mass[0]), 3), float(zg[0])
    (3.458, 0.25)
    """
    kinematics = np.ascontiguousarray(kinematics)
    groomed, first = np.zeros((2, len(counts))), np.cumsum(counts) - counts
    for size in np.unique(counts[counts > 0]):
        same = np.flatnonzero(counts == size)
        for jets in np.array_split(same, min(len(same), 1 + len(same) * size // BLOCK)):
            groomed[:, jets] = _groom(*kinematics.take(first[jets, None] + np.arange(size), axis=1))
    return groomed[0], groomed[1]


def _groom(pt: np.ndarray, y: np.ndarray, phi: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For jets of equal size. Each cluster carries the result of grooming it, so no tree has to be kept.

    Each cluster remembers the nearest one that it saw when it last looked. Of the closest pair, the one that looked
    later saw the other, so only those whose neighbour has merged must look again.
    """
    size, first = pt.shape[1], np.arange(0, pt.size, pt.shape[1])
    momentum, zg = four_momentum(pt, y, phi, mass).reshape(4, -1), np.zeros_like(pt)
    nearest, distance = np.full(pt.shape, -1), np.full(pt.shape, np.inf)

    def look(slots: np.ndarray) -> None:
        """Slots are counted through all the jets."""
        (jet, own), starts = np.divmod(slots, size), size * np.arange(len(slots))
        rows = _distance2(y.take(slots)[:, None], phi.take(slots)[:, None], y.take(jet, 0), phi.take(jet, 0))
        rows.put(starts + own, np.inf)
        nearest.put(slots, found := rows.argmin(axis=1))
        distance.put(slots, rows.take(starts + found))

    for last in range(1, size):
        rows = _distance2(y[:, last, None], phi[:, last, None], y[:, :last], phi[:, :last])
        nearest[:, last], distance[:, last] = rows.argmin(axis=1), rows.min(axis=1)
    for _ in range(size - 1):
        closest = first + distance.argmin(axis=1)
        other = first + nearest.take(closest)
        i, j = np.minimum(closest, other), np.maximum(closest, other)  # so each jet ends in its first slot
        total, pt_i, pt_j = momentum.take(i, 1) + momentum.take(j, 1), pt.take(i), pt.take(j)
        share, harder = np.minimum(pt_i, pt_j) / (pt_i + pt_j), np.where(pt_i >= pt_j, i, j)
        mass.put(i, np.where(share > Z_CUT, mass_of(total), mass.take(harder)))
        zg.put(i, np.where(share > Z_CUT, share, zg.take(harder)))
        momentum[:, i] = total
        for field, values in zip((pt, y, phi), direction_of(total), strict=True):
            field.put(i, values)
        for field, absent in (y, np.inf), (distance, np.inf), (nearest, -1):
            field.put(j, absent)
        nearest.put(i, i - first)  # so that it looks again
        stale = np.flatnonzero((nearest == (i - first)[:, None]) | (nearest == (j - first)[:, None]))
        for start in range(0, len(stale), step := 1 + 8 * BLOCK // size):
            look(stale[start : start + step])
    return mass[:, 0], zg[:, 0]


def _distance2(y: np.ndarray, phi: np.ndarray, other_y: np.ndarray, other_phi: np.ndarray) -> np.ndarray:
    turn = abs(phi - other_phi)
    return (y - other_y) ** 2 + np.minimum(turn, 2 * np.pi - turn, out=turn) ** 2

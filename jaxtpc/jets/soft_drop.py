"""Soft Drop (arXiv:1402.2657) with β = 0 on a Cambridge/Aachen tree, for many jets at a time."""

import numpy as np

from jaxtpc.jets.momenta import direction_of, four_momentum, mass_of

Z_CUT = 0.1
BLOCK = 2**14  # particles held at a time, to stay in cache


def soft_drop(kinematics: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each jet's groomed mass and momentum share zg, from its particles' pT, y, φ and mass (4, particles).

    The tree is declustered along its harder branch until z = min(pT₁, pT₂) / (pT₁ + pT₂) > `Z_CUT`, and zg is that
    z.

    Where no splitting passes, zg is 0 and the mass is the last particle's own.

    >>> mass, zg = soft_drop(np.array([[30.0, 10.0], [0.0, 0.0], [0.0, 0.2], [0.0, 0.0]]), np.array([2]))
    >>> round(float(mass[0]), 3), float(zg[0])
    (3.458, 0.25)
    """
    groomed, first = np.zeros((2, len(counts))), np.cumsum(counts) - counts
    for size in np.unique(counts[counts > 0]):
        same = np.flatnonzero(counts == size)
        for jets in np.array_split(same, min(len(same), 1 + len(same) * size // BLOCK)):
            groomed[:, jets] = _groom(*kinematics[:, first[jets, None] + np.arange(size)])
    return groomed[0], groomed[1]


def _groom(pt: np.ndarray, y: np.ndarray, phi: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For jets of equal size. Each cluster carries the result of grooming it, so no tree has to be kept.

    Each cluster remembers the nearest one that it saw when it last looked. Of the closest pair, the one that looked
    later saw the other, so only those whose neighbour has merged must look again.
    """
    jets, size = np.arange(len(pt)), pt.shape[1]
    momentum, zg = four_momentum(pt, y, phi, mass), np.zeros_like(pt)
    nearest, distance = np.zeros(pt.shape, int), np.full(pt.shape, np.inf)

    def look(jet: np.ndarray, slot: np.ndarray) -> None:
        rows, each = _distance2(y[jet, slot, None], phi[jet, slot, None], y[jet], phi[jet]), np.arange(len(jet))
        rows[each, slot] = np.inf
        nearest[jet, slot] = found = rows.argmin(axis=1)
        distance[jet, slot] = rows[each, found]

    for slot in range(size):
        look(jets, np.full(len(jets), slot))
    for _ in range(size - 1):
        closest = distance.argmin(axis=1)
        i, j = np.sort([closest, nearest[jets, closest]], axis=0)  # so slot 0 ends as the jet
        total = momentum[:, jets, i] + momentum[:, jets, j]
        share = np.minimum(pt[jets, i], pt[jets, j]) / (pt[jets, i] + pt[jets, j])
        harder = np.where(pt[jets, i] >= pt[jets, j], i, j)
        mass[jets, i] = np.where(share > Z_CUT, mass_of(total), mass[jets, harder])
        zg[jets, i] = np.where(share > Z_CUT, share, zg[jets, harder])
        momentum[:, jets, i] = total
        pt[jets, i], y[jets, i], phi[jets, i] = direction_of(total)
        y[jets, j], distance[jets, j], nearest[jets, j], nearest[jets, i] = np.inf, np.inf, -1, i
        jet, slot = np.nonzero((nearest == i[:, None]) | (nearest == j[:, None]))
        for start in range(0, len(jet), step := 1 + 8 * BLOCK // size):
            look(jet[start : start + step], slot[start : start + step])
    return mass[:, 0], zg[:, 0]


def _distance2(y: np.ndarray, phi: np.ndarray, other_y: np.ndarray, other_phi: np.ndarray) -> np.ndarray:
    turn = abs(phi - other_phi)
    return (y - other_y) ** 2 + np.minimum(turn, 2 * np.pi - turn) ** 2

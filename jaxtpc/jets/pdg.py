"""Particles' PDG ids: their masses, and the small floats that EnergyFlow stores in their place."""

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError

# GeV. Delphes gives a calorimeter's tower the id 0.
MASSES = {
    0: 0,
    11: 0.000511,
    13: 0.10566,
    22: 0,
    130: 0.49761,
    211: 0.13957,
    321: 0.49368,
    2112: 0.93957,
    2212: 0.93827,
}
# The ids that EnergyFlow codes as 0, 0.1, ... 1.3: in the OmniFold data, and in its function `remap_pids`.
OMNIFOLD_CODES = np.array([22, 211, -211, 130, 11, -11, 13, -13, 321, -321, 2212, -2212, 2112, -2112])
REMAPPED_CODES = np.array([22, 211, -211, 321, -321, 130, 2112, -2112, 2212, -2212, 11, -11, 13, -13])


def pdg_ids(stored: np.ndarray) -> np.ndarray:
    """The ids behind EnergyFlow's codes. Any other values are returned as they are.

    >>> pdg_ids(np.array([0.0, 0.1, 0.2, 0.3]))
    array([  22,  211, -211,  130])
    """
    if not (len(stored) and 0 <= stored.min() <= stored.max() < 1.35):
        return stored
    codes = np.rint(10 * stored).astype(int)
    if not (codes % 10).any() or abs(10 * stored - codes).max() > 0.01:
        return stored
    # Each table takes the other's kaons and nucleons for leptons, which are far rarer in jets.
    counts = np.bincount(codes, minlength=len(OMNIFOLD_CODES))
    omnifold, remapped = (counts[np.isin(abs(ids), [11, 13])].sum() for ids in (OMNIFOLD_CODES, REMAPPED_CODES))
    return (REMAPPED_CODES if remapped and omnifold > 3 * remapped + 30 else OMNIFOLD_CODES)[codes]


def masses_of(stored: np.ndarray) -> np.ndarray:
    """In GeV, from ids of any type. Floats may be off by their rounding."""
    ids = pdg_ids(stored).astype(float)
    masses = pd.Series(abs(ids).round(2)).map(MASSES).to_numpy(float)
    if np.isnan(masses).any():
        raise InputError(
            f"no mass is known for PDG id {ids[np.isnan(masses)][0]:g}; store the observables, or pass massless=True"
        )
    return masses

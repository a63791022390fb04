"""Four-momenta as arrays (4, ...) of E, px, py and pz.

They are NumPy float64: a jet's mass is a small difference of large squares, which float32 loses.
"""

import numpy as np


def four_momentum(pt: np.ndarray, rapidity: np.ndarray, phi: np.ndarray, mass: np.ndarray) -> np.ndarray:
    transverse_mass = np.hypot(pt, mass)
    return np.stack(
        [transverse_mass * np.cosh(rapidity), pt * np.cos(phi), pt * np.sin(phi), transverse_mass * np.sinh(rapidity)]
    )


def mass_of(momentum: np.ndarray) -> np.ndarray:
    """
    >>> float(mass_of(np.array([5.0, 0.0, 0.0, 4.0])))
    3.0
    """
    return np.sqrt(np.maximum(momentum[0] ** 2 - (momentum[1:] ** 2).sum(axis=0), 0))


def direction_of(momentum: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """pT, rapidity and φ."""
    energy, px, py, pz = momentum
    return np.hypot(px, py), np.arctanh(pz / energy), np.arctan2(py, px)

"""The S1's light collection over the volume, from sources of fixed energy.

The logarithm of its change against the detector's own map is a sum of Legendre polynomials in the depth and in r², some
of them times harmonics of the angle.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander

from jaxtpc.calibration.positions import s1_collection_at
from jaxtpc.calibration.priors import Prior
from jaxtpc.calibration.regression import regression
from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.grid import Grid

SIDE, LEVELS = 33, 49  # nodes of the table
SYMMETRIC = sorted(product(range(7), range(5)), key=sum)[1:]  # orders in the depth and in r²
ANGULAR = [(down, out, harmonic) for harmonic in range(1, 5) for down in range(3) for out in range(2)]
LOW_ORDERS = 5  # those up to the second


def fitted_s1_map(detector: Detector, events: pd.DataFrame) -> tuple[Detector, float]:
    """The detector with a map whose mean over the volume is 1, and that map's relative variance. `events` have a
    `source`, `x`, `y`, `depth` and `s1_area`."""
    radius, length = float(detector.radius), float(detector.drift_length)

    def basis(x: np.ndarray, y: np.ndarray, depth: np.ndarray) -> np.ndarray:
        return _basis((x + 1j * y) / radius, depth / length)

    places = events[["x", "y", "depth"]].to_numpy(float).T
    sources = pd.get_dummies(events.source, dtype=float).to_numpy()
    terms = basis(*places)
    signal = events.s1_area.to_numpy(float) / s1_collection_at(detector, *places)
    fit = regression(np.column_stack([terms, sources]), signal, sources, _prior(sources.shape[1]))

    across, count = np.linspace(-radius, radius, SIDE), terms.shape[1]
    x, y, z = (mesh.ravel() for mesh in np.meshgrid(across, across, np.linspace(-length, 0, LEVELS), indexing="ij"))
    on_nodes = basis(x, y, -z)
    values = s1_collection_at(detector, x, y, -z) * np.exp(on_nodes @ fit.coefficients[:count])
    volume = np.clip(0.5 + (radius - np.hypot(x, y)) / np.diff(across)[0], 0, 1) * np.where(z % length, 1, 0.5)
    values /= np.average(values, weights=volume)
    on_nodes -= terms.mean(axis=0)  # a line's level is measured where its events are
    variance = np.average(np.sum(on_nodes @ fit.covariance[:count, :count] * on_nodes, axis=1), weights=volume)
    grid = Grid.of(values.reshape(SIDE, SIDE, LEVELS, 1), [-radius, -radius, -length], [radius, radius, 0])
    return replace(detector, s1_collection=grid), float(variance)


def _basis(place: np.ndarray, down: np.ndarray) -> np.ndarray:
    """For complex places in units of the radius, and depths as shares of the length. It is constant past the wall."""
    place = place / np.maximum(abs(place) / (1 + 1 / SIDE), 1)
    in_depth, in_area = legvander(2 * down - 1, 6).T, legvander(2 * abs(place) ** 2 - 1, 4).T
    waves = [in_depth[i] * in_area[j] * place**harmonic for i, j, harmonic in ANGULAR]
    symmetric = [in_depth[i] * in_area[j] for i, j in SYMMETRIC]
    return np.column_stack([*symmetric, *(part for wave in waves for part in (wave.real, wave.imag))])


def _prior(sources: int) -> Prior:
    """Of the low and the high symmetric orders, each harmonic, and the sources' levels, which are all but free."""
    sizes = 1 / np.sum(SYMMETRIC, axis=1) ** 2
    symmetric = (sizes[:LOW_ORDERS], 0.3, 0.1, 3.0), (sizes[LOW_ORDERS:], 0.3, 1e-3, 3.0)
    angular = np.repeat([1 / (1 + down + out) for down, out, _ in ANGULAR], 2)
    harmonics = [(each, 0.02, 1e-4, 1.0) for each in np.split(angular, 4)]
    return Prior.of(*symmetric, *harmonics, (np.ones(sources), 100.0, 100.0, 100.0))

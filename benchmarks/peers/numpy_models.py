"""In plain NumPy: pax's TopPatternFit scan, and the simulators that ELFI and pyABC call."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import zoom

WINDOW = 29


class NumpyDetector:
    """The top array of the reference data, on pax's map: enlarged twice, and read at the nearest node."""

    def __init__(self, tubes: np.ndarray, qe: np.ndarray, lce: np.ndarray, nodes: np.ndarray) -> None:
        self.tubes = tubes
        self.map = zoom(lce.astype(float), [2, 2, 1], order=1) * qe
        self.axis = np.linspace(nodes[0], nodes[-1], len(self.map))

    def node(self, position: np.ndarray) -> np.ndarray:
        index = np.round((position - self.axis[0]) / (self.axis[1] - self.axis[0]))
        return np.clip(index, 0, len(self.axis) - 1).astype(int)

    def top_pattern_fit(self, area: np.ndarray) -> np.ndarray:
        """The node of least deviance in a 29 x 29 window around a centroid of the brightest tubes."""
        area = area[: len(self.tubes)]
        i, j = np.clip(self.node(area**2 @ self.tubes / (area**2).sum()) - WINDOW // 2, 0, len(self.axis) - WINDOW)
        light = self.map[i : i + WINDOW, j : j + WINDOW]
        with np.errstate(divide="ignore", invalid="ignore"):
            mean = light * (area.sum() / light.sum(axis=-1, keepdims=True))
            deviance = 2 * (mean - area + area * np.log(np.maximum(area, 1e-10) / mean)).sum(axis=-1)
        di, dj = np.unravel_index(np.nanargmin(deviance), deviance.shape)
        return self.axis[[i + di, j + dj]]

    def simulate(self, position: np.ndarray, electrons: float, random: np.random.RandomState) -> np.ndarray:
        """Top areas (pe) with photon, double-pe and charge fluctuations."""
        inside = position * min(1, 47.6 / max(np.hypot(*position), 1e-9))
        light = self.map[tuple(self.node(inside))]
        photons = random.poisson(electrons * 23 * 0.627 * light / light.sum())
        pe = photons + random.binomial(photons, 0.15)
        return np.maximum(random.normal(pe, 0.35 * np.sqrt(pe)), 0)

    def toy(self, random: np.random.RandomState, positions: np.ndarray) -> np.ndarray:
        """The toy model of arXiv:1810.09930, Sec. 4.1, for many positions at once, on the interpolated map."""
        inside = positions * np.minimum(1, 47.5 / np.hypot(*positions.T))[:, None]
        cell, part = np.divmod((inside - self.axis[0]) / (self.axis[1] - self.axis[0]), 1)
        (i, j), (u, v) = cell.astype(int).T, part.T[..., None]
        low, high = (self.map[row, j] * (1 - v) + self.map[row, j + 1] * v for row in (i, i + 1))
        light = low * (1 - u) + high * u
        return 500 * light / light.sum(axis=1, keepdims=True) + random.standard_normal(light.shape)


def vectorised(noise: float | None = None, **detector: np.ndarray) -> Callable[..., np.ndarray]:
    """`simulate(random, theta)` for many theta: with `noise`, a normal around each; otherwise the toy TPC."""
    return (lambda random, theta: random.normal(theta, noise)) if noise else NumpyDetector(**detector).toy

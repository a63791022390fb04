"""Fine structure in residuals that are scattered over the disc, found through its Fourier modes.

Wires, meshes and the lattice of the tubes each put their power into a few modes, so those stand out from the noise long
before any single place does.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.grid import Grid

NODES_PER_PITCH, FEWEST_NODES, MOST_NODES = 16, 64, 512
EXTENT = 1.3  # times the radius, or that of the outermost tube: the transform wraps around
SMOOTHING, THRESHOLD = (
    1.0,
    3.5,
)  # a mode counts if the power around it, over so many modes, is this many times the noise


class Plane(NamedTuple):
    """A square of `nodes` a side, out to `extent` (cm)."""

    extent: float
    nodes: int

    @staticmethod
    def of(detector: Detector) -> "Plane":
        extent = EXTENT * float(detector.radius)
        nodes = np.clip(NODES_PER_PITCH * 2 * extent / float(detector.pitch), FEWEST_NODES, MOST_NODES)
        return Plane(extent, fft.next_fast_len(int(nodes)))

    def grid(self, values: np.ndarray) -> Grid:
        return Grid.of(values[..., None], [-self.extent] * 2, [self.extent] * 2)

    def cells(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The flat index of the nearest node."""
        scale = (self.nodes - 1) / (2 * self.extent)
        i, j = ((along * scale + self.nodes / 2).astype(np.int32).clip(0, self.nodes - 1) for along in (x, y))
        return i * self.nodes + j

    def spectrum(self, cells: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return fft.fft2(np.bincount(cells.ravel(), scores.ravel(), self.nodes**2).reshape(self.nodes, -1))

    def excess_power(self, cells: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Each mode's power over the noise, less 1, where that is significant, and 0 elsewhere. The first axis of
        `scores` runs over independent events: with a random sign for each, they show the noise alone."""
        signs = np.random.default_rng(0).choice(np.float32([-1, 1]), (len(scores),) + (1,) * (scores.ndim - 1))
        power, noise = (abs(self.spectrum(cells, each)) ** 2 for each in (scores, signs * scores))
        frequency = fft.fftfreq(self.nodes, 1 / self.nodes)
        ring = (np.hypot(frequency[:, None], frequency[None]) / 4).astype(int).clip(1, self.nodes // 8) - 1
        power /= (np.bincount(ring.ravel(), noise.ravel()) / np.bincount(ring.ravel()) + 1e-30)[ring]
        return np.where(ndimage.gaussian_filter(power, SMOOTHING, mode="wrap") > THRESHOLD, power - 1, 0)

    def filtered(self, cells: np.ndarray, scores: np.ndarray, modes: np.ndarray) -> np.ndarray:
        """The scores' sum at each node, with these modes alone."""
        return fft.ifft2(self.spectrum(cells, scores) * modes).real.astype(np.float32)

"""The shadows of wires, or of anything else that lies in a plane between the S2 and the tubes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from jaxtpc.calibration.light.equations import nuisance_basis
from jaxtpc.calibration.light.model import EventFit
from jaxtpc.calibration.structure import Plane
from jaxtpc.detector.api import Detector
from jaxtpc.parallel.devices import in_threads
from jaxtpc.parallel.events import Chunk, map_events

HEIGHTS = np.geomspace(0.03, 0.5, 11)
LEAST_POWER = 2000.0  # summed over the significant modes, in units of the noise
SEARCHED_EVENTS, STEPS = 6000, 4


class Shadows(NamedTuple):
    """The logarithm of the plane's transparency; its height, as a share of the tubes'; and the Fourier modes in use."""

    plane: Plane
    values: np.ndarray
    height: float
    modes: np.ndarray

    @staticmethod
    def none(detector: Detector) -> "Shadows":
        plane = Plane.of(detector)
        return Shadows(plane, np.zeros((plane.nodes,) * 2, "f"), 0.0, np.zeros((plane.nodes,) * 2, bool))

    def refitted(self, detector: Detector, fits: EventFit) -> "Shadows":
        """Steps of conjugate gradients on the residuals, within the modes that are significant in them or were before."""
        top, root = detector.tubes.n_top, np.sqrt(fits.information)
        tubes, basis = (
            np.asarray(detector.tubes.position[:top]),
            map_events(nuisance_basis, (), fits, np.arange(len(root)), Chunk(128, 8)),
        )

        def unabsorbed(pulls: np.ndarray) -> np.ndarray:
            return pulls - ((basis @ pulls[..., None]).mT @ basis)[:, 0]

        def cells_at(height: float, rows: slice = slice(None)) -> np.ndarray:
            x, y = (
                np.float32(1 - height) * at[rows, None] + np.float32(height) * tube
                for at, tube in zip(fits.normal[:2], tubes.T, strict=True)
            )
            return self.plane.cells(x, y)

        pulls = unabsorbed(root * (fits.area[:, :top] / np.maximum(fits.mean[:, :top], 1e-9) - 1))
        some = slice(None, None, 1 + len(root) // (SEARCHED_EVENTS + 1))
        scores = root[some] * pulls[some]
        height = self.height or _best_height(lambda at: self.plane.excess_power(cells_at(at, some), scores).sum())
        if not height:
            return self

        cells, values = cells_at(height), self.values.copy()
        modes = self.modes | (self.plane.excess_power(cells, root * pulls) != 0)
        direction, last = np.zeros_like(values), np.inf
        for _ in range(STEPS):
            gradient = self.plane.filtered(cells, root * pulls, modes)
            direction = gradient + np.float32((norm := np.sum(gradient**2, dtype=float)) / last) * direction
            change = unabsorbed(root * direction.ravel()[cells])
            size = np.float32(np.sum(change * pulls, dtype=float) / (np.sum(change**2, dtype=float) + 1e-30))
            values, pulls, last = values + size * direction, pulls - size * change, norm + 1e-30
        return Shadows(self.plane, values, height, modes)


def _best_height(power: Callable[[float], float]) -> float:
    """0 if no height shows any structure."""
    found = list(in_threads(power, HEIGHTS))
    if max(found) < LEAST_POWER:
        return 0.0
    around = HEIGHTS[np.clip(np.argmax(found) + np.array([-1, 1]), 0, len(HEIGHTS) - 1)]
    return float(minimize_scalar(lambda at: -power(at), bounds=around, options={"xatol": 0.002}).x)

"""A detector fitted to events that carry no true positions."""

from jaxtpc.reconstruction.calibration.entrance import calibrate
from jaxtpc.reconstruction.calibration.result import Calibration

__all__ = ["Calibration", "calibrate"]

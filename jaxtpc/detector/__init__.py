"""The forward model of a dual-phase TPC. Units: cm, ns and photoelectrons (pe)."""

from jaxtpc.detector.model import Detector
from jaxtpc.detector.signal import expected_signal, simulate

__all__ = ["Detector", "expected_signal", "simulate"]

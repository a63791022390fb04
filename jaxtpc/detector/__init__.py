"""The forward model of a dual-phase TPC. Units: cm, ns and photoelectrons (pe)."""

from jaxtpc.detector.model import Detector
from jaxtpc.detector.signal import expected_signal, simulate
from jaxtpc.detector.waveform import expected_waveform, simulate_waveforms

__all__ = ["Detector", "expected_signal", "expected_waveform", "simulate", "simulate_waveforms"]

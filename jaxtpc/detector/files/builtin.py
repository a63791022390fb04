"""Built-in detectors, as the settings that a TOML file would give, from published numbers and smooth fits.

docs/detector-files.md gives the source of each. A key that is left out has its default, which is pax's value.
"""

from typing import Any

import numpy as np


def xenon1t() -> dict[str, Any]:
    """XENON1T as pax v6.8.0 simulates it. The light pattern is a fitted stand-in for the optical map."""
    rings = np.concatenate([_ring(7.95 * ring, max(6 * ring, 1)) for ring in range(6, -1, -1)])
    bottom = _hexagonal_rows([5, 8, 9, 10, 11, 12, 11, 12, 11, 10, 9, 8, 5], pitch=8.0, degrees=22.5)
    position = np.concatenate([rings, bottom])
    outer = np.arange(len(rings)) < 36
    top_qe = 0.342 - 0.038 * (np.hypot(*rings.T) / 47.7) ** 3
    return {
        "radius": 47.9,
        "drift_length": 96.9,
        "pmts": {
            "array": np.repeat(["top", "bottom"], [len(rings), len(bottom)]),
            "x_cm": position[:, 0],
            "y_cm": position[:, 1],
            "qe": np.concatenate([top_qe, np.full(len(bottom), 0.367)]),
        },
        "photons_per_electron": 23.0,
        "top_fraction": 0.627,
        "electron_lifetime": 450e3,
        "drift_velocity": 1.44e-4,
        "drift_offset": 1700.0,
        "double_pe": 0.15,
        "charge_spread": 0.35,
        # These five are fitted to the mean area of each tube in events simulated by pax.
        "threshold": 0.43,
        "adc_per_pe": 16.0,
        "tail_loss": 0.057,
        "tail_photons": 16.4,
        "stray_electrons": 0.015,
        "adc_range": 16000.0,
        "noise": 2.3,
        "hit_threshold": 15.0,
        "pulse_width": 15.2,
        "pulse_tail": 0.33,
        "peak_gap": 2500.0,
        "stray_excess": 1.2,  # fitted by experiments/waveforms.py
        "gas_gap": {"centre": 0.197, "slope_x": -0.012, "slope_y": -0.036, "curvature": 0.138},
        "pattern": {
            "width": 10.36,
            "power": 2.535,
            "direct": np.where(outer, 0.942, 1.0),
            "diffuse": 0.0061 * np.where(outer, 0.431, 1.0),
            "diffuse_width": 84.6,
            "mirror": 0.0844,
            "mirror_width": 23.9,
            "mirror_radius": 48.9,
        },
        "light_yield": {"centre": 1.099, "slope_x": 0.022, "slope_y": -0.066, "curvature": -0.232},
        "g1": 0.142,  # XENON1T's second science run, arXiv:1906.04717 and 1902.11297
        # A rough stand-in for the measured map, which the error allows for.
        "s1_collection": {"depth_slope": 0.6, "curvature": -0.1},
        "g1_error": 0.05,
        "distortion": {"bulk": 6.23, "wall": 1.52, "wall_growth": 1.79, "sharpness": 20.2, "softening": 86.0},
    }


def xenonnt() -> dict[str, Any]:
    """XENONnT in its first science run, with the gas gap and timing of fuse's public configuration. The light pattern
    is an approximation, with the shape of XENON1T's stand-in; the thresholds, noise and strays are XENON1T's."""
    top, bottom = (_hexagonal_disc(radius, pitch=8.011, degrees=150) for radius in (65.6, 64.1))
    position, older = np.concatenate([top, bottom]), xenon1t()
    return older | {
        **{flat: {} for flat in ("light_yield", "distortion")},
        "radius": 66.4,
        "drift_length": 148.6515,
        "pmts": {
            "array": np.repeat(["top", "bottom"], [len(top), len(bottom)]),
            "x_cm": position[:, 0],
            "y_cm": position[:, 1],
        },
        "photons_per_electron": 25.6,
        "g1": 0.1515,  # arXiv:2207.11330
        "double_pe": 0.219,
        "top_fraction": 0.75,
        "electron_lifetime": 15e6,
        "drift_velocity": 6.77e-5,
        "diffusion": 44.5,
        "gas_gap": {"centre": 0.2988},
        "gate_to_anode": 0.8104,
        "wire_zone": 0.089,
        "wire_radius": 0.0108,
        "singlet_fraction": 0.35,
        "triplet_lifetime": 100.1,
        "transit_spread": 3.82,  # 9 ns wide at half height
        "pulse_width": 12.4,
        "pattern": older["pattern"] | {"direct": 1.0, "diffuse": 0.003, "diffuse_width": 117.0, "mirror_radius": 67.4},
    }


def _ring(radius: float, count: int) -> np.ndarray:
    """Tubes numbered clockwise from 105°."""
    angle = np.radians(105 - 360 * np.arange(count) / count)
    return radius * np.column_stack([np.cos(angle), np.sin(angle)])


def _hexagonal_rows(counts: list[int], pitch: float, degrees: float) -> np.ndarray:
    """Centred rows of tubes, numbered along the direction `degrees`, the uppermost row first."""
    rows = [
        np.arange(count) - (count - 1) / 2 + 1j * np.sqrt(3) / 2 * ((len(counts) - 1) / 2 - row)
        for row, count in enumerate(counts)
    ]
    position = pitch * np.concatenate(rows) * np.exp(1j * np.radians(degrees))
    return np.column_stack([position.real, position.imag])


def _hexagonal_disc(radius: float, pitch: float, degrees: float) -> np.ndarray:
    """The tubes within `radius` of one on the axis, numbered along `degrees`, in rows that advance at 90° less."""
    count = int(2 * radius / pitch)
    row, place = np.mgrid[-count : count + 1, -count : count + 1].reshape(2, -1)
    position = pitch * (place + row * np.exp(-1j * np.pi / 3)) * np.exp(1j * np.radians(degrees))
    return np.column_stack([position.real, position.imag])[abs(position) <= radius]


BUILT_IN = {"xenon1t": xenon1t, "xenonnt": xenonnt}

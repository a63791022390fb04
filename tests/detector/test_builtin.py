"""The built-ins beside the sources that docs/detector-files.md cites, in the sources' own units."""

from dataclasses import astuple

import jax
import numpy as np
import pandas as pd
import pytest

from jaxtpc import Detector
from jaxtpc.detector.physics.digitiser import DT, PHASES
from tests.checks import assert_close

MM, US = 0.1, 1e3
BOTH = {
    "drift_offset": 1.7 * US,
    "trapping": 140,
    "anode_voltage": 4,
    "pressure": 1.94,
    "temperature": 177.45,
    "transit_time": 46,
    "adc_range": 16000,
    "hit_threshold": 15,
}
PAX = BOTH | {
    "radius": 47.9,
    "drift_length": 96.9,
    "drift_velocity": 1.44 * MM / US,
    "electron_lifetime": 450 * US,
    "diffusion": 22.8,
    "photons_per_electron": 23,
    "top_fraction": 0.627,
    "double_pe": 0.15,
    "charge_spread": 0.35,
    "gate_to_anode": 5 * MM,
    "wire_zone": 0.372 * MM,
    "wire_radius": 0.235 * MM / 2,
    "singlet_fraction": 0.035,
    "triplet_lifetime": 112.6,
    "transit_spread": 12,
    "stray_delay": 2.17 * US,
    "stray_spread": 0.81 * US,
    "peak_gap": 2.5 * US,
}
FUSE = BOTH | {
    "radius": 66.4,
    "drift_length": 148.6515,
    "electron_lifetime": 15e6,
    "diffusion": 4.45e-8 * 1e9,
    "double_pe": 0.219,
    "gate_to_anode": 0.8104,
    "wire_zone": 0.089,
    "wire_radius": 0.0108,
    "singlet_fraction": 0.35,
    "triplet_lifetime": 100.1,
}
PAX_PULSE = [0.0887, 1, 0.4834, 0.1361, 0.0741, 0.0604, 0.0522, 0.0473, 0.0435, 0.038, 0.0377, 0.0411, 0.0483]
PAX_PULSE_AREA = 2.3707  # of all its 26 samples


def constants(detector, names):
    parts = [detector, detector.tubes, detector.timing, detector.timing.gas, detector.digitiser]
    return {name: next(float(getattr(part, name)) for part in parts if hasattr(part, name)) for name in names}


def test_xenon1t_has_paxs_constants(xenon1t):
    assert constants(xenon1t, PAX) == pytest.approx(PAX, rel=1e-6)


def test_xenonnt_has_the_constants_of_fuse_appletree_and_nest():
    detector = Detector.load("xenonnt")
    assert constants(detector, FUSE) == pytest.approx(FUSE, rel=1e-6)
    assert list(map(float, astuple(detector.timing.gas.gap))) == pytest.approx([0.2988, 0, 0, 0])
    assert detector.timing.transit_spread == pytest.approx(9 / 2.35482, rel=1e-3)
    assert detector.drift_velocity == pytest.approx(0.0677 / US)
    assert float(detector.photons_per_electron) * 1.219 == pytest.approx(31.15, abs=0.15)
    assert detector.top_fraction == pytest.approx(1 - 0.252, abs=0.005)


def test_a_pe_has_the_area_that_paxs_electronics_give_and_the_shape_of_its_table(xenon1t):
    volts = 1.602e-19 * 3e6 / (DT * 1e-9) * 50 * 10
    assert_close(xenon1t.digitiser.counts_per_pe(xenon1t.tubes), np.full(248, volts / (2.25 / 2**14)), rtol=0.005)
    table, late = np.pad(PAX_PULSE, 1) / PAX_PULSE_AREA, (np.arange(PHASES)[:, None] + 0.5) / PHASES
    theirs, ours = (1 - late) * table[1:] + late * table[:-1], np.asarray(xenon1t.digitiser.pulses())
    assert ours.max(axis=1).mean() == pytest.approx(theirs.max(axis=1).mean(), rel=0.03)
    assert (ours**2).sum() == pytest.approx((theirs**2).sum(), rel=0.03)


def test_xenon1ts_tubes_and_gas_gap_follow_paxs_tables(xenon1t, data):
    tubes, gap = pd.read_csv(data / "pmts.csv"), np.load(data / "gas_gap_offset.npz")
    assert_close(xenon1t.tubes.position, tubes[["x_cm", "y_cm"]].to_numpy(), atol=0.01)
    assert np.std(np.asarray(xenon1t.tubes.efficiency) / tubes.qe) < 0.06
    x, y = np.meshgrid(*((gap[edges][1:] + gap[edges][:-1]) / 2 for edges in ("x_edges", "y_edges")), indexing="ij")
    fit = jax.tree.map(float, xenon1t.timing.gas.gap)
    miss = np.asarray(fit(x / 47.9, y / 47.9)) - (0.266 + gap["offset"])
    assert np.sqrt(np.mean(miss[np.hypot(x, y) < 47.9] ** 2)) < 0.01

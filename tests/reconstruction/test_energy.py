from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from jaxtpc import Detector, InputError, reconstruct, simulate
from jaxtpc.detector.simulation.sources import uniform_source
from tests.checks import answered


@pytest.fixture(scope="module")
def events(xenon1t):
    found = uniform_source(0, xenon1t, 3000, (5, 400), (0, 96), photons=(30, 1500))
    return found | {"energy": 0.0137 * (found["photons"] + found["electrons"])}


def test_the_s1_has_the_moments_of_its_counts(xenon1t):
    exact = replace(xenon1t, g1_error=0 * xenon1t.g1_error)
    found = simulate(0, exact, 0.0, 0.0, 25, 96.9, photons=np.full(20_000, 40))
    chance = 0.142 / 1.15 * (1 + 0.6 / 2 + 0.1 / 2)
    variance = 40 * chance * (1 + 3 * 0.15 + 1.15 * 0.35**2) - 40 * (1.15 * chance) ** 2
    np.testing.assert_allclose([found["s1_area"].mean(), found["s1_area"].var()], [46 * chance, variance], rtol=0.025)
    without = simulate(0, exact, 0.0, 0.0, np.full(20_000, 25), 96.9)
    np.testing.assert_array_equal(found["area_per_channel"], without["area_per_channel"])


def test_photons_and_energy_are_unbiased_and_cover(xenon1t, events, coverage):
    table = answered(reconstruct(events, xenon1t), 0.99)
    for name in ("photons", "energy"):
        assert 0.935 < coverage(table, events, name, 0.99) < 0.965
        assert (table[name] / events[name]).mean() == pytest.approx(1, abs=0.01)
        assert ((table[name] - events[name]) / table[f"{name}_sd"]).std() == pytest.approx(1, abs=0.06)
    np.testing.assert_allclose(table.energy, 0.0137 * (table.photons + table.electrons), rtol=1e-5)


def test_an_event_with_no_s1_gets_all_else(xenon1t, events):
    area = np.append([np.nan, 0, -1, np.inf], events["s1_area"][4:])
    whole, table = reconstruct(events, xenon1t), reconstruct(events | {"s1_area": area}, xenon1t)
    of_s1 = table.filter(regex="^(photons|energy)").columns
    assert len(of_s1) == 8 and table[of_s1][:4].isna().all(axis=None)
    pd.testing.assert_frame_equal(table.drop(columns=of_s1), whole.drop(columns=of_s1))
    pd.testing.assert_frame_equal(table[4:], whole[4:])


def test_without_a_drift_time_the_intervals_span_every_depth(xenon1t, events, coverage):
    table = reconstruct({name: events[name] for name in ("area_per_channel", "s1_area")}, xenon1t)
    assert coverage(table, events, "energy", 0.99) > 0.95 and coverage(table, events, "photons", 0.99) > 0.95


def test_a_detector_with_no_g1_has_no_s1(xenon1t, events):
    unknown = replace(xenon1t, g1=0 * xenon1t.g1)
    assert "energy" not in reconstruct(events, unknown)
    with pytest.raises(InputError, match="no 'g1'"):
        simulate(0, unknown, 0.0, 0.0, 25, photons=100)


def test_an_s1_map_is_read_and_saved(xenon1t, tmp_path):
    table = {"coordinate_system": [["r", [0, 50, 2]], ["z", [-100, 0, 2]]], "map": [[1.5, 0.5], [1.0, 0.5]]}
    xenon1t.with_maps(s1_collection=table).save(tmp_path)
    assert Detector.load(tmp_path).relative_s1(15.0, 20.0, 100.0) == pytest.approx(1.25)
    with pytest.raises(InputError, match="absolute scale as 'g1'"):
        xenon1t.with_maps(s1_collection=table | {"map": 0.1 * np.array(table["map"])})

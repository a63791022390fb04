import numpy as np
import pandas as pd
import pytest

from experiments.depth import width_of
from jaxtpc import event_posteriors, reconstruct
from jaxtpc.detector.simulation.sources import uniform_source
from jaxtpc.reconstruction.methods.npe import areas
from jaxtpc.store import results
from tests.checks import answered, assert_close

# The mean error (cm) of release 0.1.0 with the built-in detector, of all events and of those at r > 30 cm.
RELEASED = {"e25": (0.633, 0.694), "e10": (0.998, 1.066), "e5to200": (0.402, 0.428), "e25_dead": (0.696, 0.761)}


@pytest.mark.parametrize("name", RELEASED)
def test_at_full_size_it_has_the_releases_accuracy_on_pax_events(pax_events, xenon1t, errors, coverage, name):
    """The position network is trained just as a user's is; only the pulse's is cut short, and these have no pulse."""
    events = pax_events(name)
    given = {field: events[field] for field in ("area_per_channel", "alive")}
    table, exact = (answered(reconstruct(given, xenon1t, method)) for method in ("npe", "likelihood"))
    error, outer = errors(table.x, table.y, events), np.hypot(events["x"], events["y"]) > 30
    assert_close([error.mean(), error[outer].mean()], RELEASED[name], rtol=0.015)
    assert error.mean() < 1.015 * errors(exact.x, exact.y, events).mean()
    assert 0.92 < (coverage(table, events, "x") + coverage(table, events, "y")) / 2 < 0.965
    for column, shift, width in [("x", 0.15, 0.05), ("y", 0.15, 0.05), ("electrons", 0.25, 0.1)]:
        assert (abs(table[column] - exact[column]) / exact[f"{column}_sd"]).mean() < shift, column
        assert (table[f"{column}_sd"] / exact[f"{column}_sd"]).mean() == pytest.approx(1, abs=width), column


@pytest.mark.parametrize("electrons", [10, 5000])
def test_one_training_serves_any_dead_tubes_and_depth(xenon1t, coverage, monkeypatch, electrons):
    events = uniform_source(0, xenon1t, 3000, (electrons, electrons), (0, 60))
    whole = answered(reconstruct(events, xenon1t, "npe"), 0.995)
    results._result.cache_clear()  # as in a new process
    monkeypatch.setattr(areas, "map_events", None)
    events["alive"] = np.random.default_rng(0).random((3000, 248)) > 0.15
    table = reconstruct(events, xenon1t.with_dead(range(10)), "npe")
    for name in ("x", "y", "x_s2", "electrons"):
        assert 0.925 < coverage(table, events, name) < 0.975, name
    assert table.x_sd.mean() > 1.05 * whole.x_sd.mean()


def test_events_unlike_the_training_get_a_status(xenon1t):
    first, second = uniform_source(0, xenon1t, 2, (1000, 1000))["area_per_channel"]
    table = reconstruct([first, 1000 * first, first + second, np.full(248, 300.0)], xenon1t, "npe")
    assert table.status.tolist() == ["ok", "outside the training range", *["does not fit one S2"] * 2]
    assert np.isnan(table.x[1])


@pytest.mark.slow
def test_depth_comes_from_the_pulse_where_there_is_no_drift_time(xenon1t, coverage):
    events = uniform_source(0, xenon1t, 1200, (40, 40), (0, 96), simulator="waveforms")
    events["drift_time"][:1000] = np.nan
    table = reconstruct(events, xenon1t, "npe")
    assert_close(table.z[1000:], events["z"][1000:], atol=1e-3)
    table, events = table[:1000], {name: values[:1000] for name, values in events.items()}
    assert table.z.notna().mean() > 0.99
    for name in ("z", "x", "electrons"):
        assert 0.92 < coverage(table, events, name) < 0.98, name
    by_width = np.polynomial.Polynomial.fit(square := width_of(events) ** 2, events["z"], 1)(square)
    assert (table.z - events["z"]).std() < (by_width - events["z"]).std()

    # As strax stores it: a width for each peak, and zeros after the pulse.
    merged = np.pad(events["sum_waveform"].reshape(1000, -1, 4).sum(axis=2), [(0, 0), (0, 774)])
    coarse = answered(reconstruct(events | {"sum_waveform": merged, "dt": np.full(1000, 40)}, xenon1t, "npe"), 0.99)
    assert (abs(coarse.z - table.z) / table.z_sd).median() < 0.15

    noise = np.random.default_rng(0).normal(0, 0.3, (1000, 1032))
    noisy = answered(reconstruct(events | {"sum_waveform": events["sum_waveform"] + noise}, xenon1t, "npe"), 0.99)
    assert abs(((noisy.z - table.z) / table.z_sd).median()) < 0.1

    events["sum_waveform"][0], events["sum_waveform"][1, 500:] = 0, 0
    broken = reconstruct(events, xenon1t, "npe")
    assert np.isnan(broken.z[0]) and broken.status[:2].tolist() == ["ok", "outside the training range"]
    pd.testing.assert_frame_equal(broken[2:], table[2:])


def test_the_draws_are_those_of_the_table(xenon1t):
    events = uniform_source(0, xenon1t, 3)
    table = reconstruct(events, xenon1t, "npe")
    for posterior, row in zip(event_posteriors(events, xenon1t, "npe"), table.itertuples(), strict=True):
        assert_close([*posterior.mean(), *posterior.sd()], [row.x, row.y, row.x_sd, row.y_sd], atol=0.06)

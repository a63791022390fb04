from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

from jaxtpc import Detector, reconstruct, simulate
from jaxtpc.detector.simulation.sources import uniform_source
from tests.checks import answered, assert_close

# Mean error (cm) of the posterior mean with distortion, all events and r > 30 cm, from the data's README.
PUBLISHED = {"e25": (0.620, 0.673), "e10": (0.989, 1.053), "e5to200": (0.390, 0.413), "e25_dead": (0.682, 0.743)}


def events_of(detector, electrons, depth=0.0, count=6000):
    random = np.random.default_rng(0)
    position = float(detector.radius) * np.sqrt(random.random(count)) * np.exp(2j * np.pi * random.random(count))
    return jax.device_get(simulate(jax.random.key(0), detector, position.real, position.imag, electrons, depth))


@pytest.mark.parametrize("name", PUBLISHED)
def test_pax_events_reach_the_published_posterior(pax_detector, pax_events, errors, coverage, name):
    events = pax_events(name)
    table = answered(reconstruct(events, pax_detector))
    error, outer = errors(table.x, table.y, events), np.hypot(events["x"], events["y"]) > 30
    assert_close([error.mean(), error[outer].mean()], PUBLISHED[name], rtol=0.01)
    assert 0.93 <= (coverage(table, events, "x") + coverage(table, events, "y")) / 2 <= 0.97
    assert 0.03 <= (table.p_value < 0.05).mean() <= 0.08
    if name != "e25_dead":
        ours, paxs = table.electrons / events["electrons"], events["pax_s2_area_corrected"] / events["electrons"]
        assert ours.groupby(events["electrons"] // 25).mean().sub(1).abs().max() < 0.03
        assert ours.std() / ours.mean() <= paxs.std() / paxs.mean()
        assert 0.93 <= coverage(table, events, "electrons") <= 0.97


@pytest.mark.parametrize(("electrons", "depth"), [(0.4, 0), (2, 0), (10, 0), (200, 70), (40_000, 0)])
def test_intervals_cover_from_ten_to_a_million_photoelectrons(xenon1t, coverage, electrons, depth):
    events = events_of(xenon1t, electrons, depth)
    table, lit = reconstruct(events, xenon1t), (events["area_per_channel"][:, :127].sum(axis=1) > 0).mean()
    # Beside one or two electrons, a stray one is pile-up.
    for name in ("x", "y", "x_s2", "y_s2", "electrons"):
        assert 0.925 < coverage(table, events, name, least=lit - (0.015 if electrons < 5 else 0)) < 0.97, name
    pulls = ((table.x - events["x"]) / table.x_sd).clip(-4, 4)  # a stray electron can outshine the dimmest events
    assert pulls.std() == pytest.approx(1, abs=0.05 if electrons >= 1 else 0.08)  # six photons give long tails
    assert_close(table.z[table.status == "ok"], -depth, atol=1e-3)


@pytest.mark.parametrize("electrons", [10, 2000])
def test_intervals_cover_with_a_dead_sector(xenon1t, coverage, electrons):
    x, y = np.asarray(xenon1t.tubes.position).T
    alive = np.hypot(x - 40, y) > 16
    events = events_of(xenon1t.with_dead(np.flatnonzero(~alive)), electrons)
    under = np.hypot(events["x"] - 40, events["y"]) < 16
    events = {name: values[under] for name, values in events.items()}
    table = reconstruct(events | {"alive": np.tile(alive, (under.sum(), 1))}, xenon1t)
    for name in ("x", "y", "electrons"):
        assert 0.93 - 2 * (0.05 / len(table)) ** 0.5 < coverage(table, events, name, least=0.99) < 0.98, name


@pytest.mark.parametrize("electrons", [10, 1000])
def test_intervals_cover_in_a_seven_tube_chamber(lab, coverage, electrons):
    events = events_of(lab, electrons)
    table = reconstruct(events, lab)
    for name in ("x", "y", "electrons"):
        assert 0.93 < coverage(table, events, name) < 0.97, name


@pytest.mark.parametrize("electrons", [1000, 30_000])
def test_intervals_cover_where_distant_places_give_the_same_pattern(lab_file, coverage, electrons):
    lab_file.write_text(lab_file.read_text().replace("width = 2.0", "width = 1.0"))
    lab = Detector.load(lab_file)
    events = events_of(lab, electrons)
    assert 0.93 < coverage(reconstruct(events, lab), events, "x") < 0.98


def test_a_large_dead_region_is_the_same_for_one_event_as_for_all(xenon1t):
    alive = np.asarray(xenon1t.tubes.position[:, 0] < 10)
    areas = events_of(xenon1t, 2000)["area_per_channel"][:500]
    shared, own = (reconstruct({"area_per_channel": areas, "alive": a}) for a in (alive, np.tile(alive, (500, 1))))
    assert_close(own.x, shared.x, atol=0.01)


@pytest.mark.parametrize("electrons", [1, 25])
def test_moments_match_a_brute_force_posterior(xenon1t, electrons):
    xenon1t = replace(xenon1t, stray_electrons=0 * xenon1t.stray_electrons)
    events = events_of(xenon1t, electrons, count=6000)
    table = answered(reconstruct(events, xenon1t)[:100], 0.98).dropna()
    x, y = (mesh.ravel() for mesh in np.meshgrid(*[np.arange(-48, 48, 0.25)] * 2))
    x, y = x[np.hypot(x, y) < 47.9], y[np.hypot(x, y) < 47.9]
    light = np.float64(jax.vmap(lambda x, y: xenon1t.top_light(*xenon1t.to_s2(x, y, 0.0)))(x, y))
    log_density = events["area_per_channel"][table.index, :127] @ np.log(light / light.sum(1, keepdims=True)).T / 1.383
    density = np.exp(log_density - log_density.max(1, keepdims=True))
    covariance = np.array([np.cov(x, y, aweights=row, ddof=0) for row in density])
    sd = np.sqrt(covariance[:, 0, 0])
    assert np.sqrt((((table.x - density @ x / density.sum(1)) / sd) ** 2).mean()) < 0.1
    assert np.median(abs(table.x_sd / sd - 1)) < 0.03
    assert abs(table.xy_correlation - covariance[:, 0, 1] / sd / np.sqrt(covariance[:, 1, 1])).mean() < 0.04


@pytest.mark.parametrize("electrons", [5, 25, 5000])
def test_the_p_value_is_uniform_for_good_events(xenon1t, electrons):
    p_value = answered(reconstruct(events_of(xenon1t, electrons), xenon1t), 0.999).p_value
    assert stats.kstest(p_value, "uniform").statistic < 0.05
    assert 0.035 < (p_value < 0.05).mean() < 0.065


def test_the_p_value_is_uniform_under_seven_tubes(lab):
    assert stats.kstest(reconstruct(events_of(lab, 1000), lab).p_value, "uniform").statistic < 0.03


def test_a_model_error_covers_for_wrong_gains(xenon1t, coverage):
    events = events_of(xenon1t, 3500)
    events["area_per_channel"] = events["area_per_channel"] * np.random.default_rng(0).normal(1, 0.03, (6000, 248))
    unsure = replace(xenon1t, tubes=replace(xenon1t.tubes, model_error=xenon1t.tubes.model_error + 0.03))
    table = reconstruct(events, unsure)
    for name in ("x", "y", "electrons"):
        assert 0.935 < coverage(table, events, name) < 0.965, name
    assert 0.035 < (table.p_value < 0.05).mean() < 0.065
    assert (reconstruct(events, xenon1t).p_value < 0.05).mean() > 0.3


def test_the_p_value_rejects_two_events_in_one(xenon1t):
    first, second = (uniform_source(seed, xenon1t, 500) for seed in (1, 2))
    table = reconstruct(first["area_per_channel"] + second["area_per_channel"], xenon1t)
    assert (table.p_value[np.hypot(first["x"] - second["x"], first["y"] - second["y"]) > 20] < 1e-3).all()


@pytest.mark.unoptimised
def test_xenonnt_has_its_published_channels_and_reconstructs(coverage):
    detector = Detector.load("xenonnt")
    assert (len(detector.tubes), detector.tubes.n_top) == (494, 253)
    published = [[-13.875, -64.087], [-48.564, -44.06], [0, -64.087], [0, 0], [-20.813, -60.082], [20.813, 60.082]]
    assert_close(detector.tubes.position[np.array([0, 5, 6, 126, 253, 493])], published, atol=0.002)
    events = events_of(detector, 25, 100.0, count=1000)
    table = reconstruct(events, detector)
    assert all(0.93 < coverage(table, events, name) < 0.97 for name in ("x", "y", "electrons"))

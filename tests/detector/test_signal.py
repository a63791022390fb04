from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtpc import InputError, expected_signal, simulate
from tests.checks import assert_close, assert_identical

KEY = jax.random.key(0)


@pytest.mark.parametrize(("electrons", "depth"), [(1, 0), (2.5, 0), (25, 0), (400, 80), (40_000, 0)])
def test_simulated_events_average_to_the_expected_signal(xenon1t, electrons, depth):
    detector = replace(xenon1t, tubes=replace(xenon1t.tubes, threshold=jnp.linspace(0, 2, 248))).with_dead([5])
    areas = np.float64(simulate(KEY, detector, np.full(20_000, 30.0), -5.0, electrons, depth)["area_per_channel"])
    mean = np.asarray(expected_signal(detector, 30.0, -5.0, electrons, depth))
    assert not areas[:, 5].any() and mean[5] == 0
    assert (abs(areas.mean(0) - mean) <= 5 * np.sqrt(2.5 * mean / len(areas)) + 0.003 * mean).all()
    assert areas.sum(1).mean() == pytest.approx(mean.sum(), rel=0.006)


def test_area_moments_are_those_of_the_draws(xenon1t):
    tubes = replace(xenon1t.tubes, threshold=jnp.linspace(0, 2, 248))
    photons, random = jnp.geomspace(30, 1, 248), np.random.default_rng(0)
    draw = jax.jit(jax.vmap(type(tubes).draw_areas, (None, 0, 0, None)))
    areas = np.float64(draw(tubes, random.random((40_000, 248)), random.normal(size=(40_000, 248)), photons))
    mean, variance = jax.jit(type(tubes).area_moments)(tubes, photons)
    assert_close(areas.mean(0), mean, atol=0.02, rtol=0.015)
    assert_close(areas.var(0), variance, atol=0.04, rtol=0.05)


@pytest.mark.unoptimised
def test_a_bare_detector_has_a_closed_form(lab):
    light = (1 + ((np.asarray(lab.tubes.position) - [1.0, 0.5]) ** 2).sum(1) / 4) ** -1.5
    assert_close(expected_signal(lab, 1.0, 0.5, 10), 300 * light / light.sum(), rtol=1e-4)


def test_depth_costs_electrons_by_the_lifetime(xenon1t):
    surface, deep = expected_signal(xenon1t, 0.0, 0.0, 1e5, [0.0, 64.8]).sum(1)
    assert deep / surface == pytest.approx(np.exp(-1), rel=1e-4)


@pytest.mark.unoptimised
def test_gradients_match_finite_differences_and_are_finite_everywhere(xenon1t):
    def area(detector, x, y):
        return expected_signal(detector, x, y, 25.0)[126]

    gradient = jax.jit(jax.grad(area, argnums=(0, 1)))
    by_detector, by_x = gradient(xenon1t, 5.0, 1.0)
    assert_close(by_x, (area(xenon1t, 5.05, 1.0) - area(xenon1t, 4.95, 1.0)) / 0.1, rtol=0.01)
    brighter = replace(xenon1t, photons_per_electron=xenon1t.photons_per_electron + 0.1)
    change = (area(brighter, 5.0, 1.0) - area(xenon1t, 5.0, 1.0)) / 0.1
    assert_close(by_detector.photons_per_electron, change, rtol=0.01)
    for x, y in [(0.0, 0.0), (-47.9, 0.0)]:
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient(xenon1t, x, y)))


def test_simulate_draws_the_same_under_jit_and_vmap(xenon1t):
    keys, x = jax.random.split(KEY, 3), jnp.array([0.0, 10.0, 20.0])
    mapped = jax.jit(jax.vmap(lambda key, x: simulate(key, xenon1t, x, 0.0, 25)["area_per_channel"], (0, None)))
    assert_close(mapped(keys, x)[2], simulate(keys[2], xenon1t, x, 0.0, 25)["area_per_channel"], rtol=1e-4)
    assert mapped.eval_shape(keys, x[:0]).shape == (3, 0, 248)


@pytest.mark.parametrize(
    ("event", "cause"), [((48, 0, 25), "radius"), ((0, 0, -1), "electrons"), ((0, 0, 1, -5), "depth")]
)
def test_an_impossible_interaction_is_refused(xenon1t, event, cause):
    with pytest.raises(InputError, match=cause):
        simulate(KEY, xenon1t, *event)


@pytest.mark.parametrize("name", ["e10", "e25", "e5to200"])
def test_simulation_matches_pax(pax_detector, pax_events, name):
    pax = pax_events(name)
    truth = pax["x"], pax["y"], pax["electrons"]
    ours = simulate(KEY, pax_detector, *truth)
    assert np.hypot(ours["x_s2"] - pax["x_s2"], ours["y_s2"] - pax["y_s2"]).mean() < 0.02
    mean = np.asarray(expected_signal(pax_detector, *truth)).sum(1)
    theirs, mine = (np.asarray(events["area_per_channel"]) for events in (pax, ours))
    assert theirs.sum() / mean.sum() == pytest.approx(1, abs=0.006)
    assert (theirs.sum(1) / mean).std() == pytest.approx((mine.sum(1) / mean).std(), rel=0.1)
    assert (theirs == 0).mean() == pytest.approx((mine == 0).mean(), abs=0.02)


def test_any_number_of_events_shares_one_program(xenon1t, traces):
    simulate(0, "xenon1t", [0.0, 1.0], 0.0, 25)
    traces.clear()
    x = np.linspace(0, 40, 3000)
    few, many, none = (simulate(0, xenon1t, x[:count], 0.0, 25)["area_per_channel"] for count in (5, 3000, 0))
    assert not traces and none.shape == (0, 248)
    assert_identical(few, many[:5])


def test_afterpulses_and_saturation_shape_the_recorded_areas(xenon1t):
    """In the bottom array, which stray electrons do not make uneven."""
    flaws = {"afterpulses": np.full(248, 0.1, "f"), "saturation_area": np.full(248, 500, "f")}
    flawed = replace(xenon1t, tubes=replace(xenon1t.tubes, **flaws))
    plain, recorded = (
        np.asarray(simulate(0, each, np.zeros(500), 0.0, 1000)["area_per_channel"]) for each in (xenon1t, flawed)
    )
    linear = (recorded / (1 - recorded / 500))[:, 127:]
    assert linear.mean() == pytest.approx(1.1 * plain[:, 127:].mean(), rel=0.005)
    assert linear.var() == pytest.approx(1.1**2 * plain[:, 127:].var() + 0.1 * 6 * plain[:, 127:].mean(), rel=0.03)
    assert_close(1.1 * flawed.tubes.true_area(recorded[0])[127:], linear[0], rtol=1e-4)

from dataclasses import replace

import jax
import numpy as np
import pytest

from experiments import waveforms as against_pax
from jaxtpc import expected_signal, expected_waveform, simulate_waveforms
from jaxtpc.detector.physics.digitiser import Digitiser, _widened
from jaxtpc.detector.simulation.sources import uniform_source
from jaxtpc.detector.simulation.waveforms import _charge
from tests.checks import assert_close


def source(detector, count, electrons, depth=0.0):
    return uniform_source(0, detector, count, (electrons, electrons), (depth, depth), simulator="waveforms")


@pytest.mark.parametrize("name", ["e25", "e25_dead"])
def test_a_classifier_cannot_tell_the_events_from_those_of_paxs_that_were_not_fitted(data, name):
    ours, paxs = against_pax.both(data, name, count=1500)
    assert against_pax.auc(ours, paxs) <= 0.60
    ours, paxs = ours["summary"], paxs["summary"]
    assert against_pax.auc(ours.assign(area=1.1 * ours.area), paxs) > 0.65


@pytest.mark.unoptimised
def test_a_late_electron_is_split_from_a_small_peak_or_after_a_gap_but_the_s2_stays_whole(xenon1t):
    in_peak = jax.jit(Digitiser.in_peak)

    def kept(s2, start, earliest_end=550, digitiser=xenon1t.digitiser):
        waveform = np.zeros(1032, np.float32)
        waveform[500:550], waveform[start : start + 25] = s2 / 50, 1
        return round(float(waveform[np.asarray(in_peak(digitiser, waveform, earliest_end))].sum() - s2))

    assert (kept(2500, 780), kept(250, 780), kept(250, 640)) == (25, 0, 25)
    assert kept(2500, 820) == 0
    assert kept(250, 900, earliest_end=920) == 25
    assert kept(250, 900, digitiser=replace(xenon1t.digitiser, peak_gap=jax.numpy.float32(np.inf))) == 25


@pytest.mark.parametrize(("electrons", "count", "depth"), [(25, 600, 0), (200, 300, 96.9), (20_000, 32, 0)])
def test_events_average_to_the_expected_waveform_and_the_window_holds_them(xenon1t, electrons, count, depth):
    events = source(xenon1t, count, electrons, depth)
    mean = sum(
        np.asarray(expected_waveform(xenon1t, x, y, electrons, depth)).sum(axis=0)
        for x, y in zip(events["x"], events["y"], strict=True)
    )
    areas = expected_signal(xenon1t, events["x"], events["y"], electrons, depth)
    assert mean.sum() == pytest.approx(float(areas.sum()), rel=1e-3)
    assert abs(events["sum_waveform"].sum(axis=0).cumsum() - mean.cumsum()).max() < 0.02 * mean.sum()
    assert_close(events["sum_waveform"].sum(axis=1), events["area_per_channel"].sum(axis=1), rtol=1e-4)


@pytest.mark.unoptimised
def test_the_expected_waveform_widens_by_diffusion_and_so_says_its_gradient(xenon1t):
    def variance(depth):
        shape, time = expected_waveform(xenon1t, 10.0, 0.0, 25, depth).sum(axis=0), 10 * np.arange(1032)
        return jax.numpy.cov(time, aweights=shape, ddof=0)

    per_cm = 2 * 22.8e-9 / 1.44e-4**3
    (surface, _), (deep, slope) = map(jax.jit(jax.value_and_grad(variance)), (0.0, 20.0))
    assert deep - surface == pytest.approx(20 * per_cm, rel=0.03)
    assert slope == pytest.approx(per_cm, rel=0.05)


def test_the_gas_glows_at_paxs_times(xenon1t):
    gas = replace(xenon1t.timing.gas, gap=replace(xenon1t.timing.gas.gap, centre=0.266))
    assert_close(gas.crossing(0.0, 0.0)(np.array([0.1, 0.5, 0.9])), [47, 233, 358], atol=2)


def test_traces_carry_noise_saturate_and_are_silent_in_dead_tubes(xenon1t):
    events = simulate_waveforms(jax.random.key(0), xenon1t.with_dead([3]), 0.0, 0.0, [0, 5000])
    dark, bright = np.asarray(events["waveforms"] * xenon1t.digitiser.counts_per_pe(xenon1t.tubes)[None, :, None])
    assert dark[4:].std() == pytest.approx(2.3, rel=0.03) and not events["area_per_channel"][0].any()
    assert bright.max() == pytest.approx(16000) and not bright[3].any() and events["area_per_channel"][1, 3] == 0


@pytest.mark.unoptimised
def test_a_detector_from_scratch_loses_nothing(lab):
    areas = source(lab, 1000, 10)["area_per_channel"].sum(axis=1)
    assert areas.mean() == pytest.approx(300, rel=0.01)
    assert areas.var() == pytest.approx(300 * (1 + 0.35**2), rel=0.15)


def test_a_bunch_of_photons_has_the_mean_and_variance_of_their_sum(xenon1t):
    photons = np.array([1, 3, 40], np.float32)
    draws = np.random.default_rng(0).random((2, 50_000, 3), np.float32)
    areas = np.asarray(jax.jit(_charge)(xenon1t.tubes, np.broadcast_to(photons, draws[0].shape), *draws), float)
    assert_close(areas.mean(axis=0), 1.15 * photons, rtol=0.01)
    assert_close(areas.var(axis=0), (0.15 * 0.85 + 1.15 * 0.35**2) * photons, rtol=0.03)


def test_a_hit_reaches_as_far_as_asked():
    mask = np.zeros((1, 200), np.uint32)
    mask[0, 100] = 5
    for before, after in [(3, 20), (50, 50)]:
        assert np.flatnonzero(_widened(mask, before, after) == 5).tolist() == list(range(100 - before, 101 + after))


def test_each_tubes_waveform_can_be_left_out(xenon1t):
    shapes = jax.eval_shape(
        lambda key: simulate_waveforms(key, xenon1t, 0.0, 0.0, 25, per_tube=False), jax.random.key(0)
    )
    assert "waveforms" not in shapes and shapes["sum_waveform"].shape == (1032,)

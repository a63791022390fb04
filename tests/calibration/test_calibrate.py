import numpy as np
import pytest

from experiments.calibration import geometry_alone, roughened
from experiments.flawed_tpc import FlawedTpc
from jaxtpc import Detector, InputError, calibrate, reconstruct
from jaxtpc.detector.simulation.sources import uniform_source
from jaxtpc.plots.calibration import report_figures
from tests.checks import answered

GAIN = np.exp(0.25 * np.random.default_rng(0).normal(size=248))


@pytest.mark.slow
def test_pax_events_with_unknown_gains_give_a_detector_as_good_as_the_true_one(pax_events, errors, coverage):
    found = calibrate([GAIN * pax_events(name, 500)["area_per_channel"] for name in ("e10", "e5to200")])
    events = pax_events("e25")
    table = reconstruct(GAIN * events["area_per_channel"], found.detector)
    assert errors(table.x, table.y, events).mean() < 0.98 * errors(*events["pax_tpf_xy"].T, events).mean()
    assert 0.93 < coverage(table, events, "x") < 0.98
    assert any("absolute charge" in note for note in found.undetermined)


@pytest.mark.slow
def test_bad_tubes_bad_events_and_a_rough_map_leave_intervals_that_cover(xenon1t, coverage):
    true, gain, random = roughened(xenon1t, 0.03, 2.0), GAIN.copy(), np.random.default_rng(0)
    gain[[3, 200, 70, 71]] = 0, 0, 0.1, 4
    areas = gain * uniform_source(0, true, 700, (400, 400))["area_per_channel"]
    areas[:50] += areas[-50:]
    areas[:, 90], areas[60], areas[61, 4] = random.exponential(30, 700), 0, np.inf
    areas[:350, [40, 150]] = 0
    found = calibrate([areas[:350], areas[350:]], geometry_alone(xenon1t), electrons=400)
    assert "tubes 40, 150 work" in found.undetermined[0]
    assert found.found_dead == [3, 90, 200]
    assert np.log(found.tubes.factor / np.where(gain > 0, gain, 1))[36:127].drop(90).std(skipna=False) < 0.03
    assert 0.025 < found.detector.tubes.model_error < 0.05
    for electrons in (4, 35_000):
        events = uniform_source(1, true, 1500, (electrons, electrons))
        table = answered(reconstruct(gain * events["area_per_channel"], found.detector), 0.995)
        assert 0.92 < (coverage(table, events, "x") + coverage(table, events, "y")) / 2 < 0.985
        assert table.electrons.mean() == pytest.approx(electrons, rel=0.02)


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    """A TPC of 37 top tubes, its drawing, and two sources, with double events, a noisy tube, absurd areas and no S1."""
    tpc, random = FlawedTpc(rings=3, length=50, lifetime=4e5, ceiling=3e4, seed=1), np.random.default_rng(0)
    dim, bright = tpc.events(random, 4000, 600, 0.06), tpc.events(random, 1500, 6000, 0.03)
    for source, energy in [(dim, 41.5), (bright, 163.9)]:
        source["s1_area"] = tpc.s1_area(np.random.default_rng(2), source, energy)
    dim["area_per_channel"][:150] += dim["area_per_channel"][-150:]
    dim["area_per_channel"][200, 4], dim["area_per_channel"][201, 50] = np.inf, 1e28
    dim["drift_time"][300:700], dim["s1_area"][300:700], dim["s1_area"][700:750] = np.nan, np.nan, 5
    for source in (dim, bright):
        source["area_per_channel"][:, 20] = random.exponential(500, len(source["x"]))
    return tpc, tpc.drawing(tmp_path_factory.mktemp("flawed")), [dim, bright]


def test_a_flawed_tpc_is_right_after_calibration(flawed, coverage, errors, tmp_path):
    (tpc, drawing, sources), random = flawed, np.random.default_rng(1)
    found = calibrate(sources, drawing, energies=[41.5, 163.9])
    detector = Detector.load(found.detector.save(tmp_path))
    assert found.found_dead == sorted({20, *np.flatnonzero(tpc.tubes.gain == 0)})
    assert (
        detector.electron_lifetime == pytest.approx(4e5, rel=4 * float(detector.lifetime_error))
        and detector.lifetime_error < 0.01
    )
    assert found.tubes.afterpulses.mean() * detector.tubes.afterpulse_area == pytest.approx(0.033 * 5, rel=0.4)
    assert np.median(detector.tubes.recorded(1.5e4 / detector.tubes.recorded_per_pe)) == pytest.approx(
        3e4 * np.tanh(0.5), rel=0.03
    )
    for electrons, most in [(10, 1.8), (600, 0.35), (5000, 0.3)]:
        events = tpc.events(random, 1500, electrons)
        events["s1_area"] = tpc.s1_area(np.random.default_rng(3), events, energy := 6 + electrons / 30)
        table = reconstruct(events, detector)
        assert 0.92 < coverage(table, {"energy": np.full(1500, energy)}, "energy", 0.97) < 0.98
        assert table.energy.mean() == pytest.approx(energy, rel=0.015)
        assert 0.88 < (coverage(table, events, "x", 0.97) + coverage(table, events, "y", 0.97)) / 2 < 0.99
        assert np.nanmean(errors(table.x, table.y, events)) < most and coverage(table, events, "electrons", 0.97) > 0.87
        assert table.electrons.mean() == pytest.approx(electrons, rel=0.025)
    assert abs(found.doke.g1 - 1.18 * 0.10276) < 4 * found.doke.g1_sd < 0.003 and len(report_figures(found)) == 6
    wall = reconstruct(tpc.events(random, 1000, 50, radii=(0.999, 1)), detector)
    assert (np.hypot(wall.x, wall.y) < tpc.radius - 2).mean() < 0.02


def test_a_source_that_stops_short_of_the_wall_is_refused(flawed):
    tpc, drawing, _ = flawed
    with pytest.raises(InputError, match="short of the wall"):
        calibrate(tpc.events(np.random.default_rng(0), 1000, 600, radii=(0, 0.8)), drawing)


@pytest.mark.parametrize(
    ("electrons", "message"), [([1, 2, 3], "3 numbers of electrons and 2 samples"), ([600, 0], "positive")]
)
def test_wrong_numbers_of_electrons_are_refused(flawed, electrons, message):
    with pytest.raises(InputError, match=message):
        calibrate(flawed[2], flawed[1], electrons=electrons)


def test_energies_need_one_number_and_s1s_for_each_sample(flawed):
    _, drawing, (dim, bright) = flawed
    with pytest.raises(InputError, match="1 energies and 2 samples"):
        calibrate([dim, bright], drawing, energies=41.5)
    with pytest.raises(InputError, match="sample 1: has too few events with an 's1_area'"):
        calibrate([dim, bright["area_per_channel"]], drawing, energies=[41.5, 163.9])


def test_channels_in_a_wrong_order_are_refused(xenon1t):
    areas = uniform_source(0, xenon1t, 200, (400, 400))["area_per_channel"]
    with pytest.raises(InputError, match="far apart; check the order"):
        calibrate(areas[:, ::-1])


def test_too_few_bright_events_are_refused(xenon1t):
    with pytest.raises(InputError, match="only 0 events have 50 pe"):
        calibrate(np.full((500, 248), 0.1))

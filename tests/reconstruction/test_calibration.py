import numpy as np
import pytest

from experiments.calibration import geometry_alone, roughened
from jaxtpc import InputError, calibrate, reconstruct
from jaxtpc.detector.simulation.sources import uniform_source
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
        table = answered(reconstruct(gain * events["area_per_channel"], found.detector))
        assert 0.92 < (coverage(table, events, "x") + coverage(table, events, "y")) / 2 < 0.985
        assert table.electrons.mean() == pytest.approx(electrons, rel=0.02)


def test_too_few_bright_events_are_refused(xenon1t):
    with pytest.raises(InputError, match="only 0 events have 50 pe"):
        calibrate(np.full((500, 248), 0.1))

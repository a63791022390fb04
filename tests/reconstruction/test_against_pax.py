import numpy as np
import pytest

from experiments import accuracy
from jaxtpc import reconstruct
from tests.checks import answered, assert_close


@pytest.mark.parametrize("name", ["e25", "e25_dead"])
def test_tpf_finds_paxs_position(pax_detector, pax_events, coverage, name):
    events = pax_events(name)
    table = reconstruct(events, pax_detector, "tpf")
    gap = np.hypot(*(table[["x_s2", "y_s2"]].to_numpy() - events["pax_tpf_xy"]).T)
    assert (gap[np.hypot(events["x"], events["y"]) < 35] < 0.3).mean() >= 0.97
    assert 0.92 < (coverage(table, events, "x") + coverage(table, events, "y")) / 2 < 0.97


@pytest.mark.parametrize(("method", "field"), [("max-pmt", "pax_maxpmt_xy"), ("centroid", "pax_weighted_xy")])
def test_simple_estimates_equal_paxs(pax_detector, pax_events, method, field):
    events = pax_events("e25")
    assert_close(reconstruct(events, pax_detector, method)[["x_s2", "y_s2"]], events[field], atol=1e-3)


def test_bolfi_beats_tpf_and_covers(xenon1t, pax_events, errors, coverage):
    events = pax_events("e25", 320)
    table = answered(reconstruct(events, xenon1t, "bolfi"))
    ours, paxs = errors(table.x, table.y, events), errors(*events["pax_tpf_xy"].T, events)
    outer = np.hypot(events["x"], events["y"]) > 30
    assert ours.mean() / paxs.mean() <= 0.98 and ours[outer].mean() / paxs[outer].mean() <= 0.96
    assert 0.92 <= (coverage(table, events, "x") + coverage(table, events, "y")) / 2 <= 0.98
    assert (np.hypot(table.x, table.y) < 47.9).all() and table.r_hat.median() < 1.01


def test_the_network_comes_close_to_tpf(xenon1t, pax_events, errors):
    events = pax_events("e25")
    table = reconstruct(events, xenon1t, "nn")
    assert errors(table.x, table.y, events).mean() <= 1.15 * errors(*events["pax_tpf_xy"].T, events).mean()


def test_the_accuracy_study_prints_the_published_errors(data, capsys):
    accuracy.main([str(data), "--quick"])
    assert "| `max-pmt` | e25 | 1000 | 3.2" in capsys.readouterr().out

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


def test_bolfi_is_as_accurate_as_the_likelihood_and_covers(xenon1t, pax_events, errors, coverage):
    """The same events fluctuate alike under both, so few are needed."""
    events = pax_events("e25", 128)
    table, exact = (answered(reconstruct(events, xenon1t, method)) for method in ("bolfi", "likelihood"))
    assert errors(table.x, table.y, events).mean() < 1.03 * errors(exact.x, exact.y, events).mean()
    assert errors(table.x, table.y, exact).mean() < 0.15
    assert 0.91 <= (coverage(table, events, "x") + coverage(table, events, "y")) / 2 <= 0.99
    assert (np.hypot(table.x, table.y) < 47.9).all() and table.r_hat.median() < 1.01


def test_the_network_comes_close_to_tpf(xenon1t, pax_events, errors):
    events = pax_events("e25")
    table = reconstruct(events, xenon1t, "nn")
    assert errors(table.x, table.y, events).mean() <= 1.15 * errors(*events["pax_tpf_xy"].T, events).mean()


def test_the_accuracy_study_prints_the_published_errors(data, capsys):
    accuracy.main([str(data), "--quick"])
    printed = capsys.readouterr().out
    for row in ("`likelihood` | e25 | 1000 | 0.62", "`tpf` | e25 | 1000 | 0.62", "`max-pmt` | e25 | 1000 | 3.2"):
        assert f"| {row}" in printed

from itertools import product

import numpy as np
import pandas as pd
import pytest

import jaxtpc
from experiments import charge, position, toy
from experiments.paper import signed_rank_test
from jaxtpc import event_posteriors, reconstruct
from tests.checks import answered, assert_close


def written(folder):
    return {path.stem for path in folder.iterdir()}


def distance(table, events, columns=("x", "y")):
    return np.sqrt(sum((table[name].to_numpy() - events[name]) ** 2 for name in columns))


@pytest.fixture
def calls(monkeypatch):
    """Each call of `reconstruct` with its events and its table, by method, charge and BOLFI's options.

    A variant of BOLFI compiles for half a minute and then takes seconds an event, so `likelihood` stands in for it.
    """
    made = {}

    def recorded(events, detector, method, electrons, **options):
        table = reconstruct(events, detector, method.replace("bolfi", "likelihood"))
        made[method, events["electrons"][0], *options.values()] = events, answered(table)
        assert electrons in (None, events["electrons"][0])
        return table

    monkeypatch.setattr(jaxtpc, "reconstruct", recorded)
    monkeypatch.setattr(jaxtpc, "simulate_waveforms", lambda *arguments, per_tube: jaxtpc.simulate(*arguments))
    return made


@pytest.mark.slow
def test_the_toy_study_finds_the_exact_mean(tmp_path):
    errors = toy.main(["--quick", "-o", str(tmp_path)])
    assert errors.notna().all(axis=None)
    assert abs(errors["ABC, Euclidean"] - errors["exact"]).mean() < 0.025 < errors["exact"].mean() < 0.08
    assert written(tmp_path) == {"figure-2", "figure-3", "figure-4", "table-1", "toy-errors"}


@pytest.mark.slow
def test_the_position_study_runs_the_papers_bolfi_which_lands_near_the_exact_posterior(tmp_path, calls, monkeypatch):
    """One event's error says little, but the exact posterior of the same event has the same fluctuation."""
    pairs = []

    def on_areas(area, detector, method, simulator, **options):
        [found] = event_posteriors(area, detector, method, **options)
        pairs.append((found, event_posteriors(area, detector)[0]))
        return [found]

    monkeypatch.setattr(jaxtpc, "event_posteriors", on_areas)
    table = position.main(["--quick", "-o", str(tmp_path)])
    [(found, exact)] = pairs
    assert (abs(found.mean() - exact.mean()) < 2 * exact.sd()).all()
    assert_close(found.sd() / exact.sd(), 2, atol=0.8)  # the paper's intervals are about twice too wide
    for electrons in (25, 10):
        (events, bolfi), (_, tpf) = calls["bolfi", electrons, "waveforms", "paper"], calls["tpf", electrons]
        ratio = distance(bolfi, events).mean() / distance(tpf.assign(x=tpf.x_s2, y=tpf.y_s2), events).mean()
        assert table.ratio[electrons, "BOLFI, Bray-Curtis", "all"] == pytest.approx(ratio, rel=1e-5)
    assert pd.read_csv(tmp_path / "table-2.csv").value.tolist() == [50, 1, 5, 300, 1000]
    assert written(tmp_path) == {"figure-5", "figure-6", "figure-7", "table-2", "table-3"}


@pytest.mark.slow
def test_the_charge_study_tabulates_each_analysis_in_each_measure(tmp_path, calls, monkeypatch):
    monkeypatch.setattr(jaxtpc, "event_posteriors", lambda *arguments, **options: event_posteriors(*arguments))
    means = charge.main(["--events", "300", "-o", str(tmp_path)])["mean"]
    analyses = {"log-normal": ["paper"], "Poisson": ["paper", "poisson"], "default": []}
    for electrons, (name, options) in product((25, 10), analyses.items()):
        events, table = calls["bolfi", electrons, "waveforms", *options]
        outer = np.hypot(events["x"], events["y"]) > 30
        for measure, columns in {"x, y, e": ("x", "y", "electrons"), "x, y": "xy", "e": ["electrons"]}.items():
            error = distance(table, events, columns)
            found = [means[measure, electrons, f"BOLFI, {name}", part] for part in ("all", "outer")]
            assert_close(found, [error.mean(), error[outer].mean()], rtol=1e-5)
    assert means["x, y", 25, "BOLFI, default", "all"] == pytest.approx(0.62, rel=0.08)  # as on pax's events
    assert means["e", 25, "BOLFI, default", "all"] == pytest.approx(25 * 0.051 * (2 / np.pi) ** 0.5, rel=0.12)
    assert written(tmp_path) == {"figure-8", "figure-9", "figure-10", "table-4"}


def test_the_interval_of_the_median_covers_and_agrees_with_the_test():
    tests = pd.DataFrame(signed_rank_test(pd.Series(row)) for row in np.random.default_rng(0).laplace(size=(600, 60)))
    covers = (tests.low < 0) & (tests.high > 0)
    assert covers.mean() == pytest.approx(0.95, abs=0.02) and (covers == (tests["Wilcoxon p"] > 0.05)).mean() > 0.99

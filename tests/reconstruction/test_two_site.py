from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import kstest, multivariate_normal

from experiments.double_scatters import scatters, scores
from jaxtpc import reconstruct, simulate
from jaxtpc.cli import main
from jaxtpc.detector.simulation.sources import uniform_source
from jaxtpc.reconstruction.methods.two_site.nuisances import Precision, SingleScatter


def two_site(events, detector, **options):
    return reconstruct(events, detector, "two-site", **options)


def summed(detector, x, y, electrons, count, depth=0.0):
    """So many events of the same sites."""
    sites = (np.repeat(np.array(values, float)[:, None], count, axis=1) for values in (x, y, electrons))
    events = simulate(jax.random.key(3), detector, *sites, depth)
    return {"area_per_channel": np.sum(np.array(events["area_per_channel"]), 0), "drift_time": events["drift_time"][0]}


def test_the_amplitudes_are_those_of_generalised_least_squares():
    weight, residual, *rest = np.random.default_rng(0).uniform(0.5, 2, (7, 9)).astype("f")
    effects, templates = np.array(rest[:2]), np.array(rest[2:])
    known, _ = Precision(jnp.asarray(weight)).with_nuisances(effects[:1], residual)
    wrong, evidence = known.with_nuisances(effects[1:], residual)
    found = SingleScatter(residual, known, wrong, None).amplitudes(templates, 0 * residual)
    covariances = [np.diag(1 / weight) + effects[:count].T @ effects[:count] for count in (1, 2)]
    for inverse, *ours in zip(np.linalg.inv(covariances), *found, strict=True):
        variance = 1 / np.diag(templates @ inverse @ templates.T)
        np.testing.assert_allclose(ours, [templates @ inverse @ residual * variance, variance], rtol=2e-3)
    densities = [multivariate_normal(cov=each).logpdf(residual) for each in covariances]
    assert float(evidence) == pytest.approx(densities[1] - densities[0], abs=1e-3)


@pytest.mark.parametrize("electrons", [(3, 30), (30, 1000), (1000, 50_000)])
def test_p_single_is_uniform_for_single_scatters_which_keep_the_likelihoods_answer(xenon1t, electrons, coverage):
    events = uniform_source(electrons[0], xenon1t, 1500, electrons, (0, 90))
    table, one = two_site(events, xenon1t), reconstruct(events, xenon1t)
    assert kstest(table.p_single.dropna(), "uniform").statistic < 0.05
    assert 0.03 < (table.p_single < 0.05).mean() < 0.07
    single, names = table.p_single >= 0.05, one.columns.drop("status")
    np.testing.assert_allclose(table[single][names], one[single][names], rtol=1e-3, atol=1e-3)
    assert (table.electrons_2[single] == 0).all()
    of_total = coverage(table, {"total_electrons": events["electrons"]}, "total_electrons", least=0.97)
    assert of_total == pytest.approx(coverage(one, events, "electrons", least=0.97), abs=0.01)


@pytest.mark.parametrize(("electrons", "separation"), [((100, 100), 5.5), ((180, 20), 10)])
def test_nine_in_ten_close_pairs_are_found_and_more_than_by_the_goodness_of_fit(xenon1t, electrons, separation):
    areas, sites = scatters(50, xenon1t, electrons, separation, 600)
    found = scores(two_site(areas, xenon1t), sites, electrons)
    assert found["p_single"] > max(0.9, found["p_value"] + 0.05) and found["miss"] < 3


def test_both_sites_are_covered_at_depth_and_a_given_charge_is_their_sum(xenon1t, coverage):
    events = summed(xenon1t, [-20, 35], [10, -20], [80, 400], 500, depth=60.0)
    table = two_site(events, xenon1t, fiducial_radius=30)
    assert (table.p_single < 1e-6).all() and (table.p_fiducial < 1e-3).all()
    truth = {"x": 35, "y": -20, "r": np.hypot(35, 20), "electrons": 400, "x_2": -20, "y_2": 10, "electrons_2": 80}
    for name in truth:
        assert 0.9 < coverage(table, truth, name) < 0.985, name
    fixed = two_site(events, xenon1t, electrons=480)
    np.testing.assert_allclose(fixed.electrons + fixed.electrons_2, 480, rtol=1e-5)
    assert 0.9 < coverage(fixed, truth, "electrons_2") < 0.985


@pytest.mark.parametrize("fault", [0, 3000])
def test_a_faulty_tube_is_no_second_site_and_hides_none(xenon1t, fault):
    """A dead tube beside the S2, or a hot one far from it."""
    tube = np.hypot(*(np.asarray(xenon1t.tubes.position)[:127] - ([-30, 0] if fault else [8, 3])).T).argmin()
    one, two = (summed(xenon1t, [3, 10], [2, -30], [500, lesser], 100) for lesser in (0, 100))
    for events in (one, two):
        events["area_per_channel"][:, tube] = fault
    one, two = two_site(one, xenon1t), two_site(two, xenon1t)
    assert (one.status == "ok").all() and (one.p_single < 0.05).mean() < 0.12
    assert (two.status == "ok").all() and (two.p_single < 1e-4).all()
    assert np.hypot(two.x_2 - 10, two.y_2 + 30).max() < 1.5 and two.electrons_2.mean() == pytest.approx(100, rel=0.05)


def test_what_two_sites_do_not_fit_has_a_status_and_no_p_single(xenon1t):
    three = summed(xenon1t, [-30, 30, 0], [0, 0, 35], [300, 300, 300], 30)["area_per_channel"]
    table = two_site(np.vstack([three, np.random.default_rng(0).poisson(20, (30, 248))]), xenon1t)
    assert (table.status == "does not fit two S2s").all() and table.p_single.isna().all()


@pytest.mark.parametrize("electrons", [25, 200, 5000])
def test_single_scatters_on_the_measured_light_stay_single_without_a_calibration(xenon1t, real_data, electrons):
    light, random = pd.read_csv(real_data / "kr83m_light.csv"), np.random.default_rng(electrons)
    at = 44 * random.random((400, 1)) ** 0.5 * np.exp(2j * np.pi * random.random((400, 1)))
    distance = abs(at - (light.pmtx + 1j * light.pmty).to_numpy())
    top = sum(light[f"amp{k}"].to_numpy() * np.exp(-distance / light[f"tao{k}"].to_numpy()) for k in "01")
    hits = random.poisson(electrons * np.hstack([14.4 * top / top.sum(axis=1).mean(), np.full((400, 121), 0.07)]))
    pe = hits + random.binomial(hits, 0.15)
    table = two_site(np.maximum(random.normal(pe, 0.35 * pe**0.5), 0), xenon1t)
    assert table.p_single.notna().mean() > 0.95 and (table.p_single < 0.05).mean() < 0.1


def test_a_wider_and_uneven_light_map_does_not_make_bright_single_scatters_double(xenon1t):
    uneven = np.random.default_rng(0).lognormal(0, 0.15, 127).astype("f")
    pattern = replace(xenon1t.pattern, width=1.15 * xenon1t.pattern.width, direct=uneven * xenon1t.pattern.direct)
    table = two_site(scatters(1, replace(xenon1t, pattern=pattern), (5000,), 0, 400)[0], xenon1t)
    assert table.p_single.notna().mean() > 0.95 and (table.p_single < 0.05).mean() < 0.1


def test_the_command_writes_both_sites_and_a_report(xenon1t, tmp_path, capsys):
    np.savez(tmp_path / "events.npz", **summed(xenon1t, [-20, 20], [0, 0], [200, 100], 8))
    output, report = tmp_path / "sites.csv", tmp_path / "report.pdf"
    with pytest.raises(SystemExit, match="0"):
        main(f"reconstruct {tmp_path}/events.npz --method two-site -o {output} --report {report}".split())
    printed = capsys.readouterr().out
    assert "8 ok" in printed and "roughly" not in printed and report.stat().st_size
    np.testing.assert_allclose(pd.read_csv(output, comment="#")[["x", "x_2"]], [[-20, 20]] * 8, atol=1.5)

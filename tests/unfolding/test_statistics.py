import tarfile

import numpy as np
import pytest
import pyunfold
import yaml
from scipy import stats

import jaxtpc
from experiments.gaussians import toy
from jaxtpc.unfolding.fit.statistics import Statistics
from jaxtpc.unfolding.signals.rates import SignalMixture, rate_table
from jaxtpc.unfolding.signals.templates import Templates

EDGES = np.linspace(-2, 2, 9)


@pytest.mark.parametrize(("on", "off"), [(30, 40), (6, 0)])
def test_templates_give_li_and_mas_significance(on, off):
    """A control bin fixes the normalisation: four simulated events for each in the data."""
    bins = np.repeat([0, 1, 0, 1, 1], [10**5, on, 4 * 10**5, off, 10**4])
    process, data = np.repeat([0, 1], [4 * 10**5 + off, 10**4]), np.ones(10**5 + on)
    templates = Templates.of(bins, data, data > 0, np.ones(len(process)), process)
    counts, shares = np.array([on, off]), np.array([0.2, 0.8])
    expected = np.sqrt(stats.power_divergence(counts, shares * counts.sum(), lambda_=0).statistic)
    assert templates.sigmas(best := templates.best(), 1, 0) == pytest.approx(expected, rel=0.01)
    assert best[1][1] == pytest.approx(on - off / 4, rel=0.01)


def mixture(seed, share, shift=0.0, coarse=False):
    """Two signals, judged by a classifier that is miscalibrated and noisy."""
    random, centres = np.random.default_rng(seed), np.array([2.5, -1.0])
    data = np.where(random.random(5000) < share, random.normal(2.5, 0.3, 5000), random.normal(shift, 1, 5000))
    x = np.concatenate([data, random.normal(size=3000), *random.normal(centres[:, None], 0.3, (2, 300))])
    log_ratios = 0.6 * (x[:, None] ** 2 / 2 - (x[:, None] - centres) ** 2 / 0.3) + random.normal(0.5, 0.3, (len(x), 2))
    process = np.repeat([0, 1, 2], [3000, 300, 300])
    statistics = Statistics.of(x[:, None], 1, np.ones(5000), 1.0 * (process == 0))
    given = SignalMixture(
        (x[:, None] > [1, 9]) - 0.5 if coarse else log_ratios,
        x[:, None],
        statistics,
        np.ones(5000),
        np.ones(5000, bool),
        random.uniform(1, 2, 3600),
        process,
    )
    return rate_table(given, given.rates(), ["present", "absent"])


def test_rates_cover_with_a_poor_classifier_and_little_simulation():
    tables = [mixture(seed, 0.03) for seed in range(24)]
    present = np.array([table.loc["present", ["share", "share_low", "share_high"]] for table in tables])
    assert present[:, 0].mean() == pytest.approx(0.03, abs=0.002)
    assert ((present[:, 1] < 0.03) & (present[:, 2] > 0.03)).sum() >= 21
    assert np.ptp(present[:, 1:], axis=1).mean() == pytest.approx(3.92 * present[:, 0].std(), rel=0.3)
    assert max(table.global_significance["absent"] for table in tables) < 3


@pytest.mark.parametrize("coarse", [False, True])
def test_a_wrong_generation_is_not_taken_for_a_signal(coarse):
    table = mixture(0, 0, shift=0.4, coarse=coarse)
    assert table.fit_p_value.max() < 1e-3 and table.significance.max() < 3 and table.share.max() < 0.01


def test_a_histogram_and_its_covariance_at_each_scale(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    values = np.append(random.normal(size=2000), [np.nan, 2])
    table = {"weight": np.ones(2002), "weight_lumi": np.full(2002, 1.02)}
    table |= {f"weight_{i}": random.poisson(1, 2002) for i in range(400)}
    counts = np.histogram(values, EDGES)[0]
    events, shape, cross_section = (
        jaxtpc.histogram(table, values, EDGES, scale, 50) for scale in ("events", "shape", "cross_section")
    )
    np.testing.assert_array_equal([events.values, events.effective_events], [counts] * 2)
    np.testing.assert_allclose(np.diag(events.covariances["statistical"]), counts, rtol=0.25)
    np.testing.assert_allclose(events.covariances["lumi"], np.outer(counts, counts) * 0.02**2)
    np.testing.assert_allclose(shape.values, np.histogram(values, EDGES, density=True)[0])
    np.testing.assert_allclose([shape.covariance.sum(axis=0), shape.covariances["lumi"][0]], 0, atol=1e-12)
    np.testing.assert_allclose(cross_section.table()[["value", "error"]].T, np.array([counts, events.errors]) / 25)
    paired = jaxtpc.histogram({"weight": [2], "weight_0": [1], "weight_JES_Up": [5], "weight_JES_Down": [1]}, [0], 1)
    assert np.isnan(paired.errors).all() and paired.covariances == {"JES": 4}

    shifts = {"weight": [2], "weight_data_hessian_0": [5], "weight_data_hessian_1": [-2]}
    assert jaxtpc.histogram(shifts, [0], 1).errors == [5]

    monkeypatch.chdir(tmp_path)
    jaxtpc.to_hepdata("out.tar.gz", {"m": cross_section}, {"m": "GeV"})
    with tarfile.open("out.tar.gz") as archive:
        measured = yaml.safe_load(archive.extractfile("table_1.yaml"))["dependent_variables"][0]
    assert measured["header"]["units"] == "pb/GeV" and [path.name for path in tmp_path.iterdir()] == ["out.tar.gz"]
    np.testing.assert_allclose([row["value"] for row in measured["values"]], cross_section.values, rtol=1e-4)
    assert [error["label"] for error in measured["values"][0]["errors"]] == ["statistical", "lumi"]


def test_ibu_equals_pyunfold():
    given, gen, _ = toy("efficiency", 0, 20_000)
    gen, data, sim = np.clip(gen, -2, 2), np.clip(given["data"], -2, 2), given["sim"]
    sim = sim._replace(values=np.clip(sim.values, -2, 2))
    ours = jaxtpc.ibu(data, sim, gen, EDGES, iterations=4)
    counts, made = np.histogram(data, EDGES)[0], np.histogram(gen, EDGES)[0]
    response = np.histogram2d(sim.values[sim.passes], gen[sim.passes], [EDGES] * 2)[0] / made

    def theirs(counts):
        detector = response, 0 * response, response.sum(axis=0), np.zeros(8)
        settings = {"prior": made / made.sum(), "ts_stopping": 0, "max_iter": 4}
        return pyunfold.iterative_unfold(counts, np.sqrt(counts), *detector, **settings)["unfolded"]

    np.testing.assert_allclose(ours.values, theirs(counts), rtol=1e-8)
    shifts = np.array([theirs(counts + step) - theirs(counts) for step in 1e-3 * np.diag(np.sqrt(counts))]) / 1e-3
    np.testing.assert_allclose(ours.covariances["data"], shifts.T @ shifts, rtol=1e-3, atol=0.1)


def test_ibus_errors_are_the_scatter_between_experiments():
    found = [jaxtpc.ibu(**toy("background", seed, 4000)[0], bins=EDGES[2:]) for seed in range(100)]
    scatter = np.std([each.values for each in found], axis=0)
    np.testing.assert_allclose(np.mean([each.errors for each in found], axis=0), scatter, rtol=0.2)


def test_ibu_unfolds_what_migrates_in_from_beyond_its_bins():
    given, _, _ = toy("plain", 0, 200_000)
    expected = 200_000 * np.diff(stats.norm(0.3, 0.8).cdf(EDGES[2:]))
    np.testing.assert_allclose(jaxtpc.ibu(**given, bins=EDGES[2:], iterations=10).values[:-1], expected[:-1], rtol=0.04)

"""Histograms, their sources of uncertainty, tests, fits and exports: on given weights, with no training."""

import re
import tarfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

import jaxtpc
from jaxtpc import InputError, histogram

pytestmark = pytest.mark.filterwarnings("ignore:jsonschema")
EDGES = np.linspace(-2, 2, 5)


def one_bin(**factors):
    table = {"weight": 1, "weight_0": 1, "weight_1": 1} | {f"weight_{name}": each for name, each in factors.items()}
    return histogram({name: np.full(1000, float(each)) for name, each in table.items()}, np.zeros(1000), [-1, 1])


@pytest.fixture(scope="module")
def events():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 3000))
    table = {"weight": np.ones(3000)} | {f"weight_{i}": random.poisson(1, 3000) for i in range(300)}
    table |= {"weight_jes_up": 1 + 0.05 * x, "weight_jes_down": 1 - 0.03 * x, "weight_tune": 1 + 0.02 * y}
    return pd.DataFrame(table), x, y


@pytest.mark.parametrize(
    ("up", "down", "error", "asymmetric"),
    [(1.10, 1.09, 95, [0, 100]), (0.88, 0.85, 135, [150, 0]), (1.10, 0.94, 80, [60, 100]), (0.9, 1.1, 100, [100, 100])],
)
def test_a_pair_keeps_its_sides(up, down, error, asymmetric):
    found = one_bin(jer_Up=up, jer_Down=down)
    np.testing.assert_allclose([*found.errors, *found.asymmetric_errors.ravel()], [error, *asymmetric], atol=1e-6)
    np.testing.assert_allclose(found.shifts["jer"].ravel(), [1000 * (down - 1), 1000 * (up - 1)])


def test_each_kind_has_its_rule():
    factors = np.random.default_rng(0).normal(1, 0.03, 60)
    sizes = {"replica": factors.std(ddof=1), "hessian": np.linalg.norm(factors - 1), "envelope": abs(factors - 1).max()}
    for kind, size in sizes.items():
        found = one_bin(**{f"pdf_{kind}_{i}": each for i, each in enumerate(factors)})
        assert list(found.covariances) == ["statistical", "pdf"] and found.errors == pytest.approx(1000 * size)
    assert len(one_bin(**{f"np{i}": 1.01 for i in range(20)}).covariances) == 21
    with pytest.raises(InputError, match="which kind"):
        one_bin(**{f"pdf_{i}": each for i, each in enumerate(factors)})


def test_dimensions_objects_means_and_ratios(events):
    table, x, y = events
    for given in (np.column_stack([x, y]), [x, y], pd.DataFrame({"x": x, "y": y})):
        found = histogram(table, given, [EDGES, EDGES[1:]], "shape")
        np.testing.assert_allclose(found.values, np.histogramdd([x, y], [EDGES, EDGES[1:]], density=True)[0])
    assert found.covariance.shape == (12, 12) and found.table().low_1.tolist()[:4] == [-1, 0, 1, -1]

    once, twice = histogram(table, x, EDGES), histogram(table, [[each, each] for each in x], EDGES)
    np.testing.assert_allclose(twice.covariance, 4 * once.covariance)
    np.testing.assert_allclose(twice.effective_events, once.values)
    flat = histogram(table, np.repeat(x, 2), EDGES, event=np.repeat(np.arange(3000), 2))
    np.testing.assert_allclose(flat.values, twice.values)

    mean = histogram(table, x, EDGES, mean_of=y)
    expected, spread = (stats.binned_statistic(x, y, each, EDGES)[0] for each in ("mean", "std"))
    np.testing.assert_allclose(mean.values, expected)
    np.testing.assert_allclose(mean.table().error_statistical, spread / np.sqrt(once.values), rtol=0.15)
    share = histogram(table, np.where(y > 0, x, np.nan), EDGES) / once
    binomial = np.sqrt(share.values * (1 - share.values) / once.values)
    np.testing.assert_allclose(share.table().error_statistical, binomial, rtol=0.15)

    bootstraps = table.filter(regex=r"weight(_\d+)?$")
    across = histogram(bootstraps, x, EDGES).covariance_with(histogram(bootstraps, x + y, EDGES))
    assert np.corrcoef(across.ravel(), np.histogram2d(x, x + y, [EDGES] * 2)[0].ravel())[0, 1] > 0.93
    with pytest.raises(InputError, match="same whole table"):
        once / histogram(2 * table, x, EDGES)


def test_hist_and_mplhep_take_a_histogram(events):
    import hist
    import mplhep
    from matplotlib.figure import Figure

    table, x, y = events
    found, (first, second) = histogram(table, x, EDGES), Figure().subplots(2)
    [drawn] = mplhep.histplot(found, ax=first, histtype="errorbar")
    np.testing.assert_allclose(np.ptp(drawn.errorbar[2][0].get_segments(), axis=1)[:, 1], 2 * found.errors)
    plane = histogram(table, [x, y], [EDGES, 3])
    np.testing.assert_allclose(mplhep.hist2dplot(plane, ax=second, cbar=False).pcolormesh.get_array().T, plane.values)
    np.testing.assert_allclose(hist.Hist(plane).variances(), plane.errors**2)
    assert type(found.values * 2) is np.ndarray and isinstance(found.values.sum(), float)


def gaussian_result(values, shifts, kind, scale="events"):
    """A row for each bin."""
    table = {"weight": values} | {f"weight_{kind}{i}": values + shift for i, shift in enumerate(shifts)}
    return histogram(table, np.arange(len(values)), np.arange(len(values) + 1), scale)


def test_a_known_covariance_gives_the_usual_chi2_and_least_squares():
    random = np.random.default_rng(0)
    shifts, own, x = random.normal(size=(9, 6)), random.uniform(1, 2, 6), np.arange(6.0)
    values, covariance = 100 + 2 * x + random.normal(size=9) @ shifts, shifts.T @ shifts + np.diag(own)
    found, residuals = gaussian_result(values, shifts, "data_hessian_"), values - 100 - 2 * x
    chi2 = residuals @ np.linalg.solve(covariance, residuals)
    assert found.compare(100 + 2 * x, own)[:3] == pytest.approx((chi2, 6, stats.chi2.sf(chi2, 6)))

    design = np.column_stack([np.ones(6), x])
    expected = np.linalg.inv(design.T @ np.linalg.solve(covariance, design))
    for model in (lambda p: p["a"] + p["b"] * jnp.arange(6.0), lambda p: np.polyval([p["b"], float(p["a"])], x)):
        fit = found.fit(model, {"a": 90, "b": 0}, own)
        np.testing.assert_allclose(fit.values, expected @ design.T @ np.linalg.solve(covariance, values), rtol=1e-5)
        np.testing.assert_allclose(fit.covariance, expected, rtol=1e-5)
    assert fit.comparison.dof == 4 and np.ptp(fit.interval(), axis=1) == pytest.approx(2 * 1.96 * fit.errors, rel=1e-3)
    with pytest.raises(InputError, match="do not determine"):
        found.fit(lambda p: np.full(6, float(p[0] + p[1])), [1, 1])
    with pytest.raises(InputError, match="has the shape"):
        found.compare(x[1:])

    shape = gaussian_result(values, shifts, "data_hessian_", "shape").compare(100 + 2 * x)
    free = found.fit(lambda size: float(size) * (100 + 2 * x), 1.0).comparison
    assert shape.dof == 5 and shape.chi2 == pytest.approx(free.chi2, rel=0.1)
    assert gaussian_result(values, shifts[:2], "data_hessian_").compare(100 + 2 * x).p_value == 0


@pytest.mark.parametrize(("replicas", "bins", "scale"), [(10, 25, "events"), (20, 18, "shape"), (25, 8, "events")])
def test_few_replicas_keep_the_size_of_the_test_and_its_power(replicas, bins, scale):
    random, x = np.random.default_rng(0), np.linspace(-1, 1, bins)
    root = np.linalg.cholesky(0.6 ** abs(np.subtract.outer(*[np.arange(bins)] * 2)))
    p_values = []
    for _ in range(150):
        noise, *shifts = random.normal(size=(1 + replicas, bins)) @ root.T
        found = gaussian_result(1000 + noise, shifts, "", scale)
        p_values.append([found.compare(1000 + slope * x).p_value for slope in (0, 6)])
    true, wrong = np.transpose(p_values)
    assert (true < 0.05).mean() < 0.1 and 0.35 < np.median(true) < 0.7 and (wrong < 0.05).mean() > 0.9


def test_a_predictions_own_statistics_count(events):
    table, x, _ = events
    found, few = histogram(table[["weight", *table.columns[1:301]]], x, EDGES), x[:300] + 0.1
    counts = np.histogram(few, EDGES)[0]
    compared = found.compare(histogram({"weight": np.full(300, 10.0)}, few, EDGES))
    assert compared.chi2 == pytest.approx(
        ((found.values - 10 * counts) ** 2 / (found.values + 100 * counts)).sum(), 0.1
    )


def test_a_mean_or_a_ratio_with_no_error_is_neither_skipped_nor_published(events, tmp_path):
    table, x, y = events
    edges = [-9, 0, np.sort(x)[-1] - 1e-9, 9]  # the last bin holds one event, which some replicas drop
    means = [histogram(each, x, edges, mean_of=y) for each in (table, table + 0.37)]
    ratio = histogram(table + 0.37, np.where(y > y[x.argmax()], x, np.nan), edges) / histogram(table + 0.37, x, edges)
    for found in [*means, ratio]:
        assert found.lacks_error.tolist() == [False, False, True]
        with pytest.raises(InputError, match="to 9 rests on too few events"):
            found.compare(found.values + np.array([0, 0, 0.5]))
        compared = found.compare(found.values + np.array([0, 0, np.nan]))
        assert (compared.dof, compared.p_value) == (2, 1) and "left out: 1" in str(compared)
    with pytest.warns(UserWarning, match="1 of its bins have no error"):
        jaxtpc.to_hepdata(tmp_path / "out.tar.gz", {"x": means[0]})
    with tarfile.open(tmp_path / "out.tar.gz") as archive:
        rows = yaml.safe_load(archive.extractfile("table_1.yaml"))["dependent_variables"][0]["values"]
    assert rows[2] == {"value": "-"} and rows[1]["errors"][0]["symerror"] > 0


def test_a_submission_reads_back_the_same(events, tmp_path):
    table, x, y = events
    line = histogram(table, 3096.9 + x / 1e4, 3096.9 + EDGES / 1e4, "cross_section", 50)
    others = {("x", "y"): histogram(table, [x, y], [2, [-np.inf, 0, np.inf]])}
    others["x", "z"] = histogram(table, x, [-9, -8, 0], mean_of=y)
    jaxtpc.to_hepdata(tmp_path / "out.tar.gz", {"m": line} | others, {"m": "MeV"})  # which validates it
    with tarfile.open(tmp_path / "out.tar.gz") as archive:
        values, matrices, plane, mean = (
            yaml.safe_load(archive.extractfile(f"table_{name}.yaml")) for name in (1, "1,_covariance", 2, 3)
        )
    rows = values["dependent_variables"][0]["values"]
    assert [each["low"] for each in values["independent_variables"][0]["values"]] == line.edges[:-1].tolist()
    np.testing.assert_allclose([row["value"] for row in rows], line.values, rtol=1e-15)
    total = [each["value"] for each in matrices["dependent_variables"][0]["values"]]
    np.testing.assert_allclose(total, line.covariance.ravel(), rtol=1e-15)
    jes, tune = ([row["errors"][i] for row in rows] for i in (1, 2))
    sides = np.array([[each["asymerror"][side] for each in jes] for side in ("minus", "plus")])
    for name, shift in {"jes": (sides[1] - sides[0]) / 2, "tune": [each["symerror"] for each in tune]}.items():
        np.testing.assert_allclose(np.outer(shift, shift), line.covariances[name])
    assert len(plane["independent_variables"]) == 2 and mean["dependent_variables"][0]["values"][0]["value"] == "-"


def test_the_manuals_recipe_gives_the_errors_of_a_release(events, tmp_path, monkeypatch):
    table, x, y = events
    kinds = ["mc", "seed", "pdf_replica", "as_hessian", "scale_envelope"]
    more = {f"weight_{kind}_{i}": 1 + 0.02 * np.sin(k + i + x) for k, kind in enumerate(kinds) for i in range(3)}
    table = table.assign(**more, weight_jer_up=1.1, weight_jer_down=1.05).mul(y > -1, axis=0)
    monkeypatch.chdir(tmp_path)
    jaxtpc.release("release.parquet", table, {"x": x, "weight_old": y})
    page, names = (Path(__file__).parents[2] / "docs/publishing.md").read_text(), {}
    exec(re.search(r"```python\n(import pandas as pd\n.*?)```", page, re.DOTALL)[1], names)
    expected, released = histogram(table, x, names["edges"]), pd.read_parquet("release.parquet")
    assert len(released) == (y > -1).sum()
    np.testing.assert_allclose([names["values"], names["errors"]], [expected.values, expected.errors], rtol=1e-6)
    np.testing.assert_allclose(histogram(released, released.x, names["edges"]).errors, expected.errors, rtol=1e-6)


def test_supported_bins_are_as_wide_as_the_resolution_and_the_statistics_ask(events):
    table, x, y = events
    table, uniform = table.iloc[:, :101], stats.norm.cdf(x)
    assert len(jaxtpc.supported_bins(table, uniform, precision=0.05)) - 1 in (6, 7)  # of 400 events or more
    edges = jaxtpc.supported_bins(table, uniform, 1000 * (uniform + 0.1 * y), precision=1)
    assert np.median(np.diff(edges)) == pytest.approx(0.15, abs=0.04)  # half stay in a bin of 1.47 resolutions

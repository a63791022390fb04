import numpy as np
import pytest
from scipy import sparse, stats

from experiments.hard_unfoldings import CASES, scores
from jaxtpc.unfolding.checks.agreement import AgreementTest
from jaxtpc.unfolding.checks.boxes import BoxSearch
from jaxtpc.unfolding.checks.support import excesses, unsupported_regions
from jaxtpc.unfolding.fit.basis import Basis
from jaxtpc.unfolding.fit.design import BLOCK
from jaxtpc.unfolding.fit.posterior import fit
from jaxtpc.unfolding.fit.prior import Prior
from jaxtpc.unfolding.fit.statistics import Statistics
from jaxtpc.unfolding.samples import sample_of


def fitted(data, sim, gen, weights=None):
    """The fit alone, with no network: its weights, and its test's p-value."""
    observed, weights = np.ones(len(data)), np.ones(len(gen)) if weights is None else weights
    weights = weights * len(data) / weights.sum()
    statistics = Statistics.of(np.concatenate([data, sim]), data.shape[1], observed, weights)
    basis = Basis.learn(gen, gen.shape[1], 16).with_pairs(gen, lambda: weights)
    terms = basis.terms(gen)
    prior = Prior.of(basis, np.outer([1, 1, 0], terms.hat_totals(weights)), 1, len(data))
    posterior = fit(statistics, terms, prior, observed, weights, 0 * weights, optimises_prior=True)
    weights = weights * np.exp(posterior.log_factor)
    return weights, AgreementTest.of(statistics, posterior.linearised.noise, posterior)(observed, weights).p_value


def written_out(design, x, curves):
    """The terms of three curves with their pairs, or the statistics of two curves and a third feature."""
    dense = [x[:, [0, 0, 1]] * x[:, [1, 2, 2]], x, (x**2 - 1) / 2, np.ones(len(x))] if curves == 3 else [x[:, 2]]
    return np.column_stack([sparse.vstack(design.hats).toarray(), *dense])


def test_a_design_is_its_dense_matrix():
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(BLOCK + 500, 3)), random.normal(size=BLOCK + 500)
    local = Basis.learn(x, 3, 8).with_local_curves(x, (x[:, :2] > 1).all(axis=1))
    first, second = local.with_pairs(x, lambda: weights).terms(x), Basis.learn(x**3, 2, 5).statistics(x**3)
    dense = [written_out(first, local.standard(x), 3), written_out(second, Basis.learn(x**3, 2, 5).standard(x**3), 2)]
    assert len(local.envelopes) == 2 and np.allclose(dense[1][:, :12].sum(axis=1), 2)
    for other, matrix in zip((first, second), dense, strict=True):
        np.testing.assert_allclose(first.crossed(weights, other), dense[0].T * weights @ matrix, atol=0.01)
        columns, coefficients = random.normal(size=(len(x), 2)), random.normal(size=(matrix.shape[1], 2))
        np.testing.assert_allclose(other.totals(columns, weights), matrix.T * weights @ columns, atol=0.01)
        np.testing.assert_allclose(other.times(coefficients), matrix @ coefficients, atol=1e-4)
        np.testing.assert_allclose(other.sizes(weights), abs(weights) @ abs(matrix), rtol=1e-4)


def test_the_fit_finds_the_moments_that_the_blur_hides():
    random, covariance = np.random.default_rng(0), np.array([[0.7, 0.3], [0.3, 0.9]])
    truth, gen = random.multivariate_normal([0.3, 0], covariance, 20_000), random.normal(size=(40_000, 2))
    weights, p_value = fitted(random.normal(truth, 0.8), random.normal(gen, 0.8), gen)
    np.testing.assert_allclose(np.cov(gen.T, aweights=weights), covariance, atol=0.04)
    assert np.average(gen[:, 0], weights=weights) == pytest.approx(0.3, abs=0.02) and p_value > 0.01


def test_the_fit_does_not_depend_on_the_number_of_cores(monkeypatch):
    (truth, gen), results = np.random.default_rng(0).normal(size=(2, 2 * BLOCK + 500, 2)), []
    for cores in (1, 3):
        for module in ("blocks", "devices"):
            monkeypatch.setattr(f"jaxtpc.parallel.{module}.cores", lambda cores=cores: cores)
        results.append(fitted(truth + 0.1, gen, gen))
    np.testing.assert_equal(*results)


def test_the_p_value_is_honest_after_a_fit():
    def p_value(seed):
        random = np.random.default_rng(seed)
        truth, gen = random.normal(0.3, 0.8, (2000, 1)), random.normal(size=(3000, 1))
        return fitted(random.normal(truth, 0.4), random.normal(gen, 0.4), gen, random.uniform(0.2, 1, 3000))[1]

    found = np.array([p_value(seed) for seed in range(100)])
    assert (found < 0.05).sum() <= 8 and (found < 0.5).sum() >= 20


def test_a_wrong_resolution_between_two_measurements_disagrees():
    random = np.random.default_rng(0)
    truth, gen = random.normal(size=(2, 5000, 1))
    assert fitted(random.normal(truth, [0.34, 0.34]), random.normal(gen, [0.4, 0.4]), gen)[1] < 1e-4


@pytest.mark.parametrize("fault", ["none", "pair", "tail", "peak"])
def test_the_test_sees_one_fault_among_many_features(fault):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(30_000, 20)), random.normal(0.5, 0.3, 20_000)
    if fault == "pair":
        x[:10_000, 17] = 0.1 * x[:10_000, 4] + 0.995 * x[:10_000, 17]
    x[:200, 9] = {"tail": np.where(np.arange(200) < 50, 3.4, x[:200, 9]), "peak": 1.8}.get(fault, x[:200, 9])
    observed, weights = np.ones(10_000), weights * 10_000 / weights.sum()
    statistics = Statistics.of(x, 20, observed, weights)
    p_value = AgreementTest.of(statistics, statistics.noise(observed, weights))(observed, weights).p_value
    assert p_value > 0.05 if fault == "none" else p_value < 1e-3


def regions(data, sim):
    search, observed = BoxSearch.of(sample_of(data), sample_of(sim)), np.ones(len(data))
    prior = np.full(len(sim), len(data) / len(sim))
    return unsupported_regions(
        search, excesses(search, np.concatenate([data, sim]), observed, prior)[1], observed, prior, prior
    )


def test_a_cluster_that_the_simulation_lacks_is_located():
    random = np.random.default_rng(0)
    plain, sim = (random.normal(size=(count, 3)) for count in (5000, 20_000))
    data = np.concatenate([plain, random.normal([1, -1, 0], [0.1, 0.1, 1], (200, 3))])
    found = regions(data, sim).groupby("cause").first()
    assert {"unmatched", "excess"} <= set(found.index) and (found.data > 100).all() and (found.prior < 50).all()
    counts, shares = np.array([found.data["unmatched"], found.effective_events["unmatched"]]), np.array([52, 200]) / 252
    deviance = stats.power_divergence(counts, shares * counts.sum(), lambda_=0).statistic
    assert found.significance["unmatched"] == pytest.approx(np.sqrt(deviance))


def test_a_hole_in_the_data_is_located():
    data, sim = np.random.default_rng(0).normal(size=(2, 8000, 3))
    [hole] = regions(data[(abs(data[:, :2]) > 0.25).any(axis=1)], sim).itertuples()
    assert hole.cause == "unmatched" and hole.significance < -10 and hole.data < 0.2 * hole.prior


def test_no_box_is_named_in_noise_of_many_features():
    random = np.random.default_rng(0)
    assert all(regions(random.normal(size=(3000, 12)), random.normal(size=(2000, 12))).empty for _ in range(15))


@pytest.mark.parametrize(("name", "most"), [("peak", 0.12), ("weighted tail", 0.17)])
def test_the_default_errors_cover(name, most):
    miss, pull, cover, disagree = scores(CASES[name]._replace(events=6300, simulated=10_000), range(4))
    assert miss < most and 0.4 < pull < 1.4 and cover >= 0.85 and not disagree

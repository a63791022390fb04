from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy.special import owens_t
from scipy.stats import gamma, norm, truncnorm

from experiments import bolfi as study
from jaxtpc import InputError, bolfi, on_host
from jaxtpc.inference.bolfi.acquisition import log_acceptance_variance
from jaxtpc.inference.bolfi.calibration import undercovers
from jaxtpc.inference.evidence import Evidence
from tests.checks import assert_close

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 6)
BOX = [dist.Uniform(-5, 5)] * 2


def noisy(key, theta):
    return theta + 0.3 * jax.random.normal(key, theta.shape)


@pytest.mark.slow
def test_many_parameters_against_their_bounds_mix_well():
    observed = np.linspace(-1.2, 1.2, 6)
    runs = [bolfi(key, noisy, dist.Uniform(-np.ones(6), 1), observed, acquisition="max-variance") for key in KEYS]
    exact = truncnorm((-1 - observed) / 0.3, (1 - observed) / 0.3, observed, 0.3)
    assert_close(np.mean([run.mean() for run in runs], axis=0), exact.mean(), atol=0.08)
    sd = np.mean([run.sd() for run in runs], axis=0)
    assert_close((sd + sd[::-1]) / 2, exact.std(), rtol=0.25)  # the problem is symmetric
    assert {run.status for run in runs} == {"ok"}


@pytest.mark.parametrize(("gap", "variance"), [(0.0, 1.0), (-1.5, 0.01), (2.0, 30.0)])
def test_the_variance_of_the_acceptance_is_owens(gap, variance):
    a, b = gap / (0.5 + variance) ** 0.5, (0.5 / (0.5 + 2 * variance)) ** 0.5
    exact = norm.cdf(a) * norm.sf(a) - 2 * owens_t(a, b)
    assert np.exp(log_acceptance_variance(gap, 0.0, variance, 0.5)) == pytest.approx(exact, rel=1e-4)


def test_a_given_discrepancy_is_calibrated_too():
    keys = jax.random.split(KEY, 10)
    runs = jax.vmap(lambda key: bolfi(key, noisy, BOX, jnp.array([1.0, -2.0]), discrepancy="euclidean"))(keys)
    assert runs.hpd().shape == (10, 2, 2)
    assert_close(runs.mean().mean(0), [1, -2], atol=0.06)
    assert 0.27 < np.median(runs.sd()) < 0.39


def runs_on_host(simulator, observed, count=4):
    """Any simulator of two summaries then shares its compiled programs with the others, and with `AskTell`."""
    return [bolfi(seed, on_host(simulator, progress=False), BOX, np.array(observed)) for seed in range(count)]


def moments(runs):
    assert {run.status for run in runs} == {"ok"}
    return np.mean([run.mean() for run in runs], axis=0), np.mean([run.sd() for run in runs], axis=0)


def test_counts_whose_means_span_decades():
    """With a flat prior on its logarithm, a Poisson rate has a gamma posterior."""
    mean, sd = moments(runs_on_host(lambda generator, theta: generator.poisson(np.exp(theta + 2)), [2, 300]))
    exact = np.log(gamma.ppf((np.arange(5000)[:, None] + 0.5) / 5000, [2, 300])) - 2
    assert_close((mean - exact.mean(axis=0)) / exact.std(axis=0), 0, atol=0.3)
    assert_close(sd, exact.std(axis=0), rtol=0.2)


def test_a_parameter_that_sets_only_the_noise():
    mean, sd = moments(runs_on_host(lambda generator, t: generator.normal(t[0], np.exp(t[1] / 5), 2), [0.0, 1.0]))
    grid = np.mgrid[-5:5:300j, -5:5:300j].reshape(2, -1)
    density = norm.pdf([[0], [1]], grid[0], np.exp(grid[1] / 5)).prod(axis=0)
    exact_sd = np.diag(np.cov(grid, aweights=density)) ** 0.5
    assert_close((mean - np.average(grid, axis=1, weights=density)) / exact_sd, 0, atol=0.25)
    assert_close(sd, exact_sd, rtol=0.2)


def test_a_region_that_always_fails_gets_no_mass_and_random_failures_change_nothing():
    def simulator(generator, theta):
        return None if theta[0] > 0 or generator.random() < 0.3 else generator.normal(theta)

    runs = runs_on_host(simulator, [0.0, 1.0])
    mean, sd = moments(runs)
    assert np.mean([run.samples[:, 0] > 0 for run in runs]) < 0.05
    assert_close([mean, sd], [[-((2 / np.pi) ** 0.5), 1], [(1 - 2 / np.pi) ** 0.5, 1]], atol=0.2)


@pytest.mark.parametrize(("power", "fails"), [(0.5, False), (1.0, False), (3.0, True)])
def test_the_check_finds_a_likelihood_that_is_too_narrow(power, fails):
    random = np.random.default_rng(0)
    theta = jnp.asarray(random.normal(0, 2, (300, 2)), float)
    evidence = Evidence.of(theta, jnp.asarray(random.normal(theta), float), jnp.zeros(300))
    exact = SimpleNamespace(
        near=jnp.ones(300), leave_one_out_loss=lambda row: lambda at: ((at - evidence.summary[row]) ** 2).sum() / 2
    )
    assert jax.jit(lambda: undercovers(exact, evidence, power))() == fails


@pytest.mark.slow
@pytest.mark.parametrize("name", study.CASES)
def test_posteriors_of_counts_and_uneven_noise_are_the_exact_ones(name):
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        runs = study.runs_of(study.CASES[name], 12, seed=7)
    assert (runs.status == "ok").mean() > 0.9 and 0.9 < runs.covers.mean() < 0.99
    assert ((abs(runs["shift"]) < 1.5) & (abs(np.log(runs.width)) < np.log(1.8))).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"prior": [0, 1]}, "NumPyro"),
        ({"observed": [1.0, np.nan]}, "value 1 of the observed"),
        ({"observed": [1.0, 2.0, 3.0]}, "gives 2 values"),
        ({"max_simulations": 10}, "at least 30"),
        ({"discrepancy": "braycurtis"}, "did you mean 'bray-curtis'"),
        ({"preset": "elfi"}, "unknown preset"),
        ({"acquisition": "maxvar"}, "unknown acquisition"),
        ({"summary": lambda data: np.asarray(data)}, "use jaxtpc.on_host or AskTell"),
    ],
)
def test_bad_input_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        bolfi(KEY, noisy, **{"prior": BOX, "observed": [1.0, 2.0], **change})

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy.special import owens_t
from scipy.stats import norm, truncnorm

from jaxtpc import InputError, bolfi
from jaxtpc.inference.bolfi.acquisition import log_acceptance_variance
from tests.checks import assert_close

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 6)
BOX = [dist.Uniform(-5, 5)] * 2


def noisy(key, theta):
    return theta + 0.3 * jax.random.normal(key, theta.shape)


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

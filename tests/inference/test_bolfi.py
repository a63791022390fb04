import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

from jaxtpc import InputError, bolfi

KEY = jax.random.key(0)
BOX = [dist.Uniform(-5, 5)] * 2


def noisy(key, theta):
    return theta + 0.3 * jax.random.normal(key, (2,))


def test_a_conjugate_posterior_is_found_in_any_units_with_failures_and_a_constant():
    units, noise = np.array([1e-4, 1e3]), np.array([[0.25, 0.2], [0.2, 0.25]])
    traces = []

    def simulator(key, theta):
        traces.append(1)
        draw_key, fail_key = jax.random.split(key)
        draw = theta + units * jax.random.multivariate_normal(draw_key, jnp.zeros(2), noise)
        return jnp.where(jax.random.uniform(fail_key) < 0.1, jnp.nan, jnp.append(draw, 7.0))

    covariance = np.linalg.inv(np.eye(2) + np.linalg.inv(noise))
    runs = [bolfi(jax.random.key(seed), simulator, dist.Normal(0, units), [*units, 7.0]) for seed in range(12)]
    assert len(traces) == 1
    mean = covariance @ np.linalg.solve(noise, np.ones(2))
    np.testing.assert_allclose(np.mean([run.mean() for run in runs], 0) / units, mean, atol=0.04)
    np.testing.assert_allclose(np.mean([run.sd() for run in runs], 0) / units, np.diag(covariance) ** 0.5, rtol=0.07)
    assert all(run.simulations == 300 and 10 < run.failures < 55 for run in runs)
    assert all(run.r_hat.max() < 1.05 and run.ess.min() > 300 for run in runs)


def test_a_posterior_far_narrower_than_its_prior_is_found_in_both_modes():
    posterior = bolfi(KEY, lambda key, x: x**2 + 0.02 * jax.random.normal(key, (1,)), dist.Uniform(-3, 3), 4.0)
    assert abs(posterior.samples).mean() == pytest.approx(2, abs=0.003)
    assert abs(posterior.samples).std() == pytest.approx(0.005, rel=0.3)
    assert (posterior.samples > 0).mean() == pytest.approx(0.5, abs=0.15)


def test_an_integer_prior_gives_integers():
    with jax.enable_x64(True):
        posterior = jax.device_get(
            bolfi(KEY, lambda key, n: jax.random.binomial(key, n[0], 0.5), dist.Poisson(20.0), 9)
        )
    assert (posterior.samples % 1 == 0).all()
    assert posterior.mean()[0] == pytest.approx(19, abs=0.7)  # 9 + Poisson(10)
    assert posterior.sd()[0] == pytest.approx(10**0.5, rel=0.2)


def test_a_given_discrepancy_is_calibrated_too():
    keys = jax.random.split(KEY, 16)
    runs = jax.vmap(lambda key: bolfi(key, noisy, BOX, jnp.array([1.0, -2.0]), discrepancy="euclidean"))(keys)
    assert runs.hpd().shape == (16, 2, 2)
    np.testing.assert_allclose(runs.mean().mean(0), [1, -2], atol=0.06)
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
    ],
)
def test_bad_input_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        bolfi(KEY, noisy, **{"prior": BOX, "observed": [1.0, 2.0], **change})

"""Inputs on which other packages go wrong, for both methods with their default settings."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

from jaxtpc import abc_pmc, bolfi

KEY = jax.random.key(0)
pytestmark = pytest.mark.parametrize("method", [bolfi, abc_pmc])


def test_a_conjugate_posterior_is_found_in_any_units_with_failures_and_a_constant(method):
    units, noise = np.array([1e-4, 1e3]), np.array([[0.25, 0.2], [0.2, 0.25]])

    def simulator(key, theta):
        draw_key, fail_key = jax.random.split(key)
        draw = theta + units * jax.random.multivariate_normal(draw_key, jnp.zeros(2), noise)
        return jnp.where(jax.random.uniform(fail_key) < 0.1, jnp.nan, jnp.append(draw, 7.0))

    covariance = np.linalg.inv(np.eye(2) + np.linalg.inv(noise))
    runs = [method(jax.random.key(seed), simulator, dist.Normal(0, units), [*units, 7.0]) for seed in range(12)]
    mean = covariance @ np.linalg.solve(noise, np.ones(2))
    np.testing.assert_allclose(np.mean([run.mean() for run in runs], 0) / units, mean, atol=0.06)
    np.testing.assert_allclose(np.mean([run.sd() for run in runs], 0) / units, np.diag(covariance) ** 0.5, rtol=0.07)
    assert np.mean([run.failures / run.simulations for run in runs]) == pytest.approx(0.1, abs=0.02)
    assert all(run.status == "ok" and run.ess.min() > 300 for run in runs)


def thinned(key, n):
    return jax.random.binomial(key, n[0], 0.5)


def test_counts_give_integers_and_an_impossible_count_no_answer(method):
    with jax.enable_x64(True):
        infer = partial(method, KEY, thinned, dist.Poisson(20.0))
        posterior, impossible = infer(9), infer(-3)
        assert (posterior.samples % 1 == 0).all() and posterior.status == "ok"
        assert posterior.mean()[0] == pytest.approx(19, abs=0.7)  # 9 + Poisson(10)
        assert posterior.sd()[0] == pytest.approx(10**0.5, rel=0.2)
        assert impossible.status == "observation out of reach"
        assert np.isnan(impossible.mean()).all() and np.isnan(impossible.hpd()).all()


@pytest.mark.parametrize(("rate", "seen"), [(2.0, 0), (2.0, 3), (0.2, 1)])
def test_small_counts(method, rate, seen):
    with jax.enable_x64(True):
        posterior = method(KEY, thinned, dist.Poisson(rate), seen)  # seen + Poisson(rate / 2)
        assert posterior.mean()[0] == pytest.approx(seen + rate / 2, abs=0.6 * (rate / 2) ** 0.5)
        assert posterior.sd()[0] == pytest.approx((rate / 2) ** 0.5, rel=0.5)


def test_a_category_is_not_taken_for_a_point_between_its_neighbours(method):
    def simulator(key, theta):
        return jnp.array([0, 5, 1, 9])[theta[0].astype(int)] + 0.3 * jax.random.normal(key)

    assert (method(KEY, simulator, dist.Categorical(np.full(4, 0.25)), 1.2).samples == 2).mean() > 0.97


def twice(key, theta):
    return theta[0] + 0.1 * jax.random.normal(key, (2,))


def test_only_observations_that_no_parameter_gives_are_flagged(method):
    infer = partial(method, simulator=twice, prior=dist.Uniform(0, 1))
    for observed in ([2.0, 2.0], [0.0, 1.5], [1e6, 0.5]):
        assert infer(KEY, observed=observed).status == "observation out of reach"
    for key in jax.random.split(KEY, 20):
        assert infer(key, observed=twice(jax.random.fold_in(key, 1), jnp.ones(1))).status == "ok"

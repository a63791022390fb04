"""Inputs on which other packages go wrong, for both methods with their default settings."""

import sys
from dataclasses import dataclass, fields
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions.transforms import OrderedTransform

from jaxtpc import InputError, abc_pmc, bolfi, npe
from tests.checks import assert_close

KEY = jax.random.key(0)
BOTH = pytest.mark.parametrize("method", [bolfi, abc_pmc])


@BOTH
def test_a_conjugate_posterior_is_found_in_any_units_with_failures_and_a_constant(method):
    units, noise = np.array([1e-4, 1e3]), np.array([[0.25, 0.2], [0.2, 0.25]])

    def simulator(key, theta):
        draw_key, fail_key = jax.random.split(key)
        draw = theta + units * jax.random.multivariate_normal(draw_key, jnp.zeros(2), noise)
        return jnp.where(jax.random.uniform(fail_key) < 0.1, jnp.nan, jnp.append(draw, 7.0))

    covariance = np.linalg.inv(np.eye(2) + np.linalg.inv(noise))
    runs = [method(jax.random.key(seed), simulator, dist.Normal(0, units), [*units, 7.0]) for seed in range(12)]
    mean = covariance @ np.linalg.solve(noise, np.ones(2))
    assert_close(np.mean([run.mean() for run in runs], 0) / units, mean, atol=0.06)
    assert_close(np.mean([run.sd() for run in runs], 0) / units, np.diag(covariance) ** 0.5, rtol=0.07)
    assert np.mean([run.failures / run.simulations for run in runs]) == pytest.approx(0.1, abs=0.02)
    assert all(run.status == "ok" and run.ess.min() > 300 for run in runs)


@dataclass
class Counter:
    """A count, of which a `share` is seen with some `noise`. The first four values stand for those of the `table`."""

    table: jax.Array = None
    share: jax.Array = None
    noise: jax.Array = None

    def __call__(self, key, theta):
        count_key, noise_key = jax.random.split(key)
        count = jnp.where(theta < 4, self.table[theta.astype(int)], theta)
        return jax.random.binomial(count_key, count, self.share) + self.noise * jax.random.normal(noise_key, (1,))


@dataclass
class Readings:
    """Two readings of a θ + b θ², each with its own a, b and `noise`."""

    coefficients: jax.Array = None
    noise: jax.Array = None

    def __call__(self, key, theta):
        a, b = self.coefficients
        return a * theta[0] + b * theta[0] ** 2 + self.noise * jax.random.normal(key, (2,))


def setter(simulator):
    """The arrays of one and the same simulator are arguments of its program, so all its uses compile once."""

    def with_arrays(*values):
        for field, value in zip(fields(simulator), values, strict=True):
            setattr(simulator, field.name, jnp.array(value, float, ndmin=1))
        return simulator

    return with_arrays


LINEAR = [[1, 1], [0, 0]]
counter, readings = setter(Counter()), setter(Readings())


def thinned():
    return counter(range(4), 0.5, 0)


@BOTH
def test_counts_give_integers_and_an_impossible_count_no_answer(method):
    with jax.enable_x64(True):
        infer = partial(method, KEY, thinned(), dist.Poisson(20.0))
        posterior, impossible = infer(9), infer(-3)
        assert (posterior.samples % 1 == 0).all() and posterior.status == "ok"
        assert posterior.mean()[0] == pytest.approx(19, abs=0.7)  # 9 + Poisson(10)
        assert posterior.sd()[0] == pytest.approx(10**0.5, rel=0.2)
        assert impossible.status == "observation out of reach"
        assert np.isnan(impossible.mean()).all() and np.isnan(impossible.hpd()).all()


@BOTH
@pytest.mark.parametrize(("rate", "seen"), [(2.0, 0), (2.0, 3), (0.2, 1)])
def test_small_counts(method, rate, seen):
    with jax.enable_x64(True):
        posterior = method(KEY, thinned(), dist.Poisson(rate), seen)  # seen + Poisson(rate / 2)
        assert posterior.mean()[0] == pytest.approx(seen + rate / 2, abs=0.6 * (rate / 2) ** 0.5)
        assert posterior.sd()[0] == pytest.approx((rate / 2) ** 0.5, rel=0.5)


@BOTH
def test_a_category_is_not_taken_for_a_point_between_its_neighbours(method):
    with jax.enable_x64(True):
        assert (method(KEY, counter([0, 5, 1, 9], 1, 0.3), dist.Poisson(1.0), 1.2).samples == 2).mean() > 0.97


@BOTH
def test_only_observations_that_no_parameter_gives_are_flagged(method):
    twice = readings(LINEAR, [0.1, 0.1])
    infer = partial(method, simulator=twice, prior=dist.Uniform(0.0, 1.0))
    for observed in ([2.0, 2.0], [0.0, 1.5], [1e6, 0.5]):
        assert infer(KEY, observed=observed).status == "observation out of reach"
    for key in jax.random.split(KEY, 10):
        assert infer(key, observed=twice(jax.random.fold_in(key, 1), jnp.ones(1))).status == "ok"


@BOTH
def test_a_simulator_is_taken_as_it_is_now_and_new_arrays_need_no_tracing(method, monkeypatch):
    module = sys.modules[method.__module__]
    chex.clear_trace_counter()
    monkeypatch.setattr(module, "conclude", chex.assert_max_traces(module.conclude, n=1))
    for width, reach in [(0.1, 9.0), (1.0, 8.0)]:
        posterior = method(KEY, readings(LINEAR, [width, width]), dist.Uniform(-reach, reach), [0.0, 0.0])
        assert posterior.sd()[0] == pytest.approx(width / 2**0.5, rel=0.1 if method is abc_pmc else 0.2)


@BOTH
def test_a_simulator_that_always_fails_is_an_error(method):
    with pytest.raises(InputError, match="simulations were not finite"):
        method(KEY, readings(LINEAR, [np.nan, 1]), dist.Uniform(0.0, 1.0), [0.5, 0.5])


def test_a_posterior_far_narrower_than_its_prior_is_found_in_both_modes():
    squared, keys = readings([[0, 0], [1, 0]], [0.02, 0]), jax.random.split(KEY, 4)
    samples = np.array([bolfi(key, squared, dist.Uniform(-3.0, 3.0), [4.0, 0.0]).samples[:, 0] for key in keys])
    assert abs(samples).mean() == pytest.approx(2, abs=0.003)
    assert np.median(abs(samples).std(axis=1)) == pytest.approx(0.005, rel=0.2)
    assert_close((samples > 0).mean(axis=1), 0.5, atol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("method", [abc_pmc, bolfi, npe])
def test_ordered_fixed_angular_and_simplex_parameters(method):
    def simulator(key, theta):
        means = jnp.array([theta[0], theta[1], jnp.cos(theta[3]), jnp.sin(theta[3]), theta[4]])
        return means + theta[2] * jnp.array([5, 5, 1, 1, 0.5]) * jax.random.normal(key, (5,))

    ordered = dist.TransformedDistribution(dist.Normal(np.zeros(2), 1.0), OrderedTransform())
    prior = [ordered, 0.1, dist.VonMises(0.0, 0.01), dist.Dirichlet(np.ones(2))]
    posterior = method(KEY, simulator, prior, [0.5, 0.3, -1.0, 0.0, 0.3])

    first, log_gap = np.random.default_rng(0).normal(size=(2, 10**5))
    pairs = np.array([first, first + np.exp(log_gap)])
    weights = np.exp(-((pairs.T - [0.5, 0.3]) ** 2).sum(axis=1) / 0.5)
    mean = np.r_[np.average(pairs, axis=1, weights=weights), np.pi, 0.3, 0.7]
    sd, free = np.r_[np.diag(np.cov(pairs, aweights=weights)) ** 0.5, 0.1, 0.05, 0.05], [0, 1, 3, 4, 5]
    samples = np.asarray(posterior.samples)
    assert (
        posterior.status == "ok" and (samples[:, 0] < samples[:, 1]).all() and (samples[:, 2] == np.float32(0.1)).all()
    )
    assert_close((abs(np.asarray(posterior.mean()))[free] - mean) / sd, 0, atol=0.5)
    assert_close(np.diff(posterior.hpd(0.68))[free, 0] / 2, sd, rtol=0.3)

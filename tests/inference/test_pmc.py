from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

from experiments import sbibm as benchmark
from jaxtpc import InputError, abc_pmc, on_host
from tests.checks import assert_close

KEY = jax.random.key(0)


def noisy(key, theta):
    return theta + jax.random.normal(key, theta.shape)


def test_an_impossible_tolerance_ends_with_a_status_within_the_limit():
    calls = []

    def counted(key, theta):
        jax.debug.callback(lambda _: calls.append(1), theta)
        return noisy(key, theta)

    missed = abc_pmc(KEY, counted, dist.Normal(), 1.0, max_simulations=333, particles=32, tolerance=1e-9)
    jax.effects_barrier()
    assert missed.status == "tolerance not reached" and len(calls) == missed.simulations <= 333
    assert missed.mean()[0] == pytest.approx(0.5, abs=0.4)


def test_the_papers_weights_give_the_posterior_of_their_tolerance():
    posterior = abc_pmc(
        KEY, noisy, dist.Normal(), 2.0, tolerance=1.0, particles=4000, preset="paper", max_simulations=10**6
    )
    theta = np.linspace(-5, 6, 2000)
    density = stats.norm.pdf(theta) * (stats.norm.cdf(3 - theta) - stats.norm.cdf(1 - theta))
    assert posterior.status == "ok" and posterior.tolerance <= 1 and posterior.simulations < 10**6
    assert posterior.mean()[0] == pytest.approx(np.average(theta, weights=density), abs=0.05)
    assert posterior.sd()[0] == pytest.approx(np.cov(theta, aweights=density) ** 0.5, rel=0.04)


def test_a_prior_on_a_simplex():
    def simulator(key, shares):
        return (jax.random.categorical(key, jnp.log(shares), shape=(20, 1)) == np.arange(3)[None]).sum(axis=0)

    posterior, exact = abc_pmc(KEY, simulator, dist.Dirichlet(np.ones(3)), [12, 7, 1]), stats.dirichlet([13, 8, 2])
    assert_close(posterior.mean(), exact.mean(), atol=0.01)
    assert_close(posterior.sd(), exact.var() ** 0.5, rtol=0.08)


def test_rare_counts_are_not_extrapolated_and_one_impossible_summary_is_enough():
    def simulator(key, rate):
        return jax.random.poisson(key, rate[0], (5,))

    infer = partial(abc_pmc, KEY, simulator, dist.Gamma(0.1, 0.1))
    assert infer([0, 0, 0, 0, 1]).mean()[0] == pytest.approx(1.1 / 5.1, rel=0.25)
    assert infer([9, 9, -1, 9, 9]).status == infer([9, 9, 90, 9, 9]).status == "observation out of reach"


def on_a_box(simulator, observed):
    """With the shapes of the other tests on the host, whose programs it shares."""
    return abc_pmc(KEY, on_host(simulator, progress=False), [dist.Uniform(-5, 5)] * 2, observed, max_simulations=5000)


def test_narrow_modes_keep_their_own_widths():
    posterior = on_a_box(lambda generator, theta: generator.normal([abs(theta[0]), theta[1]], 0.02), [3.0, 0.0])
    samples = np.asarray(posterior.samples)
    assert 0.3 < (samples[:, 0] > 0).mean() < 0.7
    assert_close([abs(samples[:, 0]).std(), samples[:, 1].std()], 0.02, rtol=0.25)


def test_an_angle_beside_a_fixed_parameter_with_complex_data_and_a_negative_discrepancy():
    def simulator(key, theta):
        return jnp.exp(jax.lax.complex(0.0, theta[1])) + jax.lax.complex(*theta[0] * jax.random.normal(key, (2,)))

    offset = partial(lambda shift, a, b: ((a - b) ** 2).sum() + shift, -20)
    posterior = abc_pmc(KEY, simulator, [0.1, dist.Uniform(-np.pi, np.pi)], -1 + 0j, discrepancy=offset)
    assert posterior.status == "ok" and -20 < posterior.tolerance < -19.99
    assert_close([abs(posterior.mean()), posterior.sd()], [[0.1, np.pi], [0, 0.1]], atol=0.015)


@pytest.mark.slow
def test_a_discrepancy_with_a_sign_is_refused():
    with pytest.raises(InputError, match="goes below zero"):
        abc_pmc(KEY, noisy, dist.Normal(), 1.0, discrepancy=lambda a, b: (a - b).sum(), max_simulations=1000)


@pytest.mark.slow
@pytest.mark.parametrize("observation", [1, 2, 3])
def test_two_moons_converge(sbibm, observation):
    samples = benchmark.samples_of(sbibm, benchmark.two_moons, observation, simulations=10**6)
    assert benchmark.c2st(*samples, folds=1) < 0.54


@pytest.mark.slow
def test_two_moons_match_the_reference(sbibm):
    assert benchmark.c2st(*benchmark.samples_of(sbibm, benchmark.two_moons, 1), folds=1) < 0.653


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"max_simulations": 50}, "max_simulations is 50"),
        ({"simulator": lambda key, theta: theta + np.random.default_rng().normal()}, "must come from its key"),
        ({"simulator": lambda key, theta: {"n": theta}, "observed": {"m": 1}}, "gives \\['n'\\]"),
        ({"discrepancy": lambda a, b: jnp.append(a, b)}, "must be one number"),
        ({"tolerance": -1}, "tolerance is -1"),
        ({"discrepancy": "mahalanobis"}, "Choose from: scaled"),
    ],
)
def test_bad_input_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        abc_pmc(KEY, **{"simulator": noisy, "prior": dist.Normal(), "observed": 1.0, **change})

"""One network, on a problem that holds every hard case at once: each further one would cost seconds to compile."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

from jaxtpc import DiscNormal, InputError, calibration_check, npe, train_npe
from jaxtpc.parallel.keys import philox_key

KEY, RUNS = jax.random.key(0), 40
PRIOR = [dist.Uniform(1000.0, 1001.0), dist.LogNormal(-10.0, 3.0), dist.DiscreteUniform(0, 9), DiscNormal([0, 0], 1, 2)]
NOISE = np.array([0.1, 0.5, 1.0, 0.2, 0.2])
OBSERVED = {"at the wall": [1000.0, -8.0, 4.5, 0.0, 2.0], "past a limit": [1000.5, -8.0, 25.0, 0.0, 0.0]}
OBSERVED["off the disc"] = [1000.5, -8.0, 4.5, 2.9, 2.9]


def data_of(normal):
    """Far from unit size, heavy-tailed, and constant."""
    return {"values": normal.at[0].multiply(1e-6).at[1].set(jnp.exp(normal[1])), "constant": 7.0}


def simulator(key, theta):
    noise = jax.random.normal(philox_key(key), (6,))
    return data_of(jnp.where(noise[5] > 1.28, jnp.nan, theta.at[1].set(jnp.log(theta[1])) + NOISE * noise[:5]))


@pytest.fixture(scope="module")
def runs():
    """The posteriors of the `OBSERVED`, then those of draws from the prior; and the truths of those."""
    jax.config.update("jax_disable_most_optimizations", False)  # these programs do run for long
    trained, random = train_npe(KEY, simulator, PRIOR, max_simulations=1000), np.random.default_rng(0)
    disc = random.normal(size=(2 * RUNS, 2))
    others = random.uniform(1000, 1001, RUNS), random.normal(-10, 3, RUNS), random.integers(0, 10, RUNS)
    truths = np.column_stack([*others, disc[np.hypot(*disc.T) < 2][:RUNS]])
    normal = np.vstack([*OBSERVED.values(), truths + NOISE * random.normal(size=truths.shape)])
    truths[:, 1] = np.exp(truths[:, 1])
    posteriors = jax.jit(jax.vmap(lambda row: trained.posterior(KEY, data_of(row))))(normal)
    return jax.tree.map(np.asarray, posteriors), truths


def test_the_posterior_is_the_closed_form(runs):
    samples = runs[0].samples[0].astype(float)
    precision = 1 / 9 + 1 / 0.25
    exact = stats.halfnorm(1000, 0.1), stats.norm((-10 / 9 - 8 / 0.25) / precision, precision**-0.5), stats.norm(4.5, 1)
    for found, expected in zip((samples[:, 0], np.log(samples[:, 1]), samples[:, 2]), exact, strict=True):
        assert found.mean() == pytest.approx(expected.mean(), abs=0.4 * expected.std())
        assert found.std() == pytest.approx(expected.std(), rel=0.25)


def test_samples_stay_in_the_support_and_failures_are_counted(runs):
    samples = runs[0].samples
    assert samples.shape[1:] == (10_000, 5)
    assert ((samples[..., :3] >= [1000, 1e-30, 0]) & (samples[..., :3] <= [1001, 1e30, 9])).all()
    assert (samples[..., 2] % 1 == 0).all() and (np.hypot(samples[..., 3], samples[..., 4]) <= 2 + 1e-6).all()
    assert runs[0].simulations[0] == 1000 and runs[0].failures[0] == pytest.approx(100, abs=30)


def test_only_what_was_never_simulated_is_out_of_reach(runs):
    assert runs[0].status == ["ok", *["observation out of reach"] * 2, *["ok"] * RUNS]
    assert np.isnan(runs[0].weights[1:3]).all()


def test_intervals_cover_after_a_thousand_simulations(runs):
    check = calibration_check(jax.tree.map(lambda field: field[len(OBSERVED) :], runs[0]), runs[1])
    assert check.coverage(0.95).mean() == pytest.approx(0.95, abs=0.04)
    assert check.coverage(0.5).mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("observed", "count", "message"),
    [
        ({"values": np.ones(4), "constant": 7}, 1000, "gives 5 values for 'values', but the observation has 4"),
        ({"value": np.ones(5), "constant": 7}, 1000, "but the observation has .*'value'"),
        ({"values": np.ones(5), "constant": np.nan}, 1000, "not finite"),
        ({"values": np.ones(5), "constant": 7}, 10, "max_simulations is 10"),
    ],
)
def test_mistakes_are_named_before_any_training(observed, count, message):
    with pytest.raises(InputError, match=message):
        npe(KEY, simulator, PRIOR, observed, max_simulations=count)


def test_a_simulator_that_always_fails_is_an_error():
    with pytest.raises(InputError, match="1000 of 1000 simulations were not finite"):
        train_npe(KEY, lambda key, theta: jnp.full(6, jnp.nan), PRIOR, max_simulations=1000)

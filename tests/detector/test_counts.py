import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxtpc.detector.physics.counts import binomial, photoelectrons

UNIFORM = jnp.linspace(0, 1, 20_001)[:-1]


def cdf_gap(draws, cdf):
    values, counts = np.unique(draws, return_counts=True)
    return abs(np.cumsum(counts) / counts.sum() - cdf(values)).max()


@pytest.mark.parametrize("rate", [0.0, 0.01, 1.0, 5.9, 6.1, 40.0, 1e6])
def test_poisson_counts_follow_scipy(rate):
    assert cdf_gap(photoelectrons(UNIFORM, jnp.full_like(UNIFORM, rate), 0.0), stats.poisson(rate).cdf) < 0.002


@pytest.mark.parametrize("rate", [0.3, 5.9, 6.1, 40.0])
def test_double_photoelectrons_are_singles_plus_twice_the_doubles(rate):
    doubles = np.arange(60)[:, None]

    def cdf(values):
        return (stats.poisson(0.15 * rate).pmf(doubles) * stats.poisson(0.85 * rate).cdf(values - 2 * doubles)).sum(0)

    assert cdf_gap(photoelectrons(UNIFORM, jnp.full_like(UNIFORM, rate), 0.15), cdf) < 0.002


@pytest.mark.parametrize(("trials", "chance"), [(0, 0.5), (1, 0.3), (25, 0.996), (25, 1.0), (14, 0.5), (5000, 0.22)])
def test_binomial_counts_follow_scipy(trials, chance):
    draws = binomial(UNIFORM, jnp.float32(trials), jnp.float32(chance))
    assert cdf_gap(draws, stats.binom(trials, chance).cdf) < 0.004

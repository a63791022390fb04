import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxtpc.nn.mixture import TruncatedNormalMixture

INF = np.inf
BOUNDS = np.array(
    [
        (-INF, INF),
        (0, INF),
        (-1, 2),
        (3, 4),
        (-INF, -8),
        (40, INF),
        (-30.1, -30),
        (0.5, 0.52),
        (-1e-5, 2e-5),
        (6, 6.004),
    ],
    np.float32,
)


def standard(vector):
    return TruncatedNormalMixture.of(vector, 1, 1)


def random_mixture(components, dim):
    vector = 0.5 * np.random.default_rng(1).normal(size=TruncatedNormalMixture.size(components, dim))
    return jax.jit(TruncatedNormalMixture.of, static_argnums=(1, 2))(vector, components, dim)


def test_one_dimension_is_scipys_truncated_normal_with_its_gradient():
    low, high = BOUNDS.T.astype(float)
    theta = stats.truncnorm.ppf(0.3, low, high).astype(np.float32)
    log_prob = jax.value_and_grad(lambda vector, *rest: standard(vector).log_prob(*rest))
    found, gradient = jax.jit(jax.vmap(log_prob, (None, 0, 0, 0)))(jnp.zeros(3), theta[:, None], low, high)
    assert found == pytest.approx(stats.truncnorm.logpdf(theta, low, high), abs=3e-4)
    assert gradient[:, 1] == pytest.approx(theta - stats.truncnorm.mean(low, high), abs=5e-3)
    assert np.isfinite(gradient).all()


def test_samples_follow_scipys_truncated_normal():
    many = jax.vmap(lambda *inputs: standard(jnp.zeros(3)).sample(*inputs)[0], (0, None, None))
    samples = jax.jit(jax.vmap(many, (None, 0, 0)))(jax.random.split(jax.random.key(0), 4000), *BOUNDS.T)
    for row, (low, high) in zip(np.asarray(samples, float), BOUNDS.astype(float), strict=True):
        assert low <= row.min() and row.max() <= high
        assert stats.kstest(row, stats.truncnorm(low, high).cdf).pvalue > 1e-3


def test_without_bounds_it_is_a_mixture_of_multivariate_normals():
    mixture, theta = random_mixture(2, 3), np.random.default_rng(2).normal(size=(20, 3))
    expected = 0
    for log_weight, mean, log_scale, slopes in zip(*map(np.asarray, mixture), strict=True):
        assert not np.triu(slopes).any()
        root = np.linalg.solve(np.eye(3) - slopes, np.diag(np.exp(log_scale)))
        expected += np.exp(log_weight) * stats.multivariate_normal(mean, root @ root.T).pdf(theta)
    found = jax.jit(jax.vmap(lambda theta: mixture.log_prob(theta, -INF, INF)))(theta)
    assert found == pytest.approx(np.log(expected), rel=1e-4)


def test_on_a_box_it_is_normalised_and_its_samples_follow_it():
    mixture, low, high = random_mixture(3, 2), np.array([-0.5, 1.0]), np.array([1.5, 3.0])
    grid = low + (np.indices((220, 200)).reshape(2, -1).T + 0.5) / 100  # reaches past the first upper bound
    mass = np.exp(jax.jit(jax.vmap(lambda theta: mixture.log_prob(theta, low, high)))(grid)) / 100**2
    assert mass.sum() == pytest.approx(1, abs=1e-3)
    keys = jax.random.split(jax.random.key(0), 20_000)
    samples = np.asarray(jax.jit(jax.vmap(lambda key: mixture.sample(key, low, high)))(keys))
    assert samples.mean(axis=0) == pytest.approx(mass @ grid, abs=0.015)
    assert np.cov(samples.T) == pytest.approx(np.cov(grid.T, aweights=mass), abs=0.01)

"""The parts of the samplers, each against a closed form or SciPy."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxtpc.inference.abc.kernels import KernelDensity
from jaxtpc.inference.abc.particles import Population, pooled
from jaxtpc.inference.importance import Ellipsoid, importance_sample
from jaxtpc.inference.sampling import differential_evolution, systematic_resampling
from jaxtpc.inference.threefry import fused
from tests.checks import assert_close

KEY = jax.random.key(0)
VARIANTS = chex.variants(with_jit=True, without_jit=True)


def log_normal(x):
    return -(x**2).sum() / 2


def move(uniforms, population, position):
    return differential_evolution(uniforms, population, position, position, lambda x: x, log_normal)


class TestMoves(chex.TestCase):
    @VARIANTS
    def test_systematic_resampling_is_unbiased_and_within_one_of_each_share(self):
        weights = np.array([3, 0, 0.2, 11, 5.8], np.float32)
        rows = self.variant(jax.vmap(lambda key: systematic_resampling(key, weights, 17)))(jax.random.split(KEY, 2000))
        counts, expected = (np.asarray(rows)[..., None] == np.arange(5)).sum(axis=1), 17 * weights / 20
        assert (abs(counts - expected) < 1).all() and not counts[:, 1].any()
        assert_close(counts.mean(axis=0), expected, atol=0.04)

    @VARIANTS
    def test_differential_evolution_steps_by_a_difference_and_accepts_by_metropolis(self):
        population, step = jnp.array([[0.0, 0.0], [1.0, 1.0]]), self.variant(move)
        for length, accept_uniform, expected in [(0.9, 0.36, 1), (0.9, 0.38, 0), (0.5, 0.1, 1.15 / 2**0.5)]:
            uniforms = jnp.array([0.9, 0.1, length, accept_uniform])  # a whole step is accepted below 1 / e
            assert_close(step(uniforms, population, jnp.zeros(2)), [expected] * 2, rtol=1e-6)

    @VARIANTS
    def test_each_pooled_group_weighs_as_much_as_its_effective_size(self):
        rows = jnp.arange(5.0)[:, None]
        old = Population(10 + rows, rows, jnp.array([0.2, 0.2, 0.2, 0.4, 0]))
        found = self.variant(pooled)(Population(rows, rows, None), jnp.log(jnp.array([1.0, 3, 9, 9, 9])), 2, old)
        assert found.unconstrained[:, 0].tolist() == [0, 1, 10, 11, 12]
        assert_close(found.weights, np.array([0.4, 1.2, 1, 1, 1]) / 4.6, rtol=1e-6)

    @VARIANTS
    def test_the_proposal_density_is_a_mixture_of_normals(self):
        parents, points = np.random.default_rng(0).normal(size=(2, 6, 2)).astype("f")
        widths, factor = np.linspace(0.3, 1.4, 6, dtype="f"), np.array([[2, 0], [1, 0.5]], "f")
        found = self.variant(KernelDensity.log_prob)(KernelDensity(parents, widths, factor), points)
        normals = map(stats.multivariate_normal, parents, widths[:, None, None] ** 2 * (factor @ factor.T))
        assert np.ptp(np.asarray(found) - special.logsumexp([each.logpdf(points) for each in normals], axis=0)) < 1e-4


def test_differential_evolution_converges_to_its_target():
    random = np.random.default_rng(0)
    population, uniforms = random.normal(size=(200, 2)).astype("f"), random.random((150, 3000, 4), "f")

    def step(chains, uniforms):
        return jax.vmap(move, (0, None, 0))(uniforms, jnp.asarray(population), chains), None

    chains = np.asarray(jax.lax.scan(step, jnp.full((3000, 2), 3.0), uniforms)[0])
    assert all(stats.kstest(axis, stats.norm.cdf).pvalue > 0.01 for axis in chains.T)
    assert np.corrcoef(chains.T)[0, 1] == pytest.approx(0, abs=0.06)


def test_a_fused_key_draws_what_jaxs_own_does():
    def draws(key):
        keys = jax.random.split(jax.random.fold_in(key, 7), (2, 3))
        return jax.random.key_data(keys), *(jax.random.bits(keys[1, 2], (3, 5), kind) for kind in ("u1", "u4", "u8"))

    with jax.enable_x64(True):
        chex.assert_trees_all_equal(*jax.jit(lambda key: (draws(fused(key)), draws(key)))(jax.random.key(2**40 + 5)))


def test_importance_sampling_finds_a_thin_ridge_far_from_its_start():
    mean, covariance = np.array([30.0, -20.0]), 1e-4 * np.array([[1, 0.95], [0.95, 1]])

    def log_density(x):
        return jax.scipy.stats.multivariate_normal.logpdf(x, mean.astype("f"), covariance.astype("f")), x[0]

    found, _ = jax.jit(lambda: importance_sample(log_density, Ellipsoid(jnp.zeros(2), 25 * jnp.eye(2))))()
    points, weights = np.asarray(found.points, float), np.asarray(found.weights, float)
    assert_close(np.average(points, axis=0, weights=weights), mean, atol=3e-4)
    assert_close(np.cov(points.T, aweights=weights), covariance, rtol=0.05)
    assert found.ess > 256 and found.r_hat.max() < 1.01

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.spatial import distance

from jaxtpc import DiscNormal, Posterior
from jaxtpc.inference.discrepancies import bray_curtis, energy, euclidean
from tests.checks import assert_close


@pytest.mark.parametrize(("centre", "scale"), [(0, 0.1), (40, 15), (47.9, 1), (10, 100), (60, 4)])
def test_a_disc_normal_is_a_rice_distribution_cut_at_the_wall(centre, scale):
    prior, rice = DiscNormal([centre, 0.0], scale, 47.9), stats.rice(centre / scale, scale=scale)
    radii = np.hypot(*prior.sample(jax.random.key(0), (1500,)).T)
    assert stats.kstest(radii, lambda r: rice.cdf(r) / rice.cdf(47.9)).pvalue > 0.001
    point = np.array([min(centre, 47.0), 0.05])
    expected = stats.multivariate_normal([centre, 0], scale**2).logpdf(point) - rice.logcdf(47.9)
    assert prior.log_prob(point) == pytest.approx(expected, abs=2e-3)
    assert jax.jit(prior.log_prob)(jnp.array([40.0, 40.0])) == -np.inf


def test_an_infinitely_wide_disc_normal_is_uniform():
    assert DiscNormal([0, 0], np.inf, 2.0).log_prob(jnp.ones(2)) == pytest.approx(-np.log(4 * np.pi), abs=1e-5)


class TestDiscrepancies(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_they_match_scipy(self):
        a, b = np.random.default_rng(0).poisson(3, (2, 100)).astype(float)
        assert self.variant(euclidean)(a, b) == pytest.approx(distance.euclidean(a, b))
        assert self.variant(bray_curtis)(a, b) == pytest.approx(distance.braycurtis(a, b))
        gap = stats.ecdf(a).cdf.evaluate(b) - stats.ecdf(b).cdf.evaluate(b)
        assert self.variant(energy)(a, b) == pytest.approx((gap**2).mean(), rel=1e-5)


def test_weighted_samples_give_the_closed_form_summaries():
    x = np.linspace(-10, 10, 20_001)
    weights = stats.norm(1, 2).pdf(x)
    posterior = Posterior(jnp.stack([x, (x - 1) ** 2], 1), jnp.asarray(weights / weights.sum()), *[jnp.zeros(2)] * 4)
    assert_close([posterior.mean(), posterior.sd()], [[1, 4], [2, 32**0.5]], rtol=2e-3)
    assert_close(posterior.hpd(0.95), [[-2.92, 4.92], [0, 4 * 3.841]], atol=0.06)

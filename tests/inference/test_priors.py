import chex
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import special, stats

from jaxtpc.inference.priors import Prior
from tests.checks import assert_close


def joined():
    return Prior.of([dist.Uniform(1.0, 3.0), dist.LogNormal(0.5, 2.0), dist.Categorical(jnp.array([0.1, 0.6, 0.3]))])


class TestPrior(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_its_density_is_the_product_of_its_parts_and_zero_outside(self):
        theta = jnp.array([[2, 4, 0.6], [3.1, 4, 1], [2, -1, 1], [2, 4, 2.6]])
        inside, *outside = self.variant(jax.vmap(joined().log_prob))(theta).tolist()
        assert_close(inside, np.log(0.5 * stats.lognorm(2, scale=np.exp(0.5)).pdf(4) * 0.6), rtol=1e-5)
        assert outside == [-np.inf] * 3

    @chex.variants(with_jit=True, without_jit=True)
    def test_in_unconstrained_coordinates_it_is_logistic_and_normal(self):
        prior, unconstrained = joined(), jnp.array([-1.0, 2.0, 2.2])
        theta = self.variant(prior.constrain)(unconstrained)
        assert_close(theta, [1 + 2 * special.expit(-1), np.exp(2), 2.2], rtol=1e-5)
        assert_close(self.variant(prior.unconstrain)(theta), unconstrained, rtol=1e-5)
        expected = stats.logistic.logpdf(-1) + stats.norm(0.5, 2).logpdf(2) + np.log(0.3)
        assert_close(self.variant(prior.unconstrained_log_prob)(unconstrained), expected, rtol=1e-5)


def test_draws_follow_the_parts_and_an_integer_is_spread_over_its_cell():
    theta = np.asarray(jax.jit(joined().sample, static_argnums=1)(jax.random.key(0), 5000))
    assert stats.kstest(theta[:, 0], stats.uniform(1, 2).cdf).pvalue > 0.001
    assert stats.kstest(np.log(theta[:, 1]), stats.norm(0.5, 2).cdf).pvalue > 0.001
    assert_close(np.bincount(theta[:, 2].round().astype(int)) / 5000, [0.1, 0.6, 0.3], atol=0.025)
    assert_close((theta[:, 2] - theta[:, 2].round()).std(), 0.98 / 12**0.5, rtol=0.03)

"""The pieces of the pattern fit and of the paper's priors, each against SciPy or a closed form."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

from jaxtpc import expected_signal
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.methods.likelihood_free.method import _pattern_and_energy
from jaxtpc.reconstruction.methods.likelihood_free.prior import event_prior
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.pattern.quadrature import summarise
from tests.checks import assert_close

pytestmark = pytest.mark.unoptimised
VARIANTS = chex.variants(with_jit=True, without_jit=True)
CENTRE, COVARIANCE = np.array([1.0, -2.0]), np.array([[4.0, 1.5], [1.5, 1.0]])
NORMAL = Gaussian2D(*np.float32([*CENTRE, 4.0, 1.5, 1.0]))


class TestPattern(chex.TestCase):
    @VARIANTS
    def test_the_interval_of_a_skewed_density_is_the_shortest(self):
        gamma, nodes = stats.gamma(4), np.linspace(0, 20, 101, dtype="f")
        width = optimize.minimize_scalar(lambda tail: gamma.ppf(tail + 0.95) - gamma.ppf(tail), bounds=(0, 0.05))
        found = self.variant(summarise)(nodes, 7 * gamma.pdf(nodes).astype("f"))
        assert_close(found, [4, 2, *gamma.ppf([width.x, width.x + 0.95])], atol=0.015)

    @VARIANTS
    def test_a_normal_in_the_plane_follows_its_matrix(self):
        offset = np.array([3.0, 0.5]) - CENTRE
        assert_close(
            self.variant(Gaussian2D.chi2)(NORMAL, 3.0, 0.5), offset @ np.linalg.solve(COVARIANCE, offset), 1e-5
        )
        least = self.variant(lambda normal: normal.least_variance)(NORMAL)
        assert_close(least, np.linalg.eigvalsh(COVARIANCE)[0], rtol=1e-5)
        contour = np.array(self.variant(lambda normal: normal.contour(2**0.5, 3))(NORMAL))
        assert_close([*contour.mean(axis=1), *np.cov(contour, ddof=0).flat], [*CENTRE, *COVARIANCE.flat], rtol=1e-5)

    @VARIANTS
    def test_the_papers_discrepancy_adds_the_top_pattern_to_the_energy_of_all_tubes(self):
        discrepancy = self.variant(lambda a, b: _pattern_and_energy(2, a, b))
        assert_close(discrepancy(jnp.array([3.0, 1, 5]), jnp.array([1.0, 3, 5])), 0.5, rtol=1e-6)
        assert_close(discrepancy(jnp.array([3.0, 1, 5]), jnp.array([3.0, 1, 4])), 1 / 27, rtol=1e-5)


def test_the_papers_priors_centre_on_the_estimates(xenon1t):
    def moments(detector, event):
        position, log_normal = event_prior(detector, None, event, (10.0, -20.0), "paper", "log-normal").parts
        poisson = event_prior(detector, None, event, (10.0, -20.0), "paper", "poisson").parts[1]
        return *position.loc, position.scale, log_normal.mean, log_normal.variance**0.5, poisson.mean

    event = Event(expected_signal(xenon1t, 10.0, -20.0, 25), np.float32(0), np.int32(0))
    assert_close(jax.jit(moments)(xenon1t, event), [10, -20, 15, 25, 5, 25], rtol=0.01)

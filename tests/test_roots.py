import chex
import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, special

from jaxtpc.roots import bracketed_root
from tests.checks import assert_close


def root_of(function, low, high, bisections=7, secants=3):
    return bracketed_root(function, jnp.float32(low), jnp.float32(high), bisections, secants)


class TestBracketedRoot(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_it_finds_brents_root_under_vmap(self):
        targets = np.array([0.01, 0.5, 3, 50], np.float32)
        roots = self.variant(jax.vmap(lambda target: root_of(lambda x: x * jnp.exp(x) - target, 0, 4)))(targets)
        assert_close(roots, [optimize.brentq(lambda x, y=y: x * np.exp(x) - y, 0, 4) for y in targets], rtol=2e-5)
        assert_close(roots, special.lambertw(targets).real, rtol=2e-5)

    @chex.variants(with_jit=True, without_jit=True)
    def test_without_a_root_it_gives_the_nearer_end(self):
        roots = self.variant(jax.vmap(lambda root: root_of(lambda x: x - root, 1, 2)))(jnp.array([-5.0, 1, 2, 7]))
        assert_close(roots, [1, 1, 2, 2], rtol=1e-6)


def test_bisection_alone_bounds_the_error_at_a_jump():
    assert abs(root_of(lambda x: jnp.where(x < 0.3, -1.0, 1e6), 0, 1, bisections=10, secants=1) - 0.3) < 2**-10


def test_more_steps_are_no_more_to_trace():
    chex.clear_trace_counter()
    cubic = chex.assert_max_traces(lambda x: x**3 - 2, n=1)
    assert_close(jax.jit(lambda: root_of(cubic, 0, 2, bisections=30))(), 2 ** (1 / 3), rtol=1e-6)

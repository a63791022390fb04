import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from jaxtpc.inference.bolfi import gp
from tests.checks import assert_close

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-2, 2, (80, 2))
Y = (np.sin(2 * X[:, 0]) + 0.3 * X[:, 1] ** 2 + 1 + 0.1 * RANDOM.normal(size=80))[:, None]
USED = np.arange(80) < 70
KERNEL = gp.Kernel(jnp.log(jnp.array([0.8, 1.5])), jnp.log(1.2), jnp.log(0.5), jnp.log(0.02))


def reference(**options):
    kernel = ConstantKernel(1.2) * RBF([0.8, 1.5]) + ConstantKernel(0.5) + WhiteKernel(0.02)
    return GaussianProcessRegressor(kernel, **options).fit(X[USED], Y[USED])


def test_predictions_match_scikit_learn_and_ignore_unused_rows():
    model = gp.condition(KERNEL, X, np.where(USED[:, None], Y, np.nan), USED)
    mean, sd = reference(optimizer=None).predict(X[~USED], return_std=True)
    assert_close(jax.vmap(model.mean)(X[~USED])[:, 0], mean, atol=2e-3)
    assert_close(jax.vmap(model.variance)(X[~USED]) + 0.02, sd**2, rtol=0.01)


def test_fitting_reaches_scikit_learns_optimum():
    kernel = gp.fit(gp.start_fit(KERNEL), X, Y, USED, lambda _: 0.0, steps=60)[0].kernel
    best = reference()
    theta = np.r_[kernel.amplitude, kernel.lengthscale, kernel.bias, np.log(kernel.noise_variance)]
    assert best.log_marginal_likelihood(theta) == pytest.approx(best.log_marginal_likelihood_value_, abs=0.1)


def test_leaving_one_out_equals_conditioning_without_it():
    model, fewer = (gp.condition(KERNEL, X, Y, used) for used in (USED, USED & (np.arange(80) != 7)))
    assert_close(model.without(7).mean(X[9]), fewer.mean(X[9]), atol=1e-3)
    assert_close(model.left_out_residuals()[7], Y[7] - fewer.mean(X[7]), atol=1e-3)


def test_repeated_points_without_noise_stay_finite():
    points = np.repeat(X[:3], 100, axis=0)
    model = gp.condition(KERNEL._replace(noise=jnp.array(-30.0)), points, points[:, :1], np.ones(300, bool))
    assert model.mean(X[0])[0] == pytest.approx(X[0, 0], abs=0.01)

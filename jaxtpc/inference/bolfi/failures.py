"""The chance that a simulation succeeds, which is a factor of the likelihood: the observation is a success."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.inference.bolfi.basis import InducingBasis, Standardiser
from jaxtpc.inference.bolfi.regression import Regression
from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.linear import product

STEPS = 30
LEAST_GAIN = 3.0  # in leave-one-out log-likelihood, over a constant chance


class SuccessModel(NamedTuple):
    """A GP classifier (Rasmussen and Williams, Sec. 3.4), whose log odds are the `weights` times the `basis`."""

    basis: InducingBasis
    weights: Float[Array, " size"]

    @staticmethod
    def learn(evidence: Evidence) -> "SuccessModel":
        """The chance is constant unless the parameters predict failures that were left out of the fit."""
        log_lengthscale = jnp.full(1, np.log(0.7 * evidence.theta.shape[1] ** 0.5), float)
        basis = InducingBasis.of(Standardiser.of_latest(evidence), log_lengthscale, evidence, evidence.tried)
        any_failed = (evidence.tried & ~evidence.used).any()
        return SuccessModel(
            basis, jax.lax.cond(any_failed, _weights, lambda *_: jnp.zeros(len(basis.whitener)), basis, evidence)
        )

    def log_prob(self, theta: Array) -> Array:
        return jax.nn.log_sigmoid((self.basis(theta) * self.weights).sum())


def _weights(basis: InducingBasis, evidence: Evidence) -> Array:
    features, tried, success = basis.features(evidence.theta), evidence.tried.astype(float), evidence.used.astype(float)

    def step(_: int, carry: tuple[Regression, Array]) -> tuple[Regression, Array]:
        log_odds = product(features, carry[0].weights)
        chance = jax.nn.sigmoid(log_odds)
        precision = jnp.maximum(chance * (1 - chance), abs(success - chance) / 4) + 1e-20  # bounds the step
        response = log_odds + (success - chance) / precision
        return carry[0].step(features, basis.groups, response, tried * precision), response

    fit, response = jax.lax.fori_loop(0, STEPS, step, (Regression.start(features, jnp.ones(len(basis.groups))), tried))
    left_out = product(features, fit.weights) + fit.left_out_shift(features, response)
    rate = success.sum() / tried.sum()
    gain = jax.nn.log_sigmoid((2 * success - 1) * left_out) - jnp.log(jnp.where(evidence.used, rate, 1 - rate))
    return jnp.where((tried * gain).sum() > LEAST_GAIN, product(fit.weights, basis.whitener), 0)

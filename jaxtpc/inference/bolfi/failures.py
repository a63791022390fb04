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

STEPS = 40
HIGHEST_CEILING = 0.999
SHARP_VARIANCE = 100.0  # the slopes' first prior variance for a sharp edge, where the GP's starts small
LEAST_GAIN = 3.0  # in leave-one-out log-likelihood, over a constant chance


class SuccessModel(NamedTuple):
    """A GP classifier (Rasmussen and Williams, Sec. 3.4), whose log odds are the `weights` times the `basis`.

    Its chance is relative to a ceiling, which takes up the failures that strike anywhere, so that they blur no edge.
    """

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

    rate = success.sum() / tried.sum()

    def step(_: int, carry: tuple[Regression, Array, Array]) -> tuple[Regression, Array, Array]:
        fit, ceiling, _response = carry
        log_odds = product(features, fit.weights)
        share = jax.nn.sigmoid(log_odds)
        allowed = jnp.where(evidence.used, 1, share * (1 - ceiling) / (1 - ceiling * share))  # given the outcome
        information = ceiling * share * (1 - share) ** 2 / (1 - ceiling * share)
        precision = jnp.maximum(information, abs(allowed - share) / 4) + 1e-20  # bounds the step
        response = log_odds + (allowed - share) / precision
        ceiling = jnp.minimum(success.sum() / (tried * allowed).sum(), HIGHEST_CEILING)
        return fit.step(features, basis.groups, response, tried * precision), ceiling, response

    def fitted(guess: Array) -> tuple[Array, Array]:
        start = (
            Regression.start(features, jnp.full(len(basis.groups), guess[1]).at[-1].set(1 / guess[1] ** 2)),
            guess[0],
            tried,
        )
        fit, ceiling, response = jax.lax.fori_loop(0, STEPS, step, start)
        left_out = ceiling * jax.nn.sigmoid(product(features, fit.weights) + fit.left_out_shift(features, response))
        gain = jnp.log(jnp.where(evidence.used, left_out / rate, (1 - left_out) / (1 - rate)) + 1e-3)
        return fit.weights, (tried * gain).sum()

    # A sharp edge under a low ceiling and a slope under a high one are separate optima.
    weights, gains = jax.lax.map(fitted, jnp.array([[rate, SHARP_VARIANCE], [(1 + rate) / 2, 1]]))
    return jnp.where(gains.max() > LEAST_GAIN, product(weights[gains.argmax()], basis.whitener), 0)

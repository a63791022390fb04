"""BOLFI in a trust region, for a few parameters and as many continuous summaries, which follow them smoothly.

The surrogate is fitted only where the last batch was drawn, in that region's own units. So one fixed kernel serves
a posterior of any width, and importance sampling can take the place of chains.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import ndtri

from jaxtpc.inference.bolfi.basis import InducingBasis, Standardiser
from jaxtpc.inference.bolfi.regression import Regression
from jaxtpc.inference.bolfi.surrogates import acquisition_energy
from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.importance import SETS, Ellipsoid, ImportanceSample, importance_sample, quasi_random
from jaxtpc.inference.linear import inverse_factor, product
from jaxtpc.inference.posterior import Posterior, Status
from jaxtpc.inference.priors import Prior

LENGTHSCALE, TRUSTED, EDGE_WIDTH = 1.2, 4.0, 0.25  # in standard deviations of the region
GROWTH = 1.5
CONFIDENCE = 2.0  # standard deviations of the surrogate
POINTS_PER_PARAMETER = 8
STEPS, LAST_STEPS = 3, 6
FIRST_NOISE = 0.01  # a guess of its variance, as a share of a summary's in the region
MOST_CHI2 = 25.0  # at the best parameters
LEAST_ESS = 30.0


class LocalModel(NamedTuple):
    """A synthetic likelihood. Each summary's mean, less the observed value, is a linear trend plus a GP, and the
    logarithm of its variance is linear in the parameters. The `whitener` is that of their noise at the centre."""

    basis: InducingBasis
    weights: Float[Array, "size summaries"]
    noise_slopes: Float[Array, "dim summaries"]
    whitener: Float[Array, "summaries summaries"]
    mean_covariance: Float[Array, "size size"]

    @staticmethod
    def learn(evidence: Evidence, noise_scale: Array, observed: Array, region: Ellipsoid, steps: Array) -> "LocalModel":
        """`noise_scale` is each summary's noise in each simulation, over that in the observation, as far as known."""
        dim, size = len(region.centre), len(observed)
        standardise = Standardiser(region.centre, jnp.linalg.norm(region.factor, axis=1))
        points = 1.3 * ndtri(quasi_random(POINTS_PER_PARAMETER * dim, dim))
        basis = InducingBasis.fixed(standardise, LENGTHSCALE, points)
        x, features = standardise(evidence.theta), basis.features(evidence.theta)
        near = (evidence.used & ((x**2).sum(axis=1) < TRUSTED**2)).astype(float)
        share = near / near.sum()
        excess = evidence.summary - observed[None]
        excess /= jnp.sqrt(product(share, excess**2))[None] + 1e-30

        def fitted(given: tuple[Array, Array]) -> tuple[Array, Array, Array]:
            values, scale = given

            def step(_: int, carry: tuple[Regression, Array, Array]) -> tuple[Regression, Array, Array]:
                fit = carry[0].step(features, basis.groups, values, near / (carry[1] * scale**2))
                noise = (values - product(features, fit.weights)) * jax.lax.rsqrt(1 - fit.leverage) / scale
                return fit, product(share, noise**2) + 1e-10, noise

            start = Regression.start(features, jnp.ones(len(basis.groups))), jnp.full((), FIRST_NOISE, float), values
            fit, variance, noise = jax.lax.fori_loop(0, steps, step, start)
            return fit.weights, noise, product(fit.factor.T, fit.factor) / variance

        weights, noise, covariances = jax.lax.map(fitted, (excess.T, noise_scale.T))
        slopes = _log_variance_slopes(x, noise.T, share)
        noise = noise.T * jnp.exp(_log_precision(x, slopes))
        covariance = product(noise.T * share[None], noise) * (1 + 1e-4 * np.eye(size, dtype=np.float32))
        return LocalModel(basis, weights.T, slopes, inverse_factor(covariance), covariances.mean(axis=0))

    def at(self, theta: Array) -> tuple[Array, Array]:
        """The acquisition rule's energy, from a lower confidence bound of the observation's Mahalanobis distance; and
        the negative log-likelihood, in which the variance of the means adds to the noise."""
        features = self.basis.features(theta)
        log_precision = _log_precision(self.basis.standardise(theta), self.noise_slopes)
        chi2 = (product(self.whitener, jnp.exp(log_precision) * product(features, self.weights)) ** 2).sum()
        variance = (features * product(features, self.mean_covariance)).sum()
        loss = (chi2 / (1 + variance) + len(log_precision) * jnp.log1p(variance)) / 2 - log_precision.sum()
        return acquisition_energy(jnp.sqrt(chi2) - CONFIDENCE * jnp.sqrt(variance)), loss


def sampled(
    prior: Prior, observed: Array, evidence: Evidence, noise_scale: Array, region: Ellipsoid
) -> tuple[ImportanceSample, Array]:
    """A sample of the acquisition rule, or of the posterior once the buffer is full; and the least loss in it.
    `region` holds the last sample's moments. While there is no evidence, the sample is of the prior in that region."""
    is_first, is_last = evidence.filled == 0, evidence.filled == len(evidence.used)
    model = LocalModel.learn(evidence, noise_scale, observed, region, jnp.where(is_last, LAST_STEPS, STEPS))

    def log_density(theta: Array) -> tuple[Array, Array]:
        energy, loss = model.at(prior.rounded(theta))
        outside = jnp.maximum(abs(model.basis.standardise(theta)) - jnp.where(is_first, 2.0, TRUSTED), 0)
        energy = jnp.where(is_first, 0, jnp.where(is_last, loss, energy))
        return prior.log_prob(theta) - energy - ((outside / EDGE_WIDTH) ** 2).sum() / 2, loss

    found, least_loss = importance_sample(log_density, region, jnp.where(is_last, SETS, 1))
    # With no match in the region, the sample is pressed against its edge and says nothing of the next one's size.
    factor = jnp.where(~is_first & (least_loss > MOST_CHI2 / 2), GROWTH * region.factor, found.moments.factor)
    return ImportanceSample(
        prior.rounded(found.points), found.weights, Ellipsoid(found.moments.centre, factor)
    ), least_loss


def concluded(sample: ImportanceSample, least_loss: Array) -> Posterior:
    """From the last sample. Its points outside the prior's support, which have no weight, move to the best one."""
    points = jnp.where(sample.weights[:, None] > 0, sample.points, sample.points[sample.weights.argmax()][None])
    return (
        Posterior(points, sample.weights, jnp.full(points.shape[1], sample.ess), sample.r_hat)
        .flagged(Status.OUT_OF_REACH, least_loss > MOST_CHI2 / 2)
        .flagged(Status.TOO_MANY_FAILURES, ~(sample.ess > LEAST_ESS))
    )


def _log_variance_slopes(x: Array, noise: Array, share: Array) -> Float[Array, "dim summaries"]:
    """By Stein's lemma, the squared noise shifts the mean of x by the slope times the variance of x. Each slope is
    shrunk as far as it may be chance."""
    x, ratio = x - product(share, x)[None], noise**2 / product(share, noise**2)[None] - 1
    shift, variance = product(x.T * share[None], ratio), product(x.T**2 * share[None] ** 2, ratio**2)
    return shift * jnp.maximum(1 - 3 * variance / (shift**2 + 1e-30), 0) / (product(share, x**2)[:, None] + 1e-3)


def _log_precision(x: Array, slopes: Array) -> Array:
    """Of one over each summary's standard deviation, relative to the centre."""
    return -product(jnp.clip(x, -2.5, 2.5), slopes) / 2

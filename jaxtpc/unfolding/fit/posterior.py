"""The Laplace posterior of log ν = offset + terms · θ, by Gauss-Newton on the χ² of the detector-level statistics."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from jaxtpc.unfolding.fit.design import Design
from jaxtpc.unfolding.fit.prior import Prior
from jaxtpc.unfolding.fit.statistics import Noise, Statistics

ROUNDS, FIRST_LEARNING = 13, 2  # of Gauss-Newton; and the first after which the prior's variances are updated
HALVINGS = 8  # of a step that raises the cost
STALE = 0.15  # the change of a hat's total, as a logarithm, at which the derivatives are taken anew
FEW = 10  # events, under which such a change counts for less
OFFSET_SHARE = 0.03  # of the variance that would explain the offset is allowed for what the fit adds to it
PROBES, MOST_LEVERAGE = 32, 0.1
FLEXIBLE = 0.01  # a variance that leaves each term to the data
MOST_LOG = 30.0


class Linearised(NamedTuple):
    """The model near some weights: the statistics' `noise`; the `jacobian` J of their whitened values by θ; and what
    the `offset` adds to those."""

    noise: Noise
    jacobian: np.ndarray
    offset: np.ndarray

    @staticmethod
    def of(
        statistics: Statistics, terms: Design, prior: Prior, observed: np.ndarray, sim: np.ndarray, offset: np.ndarray
    ) -> "Linearised":
        noise = statistics.noise(observed, sim)
        jacobian = prior.from_terms(noise.whitened(statistics.sim.crossed(sim, terms)))
        return Linearised(noise, jacobian, noise.whitened(statistics.sim.totals(sim * offset)))

    def precision_root(self, variances: np.ndarray) -> np.ndarray:
        """R, with Rᵀ R the inverse of J V Jᵀ + 1: the whitened statistics' covariance under the prior."""
        scaled = self.jacobian * np.sqrt(variances)
        root = linalg.cholesky(scaled @ scaled.T + np.eye(len(scaled)), lower=True, check_finite=False)
        return linalg.lapack.dtrtri(root, lower=True)[0]


class Posterior(NamedTuple):
    """Its mode, as `coefficients` and as each event's `log_factor`. `root` is the `precision_root` under the `prior`,
    whose variances the errors take as `widened`."""

    prior: Prior
    coefficients: np.ndarray
    log_factor: np.ndarray
    linearised: Linearised
    root: np.ndarray
    widened: np.ndarray

    def under(self, variances: np.ndarray) -> "Posterior":
        """With the same mode, but responding as under a prior of these variances."""
        return self._replace(
            prior=self.prior._replace(variances=variances), root=self.linearised.precision_root(variances)
        )

    def flexible(self) -> "Posterior":
        """Responding to all that the statistics show, as the networks may have."""
        return self.under(self.widened + FLEXIBLE)

    def response(self, residuals: np.ndarray) -> np.ndarray:
        """The change of the terms' coefficients for each column of residuals, by the gain V Jᵀ (J V Jᵀ + 1)⁻¹."""
        solved = self.root.T @ (self.root @ self.linearised.noise.whitened(residuals))
        return self.prior.to_terms(self.prior.variances[:, None] * (self.linearised.jacobian.T @ solved))


def fit(
    statistics: Statistics,
    terms: Design,
    prior: Prior,
    observed: np.ndarray,
    sim: np.ndarray,
    offset: np.ndarray,
    learns: bool,
) -> Posterior:
    """Match `sim` times ν to `observed`. If it `learns`, the evidence sets the prior's variances on the way."""
    counts, theta = statistics.observed.totals(observed), np.zeros(len(prior.variances))

    def log_factor(theta: np.ndarray) -> np.ndarray:
        return np.minimum(offset + terms.times(prior.to_terms(theta)), MOST_LOG)

    def folded(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = sim * np.exp(log_factor(theta))
        return weights, statistics.sim.totals(weights)

    def cost(theta: np.ndarray, expected: np.ndarray) -> float:
        misfit = model.noise.whitened(counts - expected)
        return misfit @ misfit + theta @ (theta / prior.variances - 2 * correction)

    (weights, expected), linearised_at = folded(theta), np.inf
    for turn in range(ROUNDS):
        filled = np.log(abs(expected[: statistics.sim.hats.shape[1]]) + FEW * abs(observed).mean())
        if is_stale := abs(filled - linearised_at).max() > STALE:
            model, linearised_at = Linearised.of(statistics, terms, prior, observed, weights, offset), filled
        root, variances = model.precision_root(prior.variances), prior.variances
        if is_stale:
            correction = prior.from_terms(terms.totals(_leverages(statistics, weights, model.noise, root)))
        gain, mean = linalg.blas.dtrmm(1, root, model.jacobian.T, side=1, lower=1, trans_a=1), variances * correction
        target = model.noise.whitened(counts - expected) + model.jacobian @ (theta - mean)
        mode, like_offset = mean + variances * (gain @ (root @ target)), variances * (gain @ (root @ model.offset))
        determined = variances * np.einsum("ij,ij->i", gain, gain)

        for moved in (theta + (mode - theta) / 2**i for i in range(HALVINGS)):
            if cost(moved, (tried := folded(moved))[1]) < cost(theta, expected):
                theta, (weights, expected) = moved, tried
                break
        if learns and FIRST_LEARNING <= turn < ROUNDS - 1:
            prior = prior.updated(mode**2 + OFFSET_SHARE * like_offset**2, determined)
    return Posterior(prior, theta, log_factor(theta), model, root, prior.widened(mode**2 + like_offset**2, determined))


def _leverages(statistics: Statistics, weights: np.ndarray, noise: Noise, root: np.ndarray) -> np.ndarray:
    """Each simulated event's own part in the slope of χ² / 2 by its log weight, from random probes.

    The same events give the residuals and their derivatives, so a plain fit shrinks heavy weights to lessen their
    noise. The jackknife takes that part out (Angrist, Imbens and Krueger, J. Appl. Econ. 14, 57). It holds for small
    leverages only: an event that decides a statistic alone would grow without bound.
    """
    probes = np.random.default_rng(0).choice([-1, 1], (len(root), PROBES))
    probes = linalg.solve_triangular(noise.root, root.T @ probes, lower=True, trans="T", check_finite=False)
    projected = statistics.sim.times(probes)
    leverages = weights**2 * np.einsum("ij,ij->i", projected, projected) / PROBES
    return leverages * np.exp(-leverages / MOST_LEVERAGE)

"""The Laplace posterior of log ν = offset + terms · θ, by Gauss-Newton on the χ² of the detector-level statistics."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from jaxtpc.unfolding.fit.design import Design
from jaxtpc.unfolding.fit.prior import Prior
from jaxtpc.unfolding.fit.statistics import Noise, Statistics

ROUNDS, UPDATES = 12, 2  # of Gauss-Newton; and of the prior's variances in each
STALE = 0.15  # the change of a statistic's expectation, as a logarithm, at which derivatives are taken anew
MOST_LOG = 30.0
KAPPA = 0.15
PROBES = 32
JACK = 1
ERRK = 0
MOST_LEVERAGE = 0.3
DEBUG = 0


class Linearised(NamedTuple):
    """The model near some weights: the statistics' `noise`, and the `jacobian` of their whitened values by θ."""

    noise: Noise
    jacobian: np.ndarray

    def precision_root(self, variances: np.ndarray) -> np.ndarray:
        """R, with Rᵀ R the inverse of J V Jᵀ + 1: the whitened statistics' covariance under the prior."""
        scaled = self.jacobian * np.sqrt(variances)
        root = linalg.cholesky(scaled @ scaled.T + np.eye(len(scaled)), lower=True, check_finite=False)
        return linalg.lapack.dtrtri(root, lower=True)[0]


class Posterior(NamedTuple):
    """Its mode, as `coefficients` and as `log_factor` for each event. `variances` is the prior's, as the errors take
    it, and `root` the `precision_root` with the `prior` itself."""

    prior: Prior
    coefficients: np.ndarray
    log_factor: np.ndarray
    linearised: Linearised
    root: np.ndarray
    variances: np.ndarray

    def response(self, whitened: np.ndarray) -> np.ndarray:
        """The change of θ for each column's change of the whitened residuals: V Jᵀ (J V Jᵀ + 1)⁻¹."""
        return self.prior.variances[:, None] * (self.linearised.jacobian.T @ (self.root.T @ (self.root @ whitened)))


def fit(
    statistics: Statistics,
    terms: Design,
    observed: np.ndarray,
    sim: np.ndarray,
    offset: np.ndarray,
    prior: Prior,
    learns: bool,
) -> Posterior:
    """Match `sim` times ν to `observed`. If it `learns`, the evidence sets the prior's variances on the way: to hold
    the offset as well as what is added to it, since a change of that size is what the data call for."""
    counts, theta = statistics.observed.totals(observed), np.zeros(len(prior.variances))

    def log_factor(theta: np.ndarray) -> np.ndarray:
        return np.minimum(offset + terms.times(prior.to_terms(theta)), MOST_LOG)

    def at(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = sim * np.exp(log_factor(theta))
        return weights, statistics.sim.totals(weights)

    def cost(theta: np.ndarray, expected: np.ndarray) -> float:
        misfit = model.noise.whitened(counts - expected)
        return misfit @ misfit + theta @ (theta / prior.variances - 2 * correction)

    (weights, expected), hats = at(theta), statistics.sim.hats.shape[1]
    linearised_at, one_event, following = None, abs(observed).mean(), prior
    for turn in range(ROUNDS):
        filled = np.log(abs(expected[:hats]) + 10 * one_event)
        if fresh := linearised_at is None or abs(filled - linearised_at).max() > STALE:
            noise, linearised_at = statistics.noise(observed, weights), filled
            model = Linearised(noise, prior.from_terms(noise.whitened(statistics.sim.crossed(weights, terms))))
            of_offset = noise.whitened(statistics.sim.totals(weights * offset))
        target = noise.whitened(counts - expected) + model.jacobian @ theta
        for _ in range(UPDATES if learns and turn > 1 else 1):
            prior, variances = following, following.variances
            root = model.precision_root(variances)
            if fresh:
                correction, fresh = JACK * prior.from_terms(_jackknife(statistics, terms, weights, noise, root)[None])[0], False
            gain, mean = root @ model.jacobian, variances * correction
            mode, like_offset = variances * (root @ np.column_stack([target - model.jacobian @ mean, of_offset])).T.dot(gain)
            mode, determined = mode + mean, variances * np.einsum("ij,ij->j", gain, gain)
            if learns and turn > 1:
                following = prior.updated(mode**2 + KAPPA * like_offset**2, determined)
        least = cost(theta, expected)
        for share in 0.5 ** np.arange(8):
            tried = at(moved := theta + share * (mode - theta))
            if cost(moved, tried[1]) < least:
                theta, (weights, expected) = moved, tried
                break
        if DEBUG: print(turn, abs(filled-linearised_at).max().round(2), round(least), share, round((noise.whitened(counts-expected)**2).sum()), len(counts), round(determined.sum()), round(weights.max(),1), round(weights.sum()**2/(weights@weights)))
    unresolved = prior.unresolved(mode**2 + like_offset**2, determined)
    return Posterior(prior, theta, log_factor(theta), model, root, prior.variances + unresolved + ERRK * like_offset**2)


def _jackknife(statistics: Statistics, terms: Design, weights: np.ndarray, noise: Noise, root: np.ndarray) -> np.ndarray:
    """What to add to the slope of -χ² / 2 by each term, so that no simulated event meets itself in it.

    The same events give the residuals and their derivatives, so a plain fit shrinks heavy weights to lessen their noise.
    Each event's part in that is its leverage, which random probes estimate (Angrist et al., J. Appl. Econ. 14, 57).
    """
    probes = np.random.default_rng(0).choice([-1, 1], (len(root), PROBES))
    probes = linalg.solve_triangular(noise.root, root.T @ probes, lower=True, trans="T", check_finite=False)
    leverage = weights**2 * (statistics.sim.times(probes) ** 2).mean(axis=1)
    return terms.totals(leverage * np.exp(-leverage / MOST_LEVERAGE))

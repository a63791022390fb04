"""The Laplace posterior of log ν = offset + terms · θ, by Gauss-Newton on the χ² of the detector-level statistics."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from jaxtpc.unfolding.fit.design import Design
from jaxtpc.unfolding.fit.prior import Prior
from jaxtpc.unfolding.fit.statistics import Noise, Statistics

ROUNDS, FIRST_OPTIMISED = 13, 2  # of Gauss-Newton; and the first after which the prior's variances are updated
HALVINGS = 8  # of a step that raises the cost
STALE = 0.15  # the change of a hat's total, as a logarithm, at which the derivatives are taken anew
FEW_EVENTS = 10  # under which such a change counts for less
PROBES, MOST_LEVERAGE = 32, 0.1
FLEXIBLE = 0.01  # a variance that leaves each term to the data
MOST_LOG = 30.0


class Linearised(NamedTuple):
    """The model near some weights: the statistics' `noise`, and the `jacobian` J of their whitened values by θ."""

    noise: Noise
    jacobian: np.ndarray

    @staticmethod
    def of(design: Design, terms: Design, prior: Prior, weights: np.ndarray, noise: Noise) -> "Linearised":
        """The statistics are the totals of the `design` with these `weights`."""
        return Linearised(noise, prior.from_terms(noise.whitened(design.crossed(weights, terms))))

    def solved(self, variances: np.ndarray, root: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The θ of least |target - J θ|² + θᵀ V⁻¹ θ, and the share γ of each coefficient that the data determine."""
        gain = linalg.blas.dtrmm(1, root, self.jacobian.T, side=1, lower=1, trans_a=1)
        return variances * (gain @ (root @ target)), variances * np.einsum("ij,ij->i", gain, gain)

    def precision_root(self, variances: np.ndarray) -> np.ndarray:
        """R, with Rᵀ R the inverse of J V Jᵀ + 1: the whitened statistics' covariance under the prior."""
        scaled = self.jacobian * np.sqrt(variances)
        root = linalg.cholesky(scaled @ scaled.T + np.eye(len(scaled)), lower=True, check_finite=False)
        return linalg.lapack.dtrtri(root, lower=True)[0]


class Gain(NamedTuple):
    """How the fit responds under a `prior`, for which `root` is the `precision_root`."""

    prior: Prior
    linearised: Linearised
    root: np.ndarray

    def under(self, variances: np.ndarray) -> "Gain":
        return Gain(
            self.prior._replace(variances=variances), self.linearised, self.linearised.precision_root(variances)
        )

    def covariance_times(self, slopes: np.ndarray) -> np.ndarray:
        """The change of the terms' coefficients for each column of slopes of the log posterior by them."""
        free = self.prior.variances[:, None] * self.prior.from_terms(slopes.T).T
        return self.prior.to_terms(free) - self.response(self.linearised.noise.root @ (self.linearised.jacobian @ free))

    def response(self, residuals: np.ndarray) -> np.ndarray:
        """The change of the terms' coefficients for each column of residuals, by the gain V Jᵀ (J V Jᵀ + 1)⁻¹."""
        solved = self.root.T @ (self.root @ self.linearised.noise.whitened(residuals))
        return self.prior.to_terms(self.prior.variances[:, None] * (self.linearised.jacobian.T @ solved))


@dataclass(frozen=True)
class Posterior:
    """Its mode, as `coefficients` and as each event's `log_factor`; and its `gain`.

    The rest is for the errors: the `squares` and the `effective_dof` of the evidence's last step; the `first_prior`;
    and, if the fit had an offset, the `whole_target` that all of log ν explains.
    """

    coefficients: np.ndarray
    log_factor: np.ndarray
    gain: Gain
    squares: np.ndarray
    effective_dof: np.ndarray
    first_prior: Prior
    whole_target: np.ndarray | None

    @property
    def prior(self) -> Prior:
        return self.gain.prior

    @property
    def linearised(self) -> Linearised:
        return self.gain.linearised

    @cached_property
    def widened(self) -> np.ndarray:
        """The prior's variances, as the errors take them."""
        own, target = self.prior.widened(self.squares, self.effective_dof), self.whole_target
        if target is None:
            return own
        return np.maximum(own, explaining(self.linearised, self.first_prior, target, ROUNDS - FIRST_OPTIMISED))

    @cached_property
    def flexible(self) -> Gain:
        """Responding to all that the statistics show, as the networks may have."""
        return self.gain.under(self.widened + FLEXIBLE)


def fit(
    statistics: Statistics,
    terms: Design,
    prior: Prior,
    observed: np.ndarray,
    sim: np.ndarray,
    offset: np.ndarray,
    optimises_prior: bool,
    first_noise: Noise | None = None,
) -> Posterior:
    """Match `sim` times ν to `observed`. If it `optimises_prior`, the evidence sets the variances on the way. The
    `first_noise`, if it is known, is that at the `offset`."""
    counts, theta, first_prior = statistics.observed.totals(observed), np.zeros(len(prior.variances)), prior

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
        filled = np.log(abs(expected[: statistics.sim.hat_count]) + FEW_EVENTS * abs(observed).mean())
        if is_stale := abs(filled - linearised_at).max() > STALE:
            noise = first_noise if first_noise and not turn else statistics.noise(observed, weights)
            model, linearised_at = Linearised.of(statistics.sim, terms, prior, weights, noise), filled
        root = model.precision_root(prior.variances)
        if is_stale:
            correction = prior.from_terms(terms.totals(leverages(statistics, weights, model.noise, root)))
        target, mean = model.noise.whitened(counts - expected) + model.jacobian @ theta, prior.variances * correction
        mode, effective_dof = model.solved(prior.variances, root, target - model.jacobian @ mean)
        mode += mean

        for moved in (theta + (mode - theta) / 2**i for i in range(HALVINGS)):
            if cost(moved, (tried := folded(moved))[1]) < cost(theta, expected):
                theta, (weights, expected) = moved, tried
                break
        if optimises_prior and FIRST_OPTIMISED <= turn < ROUNDS - 1:
            prior = prior.updated(mode**2, effective_dof)

    whole = target + model.noise.whitened(statistics.sim.totals(weights * offset)) if offset.any() else None
    return Posterior(theta, log_factor(theta), Gain(prior, model, root), mode**2, effective_dof, first_prior, whole)


def explaining(model: Linearised, prior: Prior, target: np.ndarray, rounds: int) -> np.ndarray:
    """The widened variances that would explain this `target`. The errors need those for all of log ν, offset and all:
    where the data are silent, nature may differ from the simulation by as much as it does elsewhere."""
    for _ in range(rounds):
        mode, effective_dof = model.solved(prior.variances, model.precision_root(prior.variances), target)
        prior = prior.updated(mode**2, effective_dof)
    return prior.widened(mode**2, effective_dof)


def leverages(statistics: Statistics, weights: np.ndarray, noise: Noise, root: np.ndarray) -> np.ndarray:
    """Each simulated event's own part in the slope of χ² / 2 by its log weight, from random probes.

    The same events give the residuals and their derivatives, so a plain fit shrinks heavy weights to lessen their
    noise. The jackknife takes that part out (Angrist, Imbens and Krueger, J. Appl. Econ. 14, 57). It holds for small
    leverages only: an event that decides a statistic alone would grow without bound.
    """
    probes = np.random.default_rng(0).choice([-1, 1], (len(root), PROBES))
    probes = linalg.solve_triangular(noise.root, root.T @ probes, lower=True, trans="T", check_finite=False)
    projected = statistics.sim.times(probes)
    projected *= weights.astype(np.float32)[:, None]
    own = np.einsum("ij,ij->i", projected, projected) / PROBES
    return own * np.exp(-own / MOST_LEVERAGE)

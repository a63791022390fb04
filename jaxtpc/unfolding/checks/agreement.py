"""The test of whether the reweighted simulation agrees with the data.

It has two halves, either of which can fail: the χ² of all the features' hats, for broad differences; and the most
significant single difference, among windows of every width along each feature, the products of pairs, and any further
statistics.

A fit absorbs part of the noise. So its windows are judged by the smaller covariance that it leaves them, and its χ²
counts only what no reweighting could absorb.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, ndtr

from jaxtpc.unfolding.fit.posterior import Posterior
from jaxtpc.unfolding.fit.statistics import Noise, Statistics

SIGNIFICANCE_LEVEL = 0.01  # the p-value under which the two disagree
LEAST_LEFT = 0.05  # of a statistic's variance, after a fit: that is as far as its linear theory is trusted


class Agreement(NamedTuple):
    """The hats' χ² over its expectation; and the p-value of the whole test."""

    chi2: float
    p_value: float


class AgreementTest(NamedTuple):
    """The `windows` combine the statistics, and `spreads` holds the standard deviation of each. `unexplained` maps the
    whitened residuals to what no reweighting absorbs; there the hats' χ² has this `mean` and `variance`."""

    statistics: Statistics
    noise: Noise
    windows: sparse.csr_array
    spreads: np.ndarray
    unexplained: np.ndarray
    mean: float
    variance: float

    @staticmethod
    def of(statistics: Statistics, noise: Noise, fitted: Posterior | None = None) -> "AgreementTest":
        """For weights with this `noise`: fixed ones, or the mode of a posterior that was `fitted` to these data."""
        hats, curves = statistics.sim.hat_count, len(statistics.basis.along)
        after = before = noise.whitened(noise.whitened(noise.covariance).T)
        unexplained = identity = np.eye(len(before))
        if fitted is not None:
            left = fitted.gain.root.T @ fitted.gain.root  # the residuals are this, times a draw of J V Jᵀ + noise
            after = (1 - LEAST_LEFT) * (left + left @ (before - identity) @ left) + LEAST_LEFT * before
            root = fitted.flexible.root
            unexplained = root.T @ root
        blocks = [*[_windows(hats // curves)] * curves, sparse.eye_array(len(before) - hats)]
        windows = sparse.block_diag(list(map(sparse.csr_array, blocks)), "csr")
        ridge = (noise.root**2).sum(axis=1) - np.diag(noise.covariance)
        variances = (windows @ (noise.root @ after @ noise.root.T) * windows).sum(axis=1) + windows**2 @ ridge
        own = unexplained[:hats] @ before @ unexplained[:hats].T
        moments = max(np.trace(own), 1), max(2 * (own**2).sum(), 2)
        return AgreementTest(statistics, noise, windows, np.sqrt(variances), unexplained, *moments)

    def __call__(self, observed: np.ndarray, sim: np.ndarray) -> Agreement:
        """
        >>> x, ones = np.random.default_rng(0).normal(size=(2000, 1)), np.ones(1000)
        >>> statistics = Statistics.of(x, 1, ones, ones)
        >>> test = AgreementTest.of(statistics, statistics.noise(ones, ones))
        >>> [test(ones, weights).p_value < SIGNIFICANCE_LEVEL for weights in (ones, np.exp(0.3 * x[1000:, 0] - 0.045))]
        [False, True]
        """
        residuals, hats = self.statistics.residuals(observed, sim), self.statistics.sim.hat_count
        of_hats, of_dense = np.split(self.unexplained @ self.noise.whitened(residuals), [hats])
        chi2 = of_hats @ of_hats
        broad = chdtrc(2 * self.mean**2 / self.variance, 2 * chi2 * self.mean / self.variance)  # Satterthwaite

        excess = self.windows @ residuals
        sizes = self.windows @ self.statistics.sim.sizes(sim)
        # The square root of a count is nearly normal where the count is not.
        skew = (1 + np.sqrt(1 + np.maximum(excess, 0) / (sizes + abs(observed).mean()))) / 2
        features = self.statistics.basis.curved
        trials = len(excess) + len(of_dense) + features * (features - 1) // 2 - self.statistics.basis.pairs.shape[1]
        # Whitened, a product is taken at fixed marginals: that shows a wrong resolution between correlated features.
        conditional = of_dense / np.sqrt((self.unexplained[hats:] ** 2).sum(axis=1) + LEAST_LEFT)
        single = _after_trials(2 * ndtr(-abs(np.append(excess / (skew * self.spreads), conditional)).max()), trials)
        return Agreement(float(chi2 / self.mean), _after_trials(min(broad, single), 2))


def _after_trials(p_value: float, trials: int) -> float:
    """Šidák's correction."""
    return float(-np.expm1(trials * np.log1p(-min(p_value, 1 - 1e-12))))


@cache
def _windows(knots: int) -> np.ndarray:
    """Runs of 1, 2, 4, ... hats, which overlap by half: (windows, knots)."""
    widths = [2**i for i in range((knots - 1).bit_length())]
    runs = [(start, width) for width in widths for start in range(-(width // 2), knots, max(width // 2, 1))]
    return np.unique([[start <= i < start + width for i in range(knots)] for start, width in runs], axis=0).astype(
        float
    )

"""The gentlest change of weights that gives a sample other means, variances and correlations."""

import numpy as np

from jaxtpc.unfolding.products import Products

MOST_CROSSED = 16  # features; beyond that only their squares, since the cost grows as the fourth power
ROWS = 30_000  # that the Hessian is taken from
STEPS, SETTLED = 8, 3e-3  # at most; and the spread of a last step in the log weights


def quadratic_terms(features: np.ndarray) -> Products:
    """The features, then their products."""
    count, factors = features.shape[1], np.ones((1 + features.shape[1], len(features)), np.float32)
    features.T.clip(-3, 3, out=factors[1:])
    pairs = np.array(np.triu_indices(count) if count <= MOST_CROSSED else np.diag_indices(count))
    return Products(factors, np.hstack([[np.zeros(count, int), 1 + np.arange(count)], 1 + pairs]))


def tilted(terms: Products, weights: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The weights times exp(θ · terms), by Newton's method, so that the terms have these `means`.

    >>> x = np.random.default_rng(0).normal(size=(5000, 1))
    >>> round(float(np.average(x[:, 0], weights=tilted(quadratic_terms(x), np.ones(5000), np.array([0.5, 1.0])))), 2)
    0.5
    """
    found, some = weights / weights.sum(), slice(None, None, 1 + len(weights) // ROWS)
    sampled = terms.transposed(some)
    for _ in range(STEPS * bool(terms.shape[1])):
        own = terms.totals(found)
        hessian = np.cov(sampled, aweights=abs(found[some]), dtype=np.float32) + 1e-3 * np.eye(len(own))
        slopes = np.linalg.solve(hessian, means - own)
        change = terms.times(slopes) - own @ slopes
        found = found * np.exp(change / max(1, 2 * change[some].std(), change.max() / 3))
        found /= found.sum()
        if change[some].std() < SETTLED:
            break
    return found * weights.sum()

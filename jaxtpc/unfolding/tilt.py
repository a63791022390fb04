"""The gentlest change of weights that gives a sample other means, variances and correlations."""

import numpy as np

MOST_CROSSED = 16  # features; beyond that only their squares, since the cost grows as the fourth power
ROWS = 30_000  # that the Hessian is taken from
STEPS, SETTLED = 8, 3e-3  # at most; and the spread of a last step in the log weights


def quadratic_terms(features: np.ndarray) -> np.ndarray:
    x = np.clip(features, -3, 3)
    first, second = np.triu_indices(x.shape[1]) if x.shape[1] <= MOST_CROSSED else np.diag_indices(x.shape[1])
    return np.concatenate([x, x.take(first, axis=1) * x.take(second, axis=1)], axis=1)


def tilted(terms: np.ndarray, weights: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The weights times exp(θ · terms), by Newton's method, so that the terms have these `means`.

    >>> x = np.random.default_rng(0).normal(size=(5000, 1))
    >>> round(float(np.average(x[:, 0], weights=tilted(x, np.ones(5000), np.array([0.5])))), 2)
    0.5
    """
    found, some = weights / weights.sum(), slice(None, None, 1 + len(terms) // ROWS)
    for _ in range(STEPS * bool(terms.shape[1])):
        own = found.astype(terms.dtype) @ terms
        hessian = np.cov(terms[some].T, aweights=abs(found[some]), dtype=np.float32) + 1e-3 * np.eye(len(own))
        change = (terms - own) @ np.linalg.solve(hessian, means - own).astype(terms.dtype)
        found = found * np.exp(change / max(1, 2 * change[some].std(), change.max() / 3))
        found /= found.sum()
        if change[some].std() < SETTLED:
            break
    return found * weights.sum()

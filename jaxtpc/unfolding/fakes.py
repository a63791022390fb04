"""Fakes: events that pass the detector level and fail the particle level.

As in arXiv:2105.04448, the data are scaled at each point x of the detector level by the purity p(x), the simulation's
share of real events. Where fakes migrate across a cut, the purity depends on the spectrum: by Tweedie's formula, a
factor ν moves it by ∇p · Σ · ∇log ν, with Σ the detector's resolution. That product is the covariance of p and log ν
within the resolution, which the real events show. So the values of the events that fail are never needed.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array
from scipy import linalg

from jaxtpc.unfolding.fit.basis import Basis
from jaxtpc.unfolding.omnifold.classifier import Classifier, matching_factor
from jaxtpc.unfolding.omnifold.step import Weights

CELLS = 8  # for the mean at each point of the particle level
MIGRATION_ERROR = 0.3  # of the correction, which is of first order
LEAST_RESOLVED, MOST_SHIFT = 0.1, 2.0
SLOPE_RIDGE = 0.3  # the shift is all but constant across one edge, which spans about this variance of a feature


class Fakes(NamedTuple):
    """The `purity` and its `relative_error` from migration, for each observed event; and each simulated
    event's `influence`: what the data times the purity would gain, were that event simulated once more."""

    purity: np.ndarray
    relative_error: np.ndarray
    influence: np.ndarray

    @staticmethod
    def of(
        key: Array, detector: Classifier, weights: Weights, is_real: np.ndarray, features: np.ndarray, gen: np.ndarray
    ) -> "Fakes":
        """`features` are for the observed rows, then the simulated; `gen` holds those of the particle level."""
        observed, sim, _ = weights
        source = np.append(0 * observed, sim)
        purity = matching_factor(key, detector, np.append(0 * observed, sim * is_real), source)
        ratio = matching_factor(key, detector, np.append(observed, 0 * sim), source)[len(observed) :]
        of_observed, of_sim = np.split(purity, [len(observed)])
        seen = is_real & (sim != 0)
        at_observed, at_sim = np.split(np.column_stack([np.ones(len(features)), features.clip(-3, 3)]), [len(observed)])
        slopes = _logit_shift(of_sim[seen], np.log(ratio[seen]), at_sim[seen], gen[seen], abs(sim[seen]))
        odds = np.exp(np.clip(at_observed @ slopes, -MOST_SHIFT, MOST_SHIFT))
        impurity = np.clip(1 - of_observed, 0, 1)
        moved = odds / (impurity + (1 - impurity) * odds)
        return Fakes(of_observed * moved, MIGRATION_ERROR * (1 - 1 / moved), sim * ratio * (is_real - of_sim))


def _logit_shift(
    purity: np.ndarray, log_ratio: np.ndarray, x: np.ndarray, gen: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The shift of the purity's logit, as the coefficients of a linear function of the detector level `x`.

    The detector level's `log_ratio` is log ν, flattened by the share of its variance that the particle level explains.
    """
    terms, both = Basis.learn(gen, gen.shape[1], CELLS).terms(gen), np.column_stack([purity, log_ratio])
    gram = terms.crossed(weights, terms)
    gram += 1e-4 * np.diag(np.diag(gram)) + weights.mean() * np.eye(len(gram))
    left = both - terms.times(linalg.solve(gram, terms.totals(weights[:, None] * both), assume_a="pos"))
    resolved = max(
        1 - np.cov(left[:, 1], aweights=weights) / (np.cov(log_ratio, aweights=weights) + 1e-12), LEAST_RESOLVED
    )
    hessian = x.T * (weights * purity * np.clip(1 - purity, 0, 1)) @ x
    ridge = SLOPE_RIDGE * hessian[0, 0] * (np.arange(len(hessian)) > 0) + weights.mean()
    return linalg.solve(hessian + np.diag(ridge), x.T @ (weights * left.prod(axis=1)) / resolved, assume_a="pos")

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

CELLS = 8  # for the mean at each point of the particle level
MIGRATION_ERROR = 0.3  # of the correction, which is of first order
LEAST_RESOLVED = 0.1


class Fakes(NamedTuple):
    """The `purity` and its `relative_error` from migration, for each observed event; and each simulated
    event's `influence`: what the data times the purity would gain, were that event simulated once more."""

    purity: np.ndarray
    relative_error: np.ndarray
    influence: np.ndarray

    @staticmethod
    def of(
        key: Array, detector: Classifier, observed: np.ndarray, sim: np.ndarray, is_real: np.ndarray, gen: np.ndarray
    ) -> "Fakes":
        """From the weights of the `observed` and the simulated events, and the latter's particle-level features."""
        source = np.append(0 * observed, sim)
        purity = matching_factor(key, detector, np.append(0 * observed, sim * is_real), source)
        ratio = matching_factor(key, detector, np.append(observed, 0 * sim), source)[len(observed) :]
        of_observed, of_sim = np.split(purity, [len(observed)])
        seen = is_real & (sim != 0)
        odds = np.exp(_logit_shift(of_sim[seen], np.log(ratio[seen]), gen[seen], abs(sim[seen])))
        impurity = np.clip(1 - of_observed, 0, 1)
        moved = odds / (impurity + (1 - impurity) * odds)
        return Fakes(of_observed * moved, MIGRATION_ERROR * (1 - 1 / moved), sim * ratio * (is_real - of_sim))


def _logit_shift(purity: np.ndarray, log_ratio: np.ndarray, gen: np.ndarray, weights: np.ndarray) -> float:
    """The detector level's `log_ratio` is log ν, flattened by the share of its variance that the particle level
    explains."""
    terms, both = Basis.learn(gen, gen.shape[1], CELLS).terms(gen), np.column_stack([purity, log_ratio])
    gram = terms.crossed(weights, terms)
    gram += 1e-4 * np.diag(np.diag(gram)) + weights.mean() * np.eye(len(gram))
    left = both - terms.times(linalg.solve(gram, terms.totals(weights[:, None] * both), assume_a="pos"))
    within, overall = np.cov(left.T, aweights=weights), np.cov(log_ratio, aweights=weights)
    resolved = max(1 - within[1, 1] / (overall + 1e-12), LEAST_RESOLVED)
    return within[0, 1] / resolved / (np.average(purity * np.clip(1 - purity, 0, 1), weights=weights) + 1e-12)

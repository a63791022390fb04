"""How much a set of weighted events is worth."""

from collections.abc import Callable
from typing import Any

import numpy as np


def effective_events(weights: np.ndarray) -> float:
    """(Σw)² / Σw²: how many unweighted events would be as precise."""
    return float(weights.sum() ** 2 / max((weights**2).sum(), np.finfo(float).tiny))


def typical_weight(weights: np.ndarray, total: Callable[[np.ndarray], Any] = np.sum) -> Any:
    """Σw² / Σ|w|: the weight of the event at which a random share of the total lies, on average. The `total` may be
    one for each of several regions."""
    return total(weights**2) / np.maximum(total(abs(weights)), np.finfo(float).tiny)


def over(upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """The ratio of two totals, and 0 where the lower one is empty."""
    return np.where(lower != 0, upper / np.where(lower != 0, lower, 1), 0)

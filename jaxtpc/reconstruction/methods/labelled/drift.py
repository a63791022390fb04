"""What depth does to an event, as polynomials that are fitted to labelled events."""

from typing import Any

import numpy as np

RIDGE = 1e-6
POWERS = [(i, j) for i in range(6) for j in range(6 - i)]


def drift_terms(u: Any, v: Any, down: Any) -> list[Any]:
    """Monomials of the position, as shares of the radius, times the share of the drift length and its square."""
    return [down * u**i * v**j for i, j in POWERS] + [down**2 * u**i * v**j for i, j in POWERS if i + j <= 3]


def drift_coefficients(scaled: np.ndarray, values: np.ndarray, weights: np.ndarray, with_surface: bool) -> np.ndarray:
    """Of the `drift_terms` at the `scaled` (u, v, down), by weighted least squares with outliers down-weighted (Huber).

    `with_surface` fits terms that do not depend on depth too, and leaves them out of the result.
    """
    u, v, down = scaled.T.astype(float)
    terms = drift_terms(u, v, down)
    design = np.column_stack(terms + [u**i * v**j for i, j in POWERS] * with_surface)
    robust = np.ones(len(design))
    for _ in range(3):
        weighted = design * (weights * robust / weights.sum())[:, None]
        found = np.linalg.solve(weighted.T @ design + RIDGE * np.eye(design.shape[1]), weighted.T @ values)
        misses = np.sqrt(weights) * np.linalg.norm(values - design @ found, axis=1)
        robust = np.minimum(3 * np.median(misses) / (misses + 1e-30), 1)
    return found[: len(terms)].astype("f")

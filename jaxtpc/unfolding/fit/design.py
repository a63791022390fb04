"""A design matrix: the values of many functions (columns) for each event (rows)."""

from typing import NamedTuple

import numpy as np
from scipy import sparse


class Design(NamedTuple):
    """The sparse columns, `hats`, come before the `dense` ones.

    >>> design = Design(sparse.csr_array(np.eye(2, dtype=np.float32)), np.ones((2, 1), np.float32))
    >>> design.times(np.array([1.0, 2.0, 10.0])).tolist(), design.totals(np.array([3.0, 4.0])).tolist()
    ([11.0, 12.0], [3.0, 4.0, 7.0])
    """

    hats: sparse.csr_array
    dense: np.ndarray

    def rows(self, which: slice | np.ndarray) -> "Design":
        return Design(self.hats[which], self.dense[which])

    def with_columns(self, extra: np.ndarray) -> "Design":
        return Design(self.hats, np.hstack([self.dense, extra], dtype=np.float32)) if extra.size else self

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """X θ, for one vector θ or for each column of a matrix."""
        first, second = np.split(coefficients.astype(np.float32), [self.hats.shape[1]])
        return self.hats @ first + self.dense @ second

    def totals(self, weights: np.ndarray) -> np.ndarray:
        """Xᵀ w, for one vector w or for each column of a matrix."""
        # A hat's total is large beside its noise, so one vector's is summed in double precision.
        return np.concatenate([self.hats.T @ weights, self.dense.T @ weights.astype(np.float32)], dtype=float)

    def crossed(self, weights: np.ndarray, other: "Design") -> np.ndarray:
        """Xᵀ diag(w) Y."""
        hats = (sparse.diags_array(weights.astype(float)) @ self.hats).T
        dense = self.dense * weights.astype(np.float32)[:, None]
        corner = hats @ other.dense
        mirrored = corner if other is self else other.hats.T @ dense.astype(float)
        return np.block([[(hats.tocsr() @ other.hats).toarray(), corner], [mirrored.T, dense.T @ other.dense]])

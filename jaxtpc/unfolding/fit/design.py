"""A design matrix: the values of many functions (columns) for each event (rows)."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

BLOCK = 2**14  # rows that are summed in single precision, and that fit in the cache


class Design(NamedTuple):
    """The sparse columns, `hats`, come before the `dense` ones. Each curve has so many `knots`, with a hat on each.

    >>> design = Design.of(np.array([[0.0], [0.5]]), 1.0, knots=2, dense=np.ones((2, 1), np.float32))
    >>> design.times(np.array([1.0, 2.0, 10.0])).tolist(), design.totals(np.array([3.0, 4.0])).tolist()
    ([11.0, 11.5], [5.0, 2.0, 7.0])
    """

    hats: sparse.csr_array
    dense: np.ndarray
    knots: int

    @staticmethod
    def of(places: np.ndarray, sizes: np.ndarray | float, knots: int, dense: np.ndarray) -> "Design":
        """Each event lies between two knots of each curve, and its two hats there add up to its size."""
        whole, curves = np.floor(places), places.shape[1]
        first, upper = whole.astype(np.int32) + knots * np.arange(curves, dtype=np.int32), sizes * (places - whole)
        heights = np.stack([sizes - upper, upper], axis=-1, dtype=np.float32)
        return Design(_rows(heights, np.stack([first, first + 1], axis=-1), curves * knots), dense, knots)

    def with_columns(self, extra: np.ndarray) -> "Design":
        return self._replace(dense=np.hstack([self.dense, extra], dtype=np.float32)) if extra.size else self

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """X θ, for one vector θ or for each column of a matrix."""
        first, second = np.split(coefficients.astype(np.float32), [self.hats.shape[1]])
        return self.hats @ first + self.dense @ second

    def totals(self, weights: np.ndarray) -> np.ndarray:
        """Xᵀ w, for one vector w or for each column of a matrix. The hats are summed in the weights' precision."""
        return np.concatenate(
            [self.hats.T @ weights, self.dense.T @ weights.astype(np.float32, copy=False)], dtype=float
        )

    def crossed(self, weights: np.ndarray, other: "Design") -> np.ndarray:
        """Xᵀ diag(w) Y."""
        unit = max(abs(weights).max(), np.finfo(float).tiny)  # single precision has a narrow range
        total = np.zeros([each.hats.shape[1] + each.dense.shape[1] for each in (self, other)])
        for rows in (slice(start, start + BLOCK) for start in range(0, len(weights), BLOCK)):
            (heights, columns), (theirs, their_columns) = self._entries(rows), other._entries(rows)
            w, width = (weights[rows, None] / unit).astype(np.float32), other.hats.shape[1]
            heights, dense = heights * w[..., None], self.dense[rows] * w
            own_hats, their_hats = _rows(heights, columns, self.hats.shape[1]), _rows(theirs, their_columns, width)
            hats, rest = np.split(total, [self.hats.shape[1]])
            # A product of two sparse matrices is slow. So each event's hats are shifted by its cell of one curve.
            for curve, block in enumerate(hats.reshape(-1, self.knots, total.shape[1])):
                shifted = their_columns + (columns[:, curve, :1, None] - curve * self.knots) * width
                sums = _rows(theirs, shifted, (self.knots - 1) * width).T @ heights[:, curve]
                block[:-1, :width] += sums[:, 0].reshape(-1, width)
                block[1:, :width] += sums[:, 1].reshape(-1, width)
            hats[:, width:] += (corner := own_hats.T @ other.dense[rows])
            rest[:, :width] += (corner if other is self else their_hats.T @ dense).T
            rest[:, width:] += dense.T @ other.dense[rows]
        return unit * total

    def _entries(self, rows: slice) -> list[np.ndarray]:
        """The hats' heights and columns: (events, curves, 2)."""
        return [each.reshape(len(self.dense), -1, 2)[rows] for each in (self.hats.data, self.hats.indices)]


def _rows(values: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
    """A matrix with equally many entries in each row."""
    starts = np.arange(0, values.size + 1, values[0].size, dtype=sparse.get_index_dtype(maxval=values.size))
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(values), width))

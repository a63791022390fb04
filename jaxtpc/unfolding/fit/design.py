"""A design matrix: the values of many functions (columns) for each event (rows)."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxtpc.parallel.blocks import BLOCK, in_blocks, sum_of_blocks
from jaxtpc.unfolding.products import Products


class Design(NamedTuple):
    """The sparse columns, with a matrix of `hats` for each block of rows, come before the `dense` ones. Each curve has
    so many `knots`, with a hat on each.

    >>> ones = Products(np.ones((1, 2)), np.zeros((2, 1), int))
    >>> design = Design([hats_at(np.array([[0.0], [0.5]]), 1.0, knots=2)], ones, knots=2)
    >>> design.times(np.array([1.0, 2.0, 10.0])).tolist(), design.totals(np.array([3.0, 4.0])).tolist()
    ([11.0, 11.5], [5.0, 2.0, 7.0])
    """

    hats: list[sparse.csr_array]
    dense: Products
    knots: int

    @property
    def events(self) -> int:
        return self.dense.shape[0]

    @property
    def hat_count(self) -> int:
        return self.hats[0].shape[1]

    def with_columns(self, extra: np.ndarray) -> "Design":
        return self._replace(dense=self.dense.with_columns(extra)) if extra.size else self

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """X θ, for one vector θ or for each column of a matrix."""
        first, second = np.split(coefficients.astype(np.float32, order="C"), [self.hat_count])
        found = np.empty((self.events, *coefficients.shape[1:]), np.float32)

        def fill(rows: slice) -> None:
            np.add(self._hats(rows) @ first, self.dense.transposed(rows).T @ second, out=found[rows])

        in_blocks(fill, self.events)
        return found

    def totals(self, weights: np.ndarray, scale: np.ndarray | None = None) -> np.ndarray:
        """Xᵀ w, for one vector w; or for each column of a matrix, whose rows may first be multiplied by a `scale`. The
        hats are summed in the weights' precision."""

        def total(rows: slice) -> np.ndarray:
            own = weights[rows] if scale is None else weights[rows] * scale[rows, None].astype(weights.dtype)
            dense = self.dense.transposed(rows) @ own.astype(np.float32, copy=False)
            return np.concatenate([self._hats(rows).T @ own, dense], dtype=float)

        return sum_of_blocks(total, self.events)

    def hat_totals(self, weights: np.ndarray) -> np.ndarray:
        return sum_of_blocks(lambda rows: self._hats(rows).T @ weights[rows], self.events)

    def sizes(self, weights: np.ndarray) -> np.ndarray:
        """|X|ᵀ |w|."""
        dense = sum_of_blocks(
            lambda rows: abs(self.dense.transposed(rows)) @ abs(weights[rows]).astype("f"), self.events
        )
        return np.append(self.hat_totals(abs(weights)), dense)

    def crossed(self, weights: np.ndarray, other: "Design") -> np.ndarray:
        """Xᵀ diag(w) Y."""
        unit = max(abs(weights).max(), np.finfo(float).tiny)  # single precision has a narrow range
        return unit * sum_of_blocks(lambda rows: self._crossed(rows, weights[rows] / unit, other), self.events)

    def _crossed(self, rows: slice, weights: np.ndarray, other: "Design") -> np.ndarray:
        own_hats, their_hats, w = self._hats(rows), other._hats(rows), weights.astype(np.float32)
        (heights, columns), (theirs, their_columns) = _entries(own_hats), _entries(their_hats)
        heights, dense, width = heights * w[:, None, None], self.dense.transposed(rows), other.hat_count
        their_dense = np.ascontiguousarray((dense if other is self else other.dense.transposed(rows)).T)
        dense = dense * w
        total = np.zeros([each.hat_count + each.dense.shape[1] for each in (self, other)])
        hats, rest = np.split(total, [self.hat_count])
        # A product of two sparse matrices is slow. So each event's hats are shifted by its cell of one curve.
        for curve, block in enumerate(hats.reshape(-1, self.knots, total.shape[1])):
            first = curve if other is self else 0  # the rest follows by symmetry
            shifted = their_columns[:, first:] + (columns[:, curve, :1, None] - curve * self.knots) * width
            sums = _rows(theirs[:, first:], shifted, (self.knots - 1) * width).T @ heights[:, curve]
            block[:-1, :width] += sums[:, 0].reshape(-1, width)
            block[1:, :width] += sums[:, 1].reshape(-1, width)
        if other is self:
            hats[:, :width] = np.triu(hats[:, :width]) + np.triu(hats[:, :width], 1).T
        hats[:, width:] = corner = _rows(heights, columns, self.hat_count).T @ their_dense
        rest[:, :width] = (corner if other is self else their_hats.T @ dense.T).T
        rest[:, width:] = dense @ their_dense
        return total

    def _hats(self, rows: slice) -> sparse.csr_array:
        return self.hats[rows.start // BLOCK]


def hats_at(places: np.ndarray, sizes: np.ndarray | float, knots: int) -> sparse.csr_array:
    """Each event lies between two knots of each curve, and its two hats there add up to its size."""
    whole, curves = np.floor(places), places.shape[1]
    first, upper = whole.astype(np.int32) + knots * np.arange(curves, dtype=np.int32), sizes * (places - whole)
    heights = np.stack([sizes - upper, upper], axis=-1, dtype=np.float32)
    return _rows(heights, np.stack([first, first + 1], axis=-1), curves * knots)


def _entries(hats: sparse.csr_array) -> list[np.ndarray]:
    """Their heights and columns: (events, curves, 2)."""
    return [each.reshape(hats.shape[0], -1, 2) for each in (hats.data, hats.indices)]


def _rows(values: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
    """A matrix with equally many entries in each row."""
    starts = np.arange(0, values.size + 1, values[0].size, dtype=np.int32)
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(values), width))

"""A matrix whose columns are products of a few features. It is written out only a block of rows at a time."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxtpc.parallel.blocks import in_blocks, sum_of_blocks


class Products(NamedTuple):
    """Each column is the product of the two `factors` (factors, events) that `pairs` (2, columns) names. The first
    factor is 1, so any other can be a column by itself.

    >>> products = Products(np.array([[1.0, 1.0], [2.0, 3.0]]), pairs=np.array([[0, 1], [1, 1]]))
    >>> products.transposed(slice(None)).tolist(), products.totals(np.ones(2)).tolist()
    ([[2.0, 3.0], [4.0, 9.0]], [5.0, 13.0])
    """

    factors: np.ndarray
    pairs: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.factors.shape[1], self.pairs.shape[1]

    def with_factors(self, indices: np.ndarray) -> "Products":
        """With each of these as a further column."""
        return self._replace(pairs=np.hstack([self.pairs, [0 * indices, indices]]))

    def with_columns(self, extra: np.ndarray) -> "Products":
        grown = self._replace(factors=np.vstack([self.factors, extra.T], dtype=np.float32))
        return grown.with_factors(np.arange(len(self.factors), len(grown.factors)))

    def transposed(self, rows: slice) -> np.ndarray:
        """(columns, rows). A run of columns with one first factor and consecutive second ones is one product."""
        factors, (first, second) = self.factors[:, rows], self.pairs
        found = np.empty((len(first), factors.shape[1]), np.float32)
        starts = np.flatnonzero((np.diff(first, prepend=-1) != 0) | (np.diff(second, prepend=-1) != 1))
        for start, end in pairwise([*starts, len(first)]):
            np.multiply(factors[first[start]], factors[second[start] :][: end - start], out=found[start:end])
        return found

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        single = coefficients.astype(np.float32)
        return np.concatenate(in_blocks(lambda rows: single @ self.transposed(rows), self.shape[0]))

    def totals(self, weights: np.ndarray) -> np.ndarray:
        single = weights.astype(np.float32)
        return sum_of_blocks(lambda rows: (self.transposed(rows) @ single[rows]).astype(float), len(weights))

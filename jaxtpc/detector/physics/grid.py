"""Maps on a regular grid: differentiable look-up, and the grid for a map given at points."""

from dataclasses import dataclass
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxtpc.errors import InputError


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grid:
    """Vectors on evenly spaced nodes from `low` to `high`, interpolated linearly and constant beyond.

    >>> grid = Grid(jnp.array([[0.0], [4.0]]), jnp.array([0.0]), jnp.array([2.0]))
    >>> float(grid(0.5)[0])
    1.0
    """

    values: Float[Array, "*nodes channels"]
    low: Float[Array, " dim"]
    high: Float[Array, " dim"]

    @staticmethod
    def of(values: ArrayLike, low: ArrayLike, high: ArrayLike) -> "Grid":
        """From arrays of any precision, on the host."""
        return Grid(*(np.asarray(field, np.float32) for field in (values, low, high)))  # type: ignore[arg-type]

    def __call__(self, *point: Array | float) -> Float[Array, " channels"]:
        *shape, channels = self.values.shape
        first, fractions = jnp.int32(0), []
        for axis, (coordinate, count) in enumerate(zip(point, shape, strict=True)):
            index = self._index(axis, coordinate)
            cell = jnp.clip(index.astype(jnp.int32), 0, count - 2)
            first = first * count + cell
            fractions.append(jnp.clip(index - cell.astype(index.dtype), 0, 1))
        rows = self.values.reshape(-1, channels)
        corners = [
            rows.at[first + int(np.ravel_multi_index(corner, shape))].get(mode="clip", wrap_negative_indices=False)
            for corner in product((0, 1), repeat=len(shape))
        ]
        for fraction in reversed(fractions):
            corners = [a + fraction * (b - a) for a, b in zip(corners[::2], corners[1::2], strict=True)]
        return corners[0]

    def axes(self) -> list[np.ndarray]:
        """The nodes' coordinates along each."""
        ends = np.asarray(self.low, float), np.asarray(self.high, float)
        return list(map(np.linspace, *ends, self.values.shape))

    def nearest(self, *point: Array) -> Float[Array, " channels"]:
        """The values at the nearest node."""
        *shape, channels = self.values.shape
        row = jnp.int32(0)
        for axis, (coordinate, count) in enumerate(zip(point, shape, strict=True)):
            row = row * count + jnp.clip((self._index(axis, coordinate) + 0.5).astype(jnp.int32), 0, count - 1)
        return self.values.reshape(-1, channels).at[row].get(mode="clip", wrap_negative_indices=False)

    def _index(self, axis: int, coordinate: Array | float) -> Array:
        return (coordinate - self.low[axis]) * ((self.values.shape[axis] - 1) / (self.high[axis] - self.low[axis]))


def regular(points: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields of a `Grid` for `values` (points, channels) at `points`, in any order; NaN where unknown.

    Points that form no even grid are interpolated linearly onto one that is about twice as fine.
    """
    low, high = points.min(axis=0), points.max(axis=0)
    if not (high > low).all():
        raise InputError("its coordinates must be finite, with at least two values on each axis")
    unit = (points - low) / (high - low)
    shape = np.array([len(np.unique(axis.round(5))) for axis in unit.T])
    index = unit * (shape - 1)
    if shape.prod(dtype=float) <= 2 * len(points) and np.allclose(index, index.round(), atol=0.02):
        nodes = np.full((*shape, values.shape[1]), np.nan, np.float32)
        nodes[tuple(index.round().astype(int).T)] = values
        return nodes, low, high

    from scipy.interpolate import griddata  # slow to import, and rarely needed

    axis = np.linspace(0, 1, 2 * round(len(points) ** (1 / len(low))))
    mesh = tuple(np.meshgrid(*[axis] * len(low), indexing="ij"))
    return griddata(unit, values, mesh).astype(np.float32), low, high


def fill_gaps(nodes: np.ndarray) -> np.ndarray:
    """Continue a map into its NaN nodes, such as those beyond the wall.

    The slope is continued too, so that a fit near the wall still sees which way the map runs.

    >>> fill_gaps(np.array([[1.0], [2.0], [3.0], [np.nan]])).ravel()
    array([1., 2., 3., 4.])
    """
    gaps = ~np.isfinite(nodes).all(axis=-1)
    if gaps.all():
        raise InputError("holds no usable value")
    if not gaps.any():
        return nodes

    from scipy.ndimage import distance_transform_edt

    nearest = distance_transform_edt(gaps, return_distances=False, return_indices=True)[:, gaps]
    mirrored = np.clip(2 * nearest - np.nonzero(gaps), 0, np.array(gaps.shape)[:, None] - 1)
    edge, inner = nodes[tuple(nearest)], nodes[tuple(mirrored)]
    filled = nodes.copy()
    # No value changes by more than half, so a positive map stays positive.
    filled[gaps] = edge + np.clip(np.nan_to_num(edge - inner), -abs(edge) / 2, abs(edge) / 2)
    return filled

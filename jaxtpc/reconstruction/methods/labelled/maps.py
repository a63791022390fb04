"""The mean patterns and the light yield of labelled events, on the nodes of a `Table`."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_array

BANDWIDTHS = 16, 8, 8, 4, 4, 2.8, 2.8, 2, 2, 1.4, 1.4, 1  # in nodes
PRIOR_COUNTS = 100.0  # a correction that rests on so many counts is halved
PRIOR_EVENTS = 10.0
HELD_OUT = 8  # one event in so many decides whether a correction is kept


class Nodes(NamedTuple):
    """A square grid of this `side`, and the `matrix` (events, nodes) of bilinear interpolation to each event."""

    side: int
    matrix: csr_array

    @staticmethod
    def of(side: int, radius: float, places: np.ndarray) -> "Nodes":
        index = np.clip((places / radius + 1) * (side - 1) / 2, 0, side - 1.001)
        corners = np.floor(index)[:, None] + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        weights, columns = (1 - abs(corners - index[:, None])).prod(axis=2), (corners @ [side, 1]).astype(int)
        starts = np.arange(0, weights.size + 1, 4)
        return Nodes(side, csr_array((weights.astype("f").ravel(), columns.ravel(), starts), (len(places), side**2)))

    def summed(self, values: np.ndarray, bandwidth: float) -> np.ndarray:
        """At each node, the events' values under a normal kernel of unit height."""
        binned = (self.matrix.T @ values).reshape(self.side, self.side, -1)
        smooth = gaussian_filter(binned, bandwidth, mode="constant", truncate=3, axes=(0, 1))
        return np.float32(2 * np.pi * bandwidth**2) * smooth.reshape(self.side**2, *values.shape[1:])


def learnt_table(nodes: Nodes, radius: float, start: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The shares `start` (nodes, top), corrected on ever finer scales by the ratio of the `counts` seen to those
    expected, while that predicts other events better. A count is NaN where its tube is left out."""
    live = ~np.isnan(counts)
    counts = np.where(live, np.maximum(counts, 0), 0)
    total = counts.sum(axis=1, keepdims=True)
    counts *= np.minimum(np.quantile(total, 0.75) / total, 1).astype("f")  # a few bright events must not decide
    total, held = counts.sum(axis=1, keepdims=True), np.arange(len(counts)) % HELD_OUT == 0
    training = nodes._replace(matrix=nodes.matrix[~held])

    def expected_and_score(shares: np.ndarray) -> tuple[np.ndarray, float]:
        light = nodes.matrix @ shares
        light *= total / (light * live).sum(axis=1, keepdims=True)
        return (light * live)[~held], float((counts[held] * np.log(light[held])).sum(dtype=float))

    shares, (expected, best) = start, expected_and_score(start)
    for bandwidth in BANDWIDTHS:
        seen, predicted = (training.summed(each, bandwidth) + PRIOR_COUNTS for each in (counts[~held], expected))
        trial = shares * seen / predicted
        trial /= trial.sum(axis=1, keepdims=True)
        if (found := expected_and_score(trial))[1] > best:
            shares, (expected, best) = trial, found
    log_shares = np.log(shares).reshape(nodes.side, nodes.side, -1)
    slopes = np.gradient(log_shares, 2 * radius / (nodes.side - 1), axis=(0, 1))
    return np.stack([shares, *(slope.reshape(shares.shape) for slope in slopes)]).astype("f")


def learnt_map(nodes: Nodes, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A value at each node, fitted in the same way by weighted least squares."""
    held, weights = np.arange(len(values)) % HELD_OUT == 0, weights / weights.mean()
    found, rest = np.zeros(nodes.side**2), values
    for bandwidth in BANDWIDTHS:
        change = nodes.summed(~held * weights * rest, bandwidth) / (
            nodes.summed(~held * weights, bandwidth) + PRIOR_EVENTS
        )
        if (held * weights) @ (trial := rest - nodes.matrix @ change) ** 2 < (held * weights) @ rest**2:
            found, rest = found + change, trial
    return found.astype("f")

"""The prior on log ν, and how the data choose its widths. docs/methods.md states it in full.

Along each feature, log ν is a sum of Gaussian bumps at scales that halve from one level to the next. To those come the
dense terms of `Basis.terms`. Each coefficient is normal, with a variance that scatters about its group's: together a
Student's t, which lets a few bumps be large and keeps the rest small. The variances maximise the evidence, by MacKay's
fixed-point iteration (Neural Comput. 4, 415).
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from jaxtpc.unfolding.fit.basis import Basis

WIDTH, OVERLAP = 0.6, 2  # a bump's standard deviation in its level's scale; and the bumps within that scale
START = 0.05  # the variance of the coarsest level, before the data have spoken
DECAY, DECAY_WEIGHT = 0.1, 0.05  # a level that the data cannot resolve has this share of the last one's variance
LEAST, LEAST_DECAY = 6.0, 0.5  # the coarsest level's least variance, times the events; and its share at the next
FREEDOM = 1.0  # of the Student's t
OUTSTANDING, INHERITED = 10.0, 0.3  # a bump with so many times its level's variance passes this share to finer ones
UNRESOLVED = 0.15
HIDDEN = 1.5
BOOST = 5
DENSE_ONLY = 1
SPARSE, MOST_SPARSE = 1.0, 300.0
FREE = 1.0  # the variance of a normalisation


class Bumps(NamedTuple):
    """Their `heights` (knots, bumps), each one's `level`, and the share of each (bumps, bumps) in those of the next
    finer level."""

    heights: np.ndarray
    level: np.ndarray
    children: np.ndarray

    @staticmethod
    @cache
    def on(cells: int) -> "Bumps":
        scales = 2 ** np.arange(1, int(np.log2(cells)) + 1)
        centres = [np.linspace(0, 1, min(OVERLAP * scale, cells) + 1) for scale in scales]
        level = np.repeat(np.arange(len(scales)), list(map(len, centres)))
        centre, width = np.concatenate(centres), WIDTH / scales[level]

        def heights(at: np.ndarray) -> np.ndarray:
            return np.exp(-0.5 * ((at[:, None] - centre) / width) ** 2)

        children = heights(centre) * (level[:, None] == level + 1)
        children /= np.maximum(children.sum(axis=1, keepdims=True), 1e-30)
        return Bumps(heights(np.linspace(0, 1, cells + 1)), level, children.T)


class Prior(NamedTuple):
    """The `variances` of the coefficients: each feature's bumps, then the dense terms. `shared` is that of each one's
    group; a normalisation is in no group, which -1 marks."""

    bumps: Bumps
    features: int
    group: np.ndarray
    least: np.ndarray
    scale: np.ndarray
    excess: np.ndarray
    shared: np.ndarray
    variances: np.ndarray

    @staticmethod
    def of(basis: Basis, filled: np.ndarray, surplus: np.ndarray, normalisations: int, events: float) -> "Prior":
        """`filled` holds the weight under each hat, and `events` the size of the smaller sample."""
        bumps, features, pairs = Bumps.on(basis.cells), len(basis.along), basis.pairs.shape[1]
        levels = bumps.level[-1] + 1
        curves = (bumps.level + levels * np.arange(features)[:, None]).ravel()
        dense = np.repeat(levels * features + np.arange(3), [pairs, *[len(basis.centre)] * 2])
        group = np.concatenate([curves, dense, np.full(normalisations, -1)])
        depth = np.concatenate([np.tile(bumps.level, features), np.zeros(len(group) - len(curves))])
        least = np.where(np.arange(len(group)) < len(curves), LEAST * LEAST_DECAY**depth, 0.1) / events
        start = np.where(group < 0, FREE, np.maximum(START * DECAY**depth, least))
        under, extra = (each.reshape(features, -1) @ bumps.heights for each in (filled, surplus))
        excess = np.append(extra / np.maximum(under + extra, 1e-30), np.zeros(len(group) - len(curves)))
        filled = filled.reshape(features, -1) / filled[: basis.cells + 1].mean()
        sparseness = 1 / np.clip(filled @ bumps.heights / bumps.heights.sum(axis=0), 1 / MOST_SPARSE, 1)
        scale = np.append(sparseness**SPARSE, np.ones(len(group) - len(curves)))
        return Prior(bumps, features, group, least, scale, excess, start, np.minimum(scale * start, FREE))

    def to_terms(self, coefficients: np.ndarray) -> np.ndarray:
        """From the coefficients, along the first axis, to those of the hats and the dense terms."""
        curves, dense = np.split(coefficients, [self._curves])
        hats = self.bumps.heights @ curves.reshape(self.features, len(self.bumps.level), -1)
        return np.concatenate([hats.reshape(-1, *dense.shape[1:]), dense])

    def from_terms(self, jacobian: np.ndarray) -> np.ndarray:
        """From derivatives by the hats and the dense terms, along the last axis, to those by the coefficients."""
        knots = len(self.bumps.heights)
        hats, dense = np.split(jacobian, [self.features * knots], axis=1)
        return np.hstack([(hats.reshape(-1, knots) @ self.bumps.heights).reshape(len(hats), -1), dense])

    def updated(self, squares: np.ndarray, determined: np.ndarray) -> "Prior":
        """From the `squares` of the posterior's means, and the share of each coefficient that the data determine."""
        grouped, levels = self.group >= 0, self.bumps.level[-1] + 1
        total, count = (
            np.bincount(self.group[grouped], each[grouped], levels * self.features + 3)
            for each in (squares * self.shared / self.variances, determined)
        )
        shared = total / (count + DECAY_WEIGHT)
        for level in range(1, levels):
            own = np.arange(self.features) * levels + level
            shared[own] += DECAY_WEIGHT * DECAY * shared[own - 1] / (count[own] + DECAY_WEIGHT)
        shared = np.maximum(shared[self.group], self.least)
        own = np.minimum(self.scale * shared, FREE)
        expected = own + INHERITED * self._passed_down(np.maximum(squares - OUTSTANDING * own, 0))
        variances = (squares + FREEDOM * expected) / (determined + FREEDOM)
        z2 = squares / (self.variances * np.maximum(1 - determined, 1e-9))
        variances *= 1 + (np.arange(len(squares)) >= self._curves * DENSE_ONLY) * BOOST * z2 / (z2 + 9) * (z2 > 2)
        return self._replace(shared=shared, variances=np.where(grouped, variances, FREE))

    def unresolved(self, squares: np.ndarray, determined: np.ndarray) -> np.ndarray:
        """Further variance for the errors: a bump that the data show may hide finer ones that they cannot."""
        return (UNRESOLVED * self._passed_down(squares) + (HIDDEN * self.excess) ** 2) * (1 - determined)

    @property
    def _curves(self) -> int:
        return self.features * len(self.bumps.level)

    def _passed_down(self, values: np.ndarray) -> np.ndarray:
        curves = values[: self._curves].reshape(self.features, -1) @ self.bumps.children
        return np.append(curves, np.zeros(len(values) - self._curves))

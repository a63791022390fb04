"""The prior on log ν, and how the data choose its widths. docs/methods.md states it in full.

Along each curve, log ν is a sum of Gaussian bumps at scales that halve from one level to the next. To those come the
dense terms of `Basis.terms`. Each coefficient is normal, with a variance that scatters about its group's: together a
Student's t, which lets a few bumps be large and keeps the rest small. The variances maximise the evidence, by MacKay's
fixed-point iteration (Neural Comput. 4, 415).
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from jaxtpc.unfolding.fit.basis import Basis

WIDTH, OVERLAP = 0.6, 2  # a bump's standard deviation, in its level's scale; and the bumps within that scale
FREE = 1.0  # the variance of a normalisation, and the greatest that is expected of any term
START = 0.05  # the coarsest level's variance, before the data have spoken
DECAY, DECAY_WEIGHT = 0.1, 0.05  # a level's variance is drawn to this share of the last one's, by so many observations
LEAST_BUMP, LEAST_DENSE = 6.0, 0.1  # a group's least variance, times the events; a bump's halves at each level
MOST_SPARSE = 300.0  # where events are sparser than on average, the variance is greater by up to this factor
OUTSTANDING, INHERITED = 10.0, 0.3  # a bump with so many times its expected variance passes this share to finer ones
UNSHRUNK = 10.0  # times the variance, for a dense term that is significant: shrinking it would bias every bin
UNRESOLVED = 0.15  # of a bump's square may lie in finer bumps that the data cannot resolve
NARROWER = 2.0  # times the relative size of an excess may, since its box holds only part of it


class Bumps(NamedTuple):
    """Their `heights` (knots, bumps), each one's `level`, and its share in the `children` of the next finer level."""

    heights: np.ndarray
    level: np.ndarray
    children: np.ndarray

    @staticmethod
    @cache
    def on(cells: int) -> "Bumps":
        scales = 2 ** np.arange(1, cells.bit_length())
        centres = [np.linspace(0, 1, min(OVERLAP * scale, cells) + 1) for scale in scales.tolist()]
        level = np.repeat(np.arange(len(scales)), list(map(len, centres)))
        centre, width = np.concatenate(centres), WIDTH / scales[level]

        def heights(at: np.ndarray) -> np.ndarray:
            return np.exp(-0.5 * ((at[:, None] - centre) / width) ** 2)

        parents = heights(centre) * (level[:, None] == level + 1)
        parents /= np.maximum(parents.sum(axis=1, keepdims=True), 1e-30)
        return Bumps(heights(np.linspace(0, 1, cells + 1)), level, parents.T)


class Prior(NamedTuple):
    """The `variances` of the coefficients: each curve's bumps, then the dense terms. The other arrays have an entry
    for each too: its `group`, or -1 for a normalisation; that group's `least` and `shared` variance; the `sparseness`
    of the events under it; and the share of them that an `excess` adds."""

    bumps: Bumps
    curves: int
    group: np.ndarray
    least: np.ndarray
    shared: np.ndarray
    sparseness: np.ndarray
    excess: np.ndarray
    variances: np.ndarray

    @staticmethod
    def of(basis: Basis, filled: np.ndarray, surplus: np.ndarray, normalisations: int, events: float) -> "Prior":
        """Under each hat lie the weight `filled` and the `surplus` of any excess. The smaller sample has `events`."""
        bumps, curves, features = Bumps.on(basis.cells), len(basis.along), basis.curved
        levels = bumps.level[-1] + 1
        dense = np.repeat(levels * curves + np.arange(3), [basis.pairs.shape[1], len(basis.centre), features])
        dense = np.append(dense, np.full(normalisations, -1))

        def for_each(of_bumps: np.ndarray, of_dense: float | np.ndarray) -> np.ndarray:
            return np.append(np.broadcast_to(of_bumps, (curves, len(bumps.level))), of_dense * np.ones_like(dense))

        group = for_each(bumps.level + levels * np.arange(curves)[:, None], dense)
        least = for_each(LEAST_BUMP / 2.0**bumps.level, LEAST_DENSE) / events
        shared = np.where(group < 0, FREE, np.maximum(for_each(START * DECAY**bumps.level, START), least))
        under, extra = (each.reshape(curves, -1) @ bumps.heights for each in (filled, surplus))
        density = under / (bumps.heights.sum(axis=0) * filled[: basis.cells + 1].mean())
        sparseness = for_each(1 / np.clip(density, 1 / MOST_SPARSE, 1), 1)
        excess = for_each(extra / np.maximum(under + extra, 1e-30), 0)
        return Prior(bumps, curves, group, least, shared, sparseness, excess, np.minimum(sparseness * shared, FREE))

    def to_terms(self, coefficients: np.ndarray) -> np.ndarray:
        """From the coefficients, along the first axis, to those of the hats and the dense terms."""
        bumps, dense = np.split(coefficients, [self._first_dense])
        hats = self.bumps.heights @ bumps.reshape(self.curves, len(self.bumps.level), -1)
        return np.concatenate([hats.reshape(-1, *dense.shape[1:]), dense])

    def from_terms(self, slopes: np.ndarray) -> np.ndarray:
        """From derivatives by the hats and the dense terms, along the last axis, to those by the coefficients."""
        knots = len(self.bumps.heights)
        hats, dense = np.split(slopes, [self.curves * knots], axis=-1)
        return np.hstack([(hats.reshape(-1, knots) @ self.bumps.heights).reshape(*hats.shape[:-1], -1), dense])

    def updated(self, squares: np.ndarray, determined: np.ndarray) -> "Prior":
        """From the `squares` of the posterior's means, and the share of each coefficient that the data determine."""
        grouped, levels = self.group >= 0, self.bumps.level[-1] + 1
        total, count = (
            np.bincount(self.group[grouped], each[grouped], levels * self.curves + 3)
            for each in (squares * self.shared / self.variances, determined)
        )
        shared = total / (count + DECAY_WEIGHT)
        for level in range(1, levels):
            own = np.arange(self.curves) * levels + level
            shared[own] += DECAY_WEIGHT * DECAY * shared[own - 1] / (count[own] + DECAY_WEIGHT)
        shared = np.maximum(shared[self.group], self.least)

        expected = np.minimum(self.sparseness * shared, FREE)
        expected += INHERITED * self._passed_down(np.maximum(squares - OUTSTANDING * expected, 0))
        variances = (squares + expected) / (determined + 1)
        chi2 = (squares / (self.variances * np.maximum(1 - determined, 1e-9)))[self._first_dense :]
        variances[self._first_dense :] *= 1 + UNSHRUNK * (chi2 > 2) * chi2 / (chi2 + 3**2)
        return self._replace(shared=shared, variances=np.where(grouped, variances, FREE))

    def widened(self, squares: np.ndarray, determined: np.ndarray) -> np.ndarray:
        """The variances for the errors: what the data show may be narrower than they can resolve."""
        hidden = UNRESOLVED * self._passed_down(squares) + (NARROWER * self.excess) ** 2
        return self.variances + hidden * (1 - determined)

    @property
    def _first_dense(self) -> int:
        return self.curves * len(self.bumps.level)

    def _passed_down(self, values: np.ndarray) -> np.ndarray:
        bumps, dense = np.split(values, [self._first_dense])
        return np.append(bumps.reshape(self.curves, -1) @ self.bumps.children, 0 * dense)

"""The prior on log ν, and how the data choose its widths. docs/methods.md gives an overview.

Along each curve, log ν is a sum of Gaussian bumps at scales that halve from one level to the next. To those come the
dense terms of `Basis.terms`. Each coefficient is normal, with a variance that scatters about its group's: together a
Student's t, which lets a few bumps be large and keeps the rest small. The variances follow the evidence, by MacKay's
fixed-point iteration (Neural Comput. 4, 415), with the assumptions below where the data say little.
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
ELSEWHERE = 2.0  # times the mean square of its group: a change that two features share may all be that of one
BLIND, BLIND_EFFICIENCY = 0.04, 0.1  # the variance of a bump where the efficiency is far below this share of its mean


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
    of the events under it; and a variance that is `unknown` to the fit, for the errors."""

    bumps: Bumps
    curves: int
    group: np.ndarray
    least: np.ndarray
    shared: np.ndarray
    sparseness: np.ndarray
    unknown: np.ndarray
    variances: np.ndarray

    @staticmethod
    def of(basis: Basis, totals: np.ndarray, normalisations: int, events: float) -> "Prior":
        """`totals` (3, hats) holds the weight under each hat: of all events, of those that the detector sees, and of
        any excess. The smaller sample has so many `events`."""
        bumps, curves, features = Bumps.on(basis.cells), len(basis.along), basis.curved
        levels = bumps.level[-1] + 1
        dense = np.repeat(levels * curves + np.arange(3), [basis.pairs.shape[1], len(basis.centre), features])
        dense = np.append(dense, np.full(normalisations, -1))

        def for_each(of_bumps: np.ndarray, of_dense: float | np.ndarray) -> np.ndarray:
            return np.append(np.broadcast_to(of_bumps, (curves, len(bumps.level))), of_dense * np.ones_like(dense))

        group = for_each(bumps.level + levels * np.arange(curves)[:, None], dense)
        least = for_each(LEAST_BUMP / 2.0**bumps.level, LEAST_DENSE) / events
        shared = np.where(group < 0, FREE, np.maximum(for_each(START * DECAY**bumps.level, START), least))
        under, seen, extra = totals.reshape(3, curves, -1) @ bumps.heights + 1e-100
        density = under / (bumps.heights.sum(axis=0) * totals[0, : basis.cells + 1].mean())
        sparseness = for_each(1 / np.clip(density, 1 / MOST_SPARSE, 1), 1)
        efficiency = seen / under * totals[0].sum() / totals[1].sum()
        unknown = (extra / np.maximum(under, extra)) ** 2 / 2 + BLIND * np.maximum(1 - efficiency / BLIND_EFFICIENCY, 0)
        unknown = for_each(unknown, 0)
        return Prior(bumps, curves, group, least, shared, sparseness, unknown, np.minimum(sparseness * shared, FREE))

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

    def updated(self, squares: np.ndarray, effective_dof: np.ndarray) -> "Prior":
        """One step towards the variances that the data ask for, from the `squares` of the posterior's means and the
        share of each coefficient that the data determine."""
        shared = self._group_variances(squares, effective_dof)
        expected = np.minimum(self.sparseness * shared, FREE)
        expected += INHERITED * self._passed_down(np.maximum(squares - OUTSTANDING * expected, 0))
        variances = (squares + expected) / (effective_dof + 1) * self._unshrinking(squares, effective_dof)
        return self._replace(shared=shared, variances=np.where(self.group < 0, FREE, variances))

    def widened(self, squares: np.ndarray, effective_dof: np.ndarray) -> np.ndarray:
        """The variances for the errors. What the data show may be narrower than they can resolve, and may belong to
        another feature than the one that the fit chose."""
        (bumps, dense), kind = np.split(squares, [self._first_dense]), self.group[self._first_dense :] + 1
        across = np.tile(bumps.reshape(self.curves, -1).mean(axis=0), self.curves)
        others = (np.bincount(kind, dense)[kind] - dense) / np.maximum(np.bincount(kind)[kind] - 1, 1)
        across = np.append(across, ELSEWHERE * others)
        narrower = UNRESOLVED * self._passed_down(squares) * (1 - effective_dof)
        return np.maximum(self.variances / self._unshrinking(squares, effective_dof), across) + narrower + self.unknown

    def _group_variances(self, squares: np.ndarray, effective_dof: np.ndarray) -> np.ndarray:
        """MacKay's update Σθ² / Σγ, with each level of bumps drawn towards a share of the last."""
        grouped, levels = self.group >= 0, self.bumps.level[-1] + 1
        total, count = (
            np.bincount(self.group[grouped], each[grouped], levels * self.curves + 3)
            for each in (squares * self.shared / self.variances, effective_dof)
        )
        shared = total / (count + DECAY_WEIGHT)
        for level in range(1, levels):
            own = np.arange(self.curves) * levels + level
            shared[own] += DECAY_WEIGHT * DECAY * shared[own - 1] / (count[own] + DECAY_WEIGHT)
        return np.maximum(shared[self.group], self.least)

    def _unshrinking(self, squares: np.ndarray, effective_dof: np.ndarray) -> np.ndarray:
        """A factor on the variance of each dense term, which grows with its significance."""
        chi2 = squares / (self.variances * np.maximum(1 - effective_dof, 1e-9))
        chi2[: self._first_dense] = chi2[self.group < 0] = 0
        return np.where(chi2 > 2, 1 + UNSHRUNK * chi2 / (chi2 + 3**2), 1)

    @property
    def _first_dense(self) -> int:
        return self.curves * len(self.bumps.level)

    def _passed_down(self, values: np.ndarray) -> np.ndarray:
        bumps, dense = np.split(values, [self._first_dense])
        return np.append(bumps.reshape(self.curves, -1) @ self.bumps.children, 0 * dense)

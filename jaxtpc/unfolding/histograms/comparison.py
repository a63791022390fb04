"""The χ² of a prediction, under a covariance that may be singular, or partly estimated from few random draws.

The inverse of an estimated covariance is too large, and does not exist with fewer draws than bins. So an estimate from
under two draws a bin gains a share of its own diagonal, as in the regularised Hotelling test (Chen, Paul, Prentice and
Wang, JASA 106, 1345). The mean and variance of the χ² then follow from leaving out each draw in turn, which then is an
independent residual. With nothing estimated, this is the usual χ² test.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from jaxtpc.errors import InputError

SINGULAR = 1e-10  # an eigenvalue of the correlation matrix under which a direction has no uncertainty
ROUNDING = 1e-3  # in standard deviations of a bin: a residual along such a direction that still counts as none


class Comparison(NamedTuple):
    """The `chi2`, scaled so that its mean is `dof` for a true prediction; the `p_value`; and each bin's `pulls`,
    which are NaN where a bin was left out."""

    chi2: float
    dof: int
    p_value: float
    pulls: np.ndarray

    def __str__(self) -> str:
        left_out = f" (bins left out: {count})" if (count := np.isnan(self.pulls).sum()) else ""
        return f"χ² = {self.chi2:.1f} for {self.dof} degrees of freedom, p = {self.p_value:.2g}{left_out}"


class Metric(NamedTuple):
    """`whitening` maps residuals to coordinates whose χ² is their sum of squares, and `null` to those that have no
    uncertainty. The covariance is that of the `exact` rows and of each estimated source's `draws`."""

    whitening: np.ndarray
    null: np.ndarray
    exact: np.ndarray
    draws: Sequence[np.ndarray]

    @staticmethod
    def of(covariance: np.ndarray, draws: Sequence[np.ndarray], used: np.ndarray) -> "Metric":
        """The `covariance` includes that of the `draws`. Only the bins that are `used` count."""
        if not used.any():
            raise InputError("no bin has an uncertainty, so there is nothing to compare")
        draws = [np.where(used, each, 0) for each in draws]
        sizes = np.sqrt(np.diag(covariance)[used])
        scaling = np.eye(len(used))[used] / sizes[:, None]
        covariance = np.where(np.outer(used, used), covariance, 0)

        def spectrum(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, vectors = np.linalg.eigh(scaling @ matrix @ scaling.T)
            return values, vectors.T @ scaling

        values, directions = spectrum(covariance + sum(np.diag(_ridge(each) * (each**2).sum(axis=0)) for each in draws))
        known, rows = spectrum(covariance - sum(each.T @ each for each in draws))
        exact = (np.sqrt(known.clip(0))[:, None] * rows * np.diag(covariance))[known > SINGULAR]
        kept = values > SINGULAR
        return Metric(directions[kept] / np.sqrt(values[kept, None]), directions[~kept], exact, draws)

    @property
    def rows(self) -> np.ndarray:
        """All of them, whitened."""
        return np.vstack([self.exact, *self.draws]) @ self.whitening.T

    @property
    def spans(self) -> list[slice]:
        """Each estimated source's place among the `rows`."""
        ends = np.cumsum([len(each) for each in (self.exact, *self.draws)])
        return list(map(slice, ends[:-1], ends[1:]))

    def held_out(self, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row, and the whitened `slopes`, times the inverse of the covariance estimated without that row."""
        rows, identity = self.rows, np.eye(len(self.whitening))
        solved = np.concatenate([rows[..., None], np.broadcast_to(slopes, (len(rows), *slopes.shape))], axis=2)
        for each, span in zip(self.draws, self.spans, strict=True):
            count, ridge = len(each), _ridge(each)
            whole = rows[span].T @ rows[span] + self._diagonal(ridge * (each**2).sum(axis=0))
            for index, draw in enumerate(each if count > 1 else (), span.start):
                own = np.outer(rows[index], rows[index]) + (self._diagonal(ridge * draw**2) if ridge else 0)
                without = (1 + SINGULAR) * identity + (whole - count * own) / (count - 1)
                solved[index] = np.linalg.solve(without, solved[index])
        return solved[..., 0], solved[..., 1:]

    def test(self, residuals: np.ndarray, slopes: np.ndarray | None = None) -> tuple[float, int, float]:
        """The χ², its degrees of freedom and the p-value. Any fitted parameters have these whitened `slopes`."""
        slopes = np.zeros((len(self.whitening), 0)) if slopes is None else slopes
        chi2, dof = ((self.whitening @ residuals) ** 2).sum(), len(slopes) - slopes.shape[1]
        if (abs(self.null @ residuals) > ROUNDING).any():
            return np.inf, dof, 0.0
        if not (self.draws and dof):
            return float(chi2), dof, float(chdtrc(dof, chi2)) if dof else 1.0
        rows, (solved, _) = self.rows, self.held_out(slopes[:, :0])
        inflation = np.einsum("ij,ij->i", rows, solved) / np.maximum((rows**2).sum(axis=1), np.finfo(float).tiny)
        products = (rows - rows @ slopes @ np.linalg.pinv(slopes)) @ solved.T
        mean, squares, mean_variance = np.trace(products), (inflation[:, None] * products) ** 2, 0.0
        for span in self.spans:
            if (count := len(block := squares[span, span])) > 1:  # a draw with itself says nothing of the variance
                block *= (1 - np.eye(count)) * count / (count - 1)
            mean_variance += block.sum() / count
        # Satterthwaite's degrees of freedom: of the χ², and of the estimate of its mean
        upper, lower = np.clip(mean**2 / squares.sum(), 1, dof), mean**2 / max(mean_variance, SINGULAR * mean**2)
        ratio = chi2 / mean * lower / max(lower - 2, lower / 2)
        return float(chi2 * dof / mean), dof, float(fdtrc(upper, lower, ratio))

    def _diagonal(self, variances: np.ndarray) -> np.ndarray:
        return self.whitening * variances @ self.whitening.T


def _ridge(draws: np.ndarray) -> float:
    """The share of its diagonal that an estimate gains."""
    return float(np.clip(draws.any(axis=0).sum() / len(draws) - 0.5, 0, 1))

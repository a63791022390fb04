"""A fit of binned templates whose own contents are uncertain.

The likelihood is Barlow and Beeston's (Comput. Phys. Commun. 77, 219). Where a sample has `a` effective events of
weight `p` in a bin, the data's being negative, half the bin's deviance is the maximum over t of Σ a log(1 + p t).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

EMPTY = 1e-4  # effective events in an empty bin, which keep t within its bounds
LOGIT_REACH, BISECTIONS = 24.0, 40
MOST_REACH = 1e3  # times the data: a process that the detector hardly sees has no upper limit


class Templates(NamedTuple):
    """Effective `counts` and their `weights` (samples, bins), and the process whose rate scales each sample, or -1."""

    counts: np.ndarray
    weights: np.ndarray
    process: np.ndarray

    @staticmethod
    def of(
        bins: np.ndarray, observed: np.ndarray, is_data: np.ndarray, sim: np.ndarray, process: np.ndarray
    ) -> "Templates":
        """`bins` is for the observed rows, then the simulated. Weights of either sign are a sample of their own."""
        weights = np.concatenate([-observed, sim / np.bincount(process, sim)[process]])
        used = weights != 0
        source = np.concatenate([np.where(is_data, -2, -1), process])
        kinds, sample = np.unique((2 * source + (weights > 0))[used], return_inverse=True)
        filled, place = np.unique(bins[used], return_inverse=True)
        shape = len(kinds), len(filled)
        total, squares = (
            np.bincount(sample * shape[1] + place, weights[used] ** power, np.prod(shape)).reshape(shape)
            for power in (1, 2)
        )
        usual = squares.sum(axis=1, keepdims=True) / total.sum(axis=1, keepdims=True)
        each = np.where(total != 0, squares / np.where(total != 0, total, 1), usual)
        return Templates(np.maximum(total / each, EMPTY), each, np.maximum(kinds // 2, -1))

    @property
    def total(self) -> float:
        """The data less the background."""
        return -float((self.counts * self.weights)[self.process < 0].sum())

    def deviance(self, events: np.ndarray) -> tuple[float, np.ndarray]:
        """-2 log likelihood, less its least possible value, for so many events of each process; and its gradient."""
        p = self.weights * np.append(events, 1)[self.process, None]
        least, most = -1 / p.max(axis=0), -1 / p.min(axis=0)
        # The slope by t falls, and its root is bisected in the logit of t, since an empty sample puts it by a bound.
        logit, weighted = np.zeros(p.shape[1]), self.counts * p
        for step in LOGIT_REACH / 2.0 ** np.arange(1, BISECTIONS):
            t = least + (most - least) * expit(logit)
            logit += np.copysign(step, (weighted / (1 + p * t)).sum(axis=0))
        slopes = (self.counts * self.weights * t / (1 + p * t)).sum(axis=1)
        return 2 * float((self.counts * np.log1p(p * t)).sum()), 2 * np.bincount(self.process + 1, slopes)[1:]

    def spreads(self) -> np.ndarray:
        """Roughly each rate's error, were the others known."""
        shapes = np.array([(self.counts * self.weights)[self.process == j].sum(axis=0) for j in self._indices()])
        variance = (self.counts * self.weights**2 + self.weights**2)[self.process < 0].sum(axis=0)
        return (shapes**2 / variance).sum(axis=1) ** -0.5

    def fit(self, start: np.ndarray, fixed: int | None = None) -> tuple[float, np.ndarray]:
        """The least deviance and its rates, none negative. The process `fixed` keeps its rate."""
        scale = self.spreads()
        bounds = [(1e-6 * self.total / scale[0] * (j == 0), np.inf) for j in self._indices()]
        if fixed is not None:
            bounds[fixed] = (start[fixed] / scale[fixed],) * 2

        def scaled(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.deviance(x * scale)
            return value, gradient * scale

        from scipy.optimize import minimize  # slow to import, and only signals need it

        found = minimize(scaled, start / scale, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-7)
        return found.fun, found.x * scale

    def best(self) -> tuple[float, np.ndarray]:
        return self.fit(self.total * np.where(self._indices() == 0, 1, 1e-3))

    def sigmas(self, best: tuple[float, np.ndarray], process: int, events: float) -> float:
        """How much worse than the `best` the fit is with so many events of this process."""
        start = np.where(self._indices() == process, events, best[1])
        return float(np.sqrt(max(self.fit(start, fixed=process)[0] - best[0], 0)))

    def interval(self, best: tuple[float, np.ndarray], process: int, sigmas: float) -> tuple[float, float]:
        """The profile-likelihood interval of one process's events, which ends at 0 if no events are within it."""
        from scipy.optimize import brentq

        centre, spread = best[1][process], self.spreads()[process]

        def excess(events: float) -> float:
            return self.sigmas(best, process, events) - sigmas

        far = 2 * sigmas * spread
        while far < MOST_REACH * self.total and excess(centre + far) < 0:
            far *= 4
        low = brentq(excess, 0, centre, xtol=0.02 * spread) if centre > 0 and excess(0) > 0 else 0
        return low, brentq(
            excess, centre, centre + far, xtol=0.02 * spread
        ) if far < MOST_REACH * self.total else np.inf

    def _indices(self) -> np.ndarray:
        return np.arange(self.process.max() + 1)

"""The rates of the signals in the data, with their intervals and significances. docs/signals.md has the method."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr, ndtri

from jaxtpc.unfolding.checks.agreement import Agreement, AgreementTest
from jaxtpc.unfolding.fit.statistics import Statistics
from jaxtpc.unfolding.signals.templates import Templates
from jaxtpc.unfolding.tilt import quadratic_terms, tilted

# Edges in the logarithm of a signal's density over the Generation's: for all signals together, and for one alone.
JOINT_EDGES, OWN_EDGES, FOUND_EDGES = np.arange(0.0, 8), np.arange(-2, 8, 0.5), np.array([0.0, 2, 4])
SIGMAS = float(ndtri(0.975))
KEPT = 2  # standard deviations
POOR_FIT = 0.001  # a p-value
ROUNDS = 6  # of tilting the Generation and fitting the rates in turn


class Rates(NamedTuple):
    """The `events` of each process and the `significance` of each signal; the p-value of the fit as first given; and,
    if that is poor, the `tilted` mixture that they were fitted to instead and what errors are widened by."""

    events: np.ndarray
    significance: np.ndarray
    p_value: float
    tilted: "SignalMixture | None"
    widening: float


class SignalMixture(NamedTuple):
    """`log_ratios` (rows, signals), the encoded `features` and their `statistics` are for the observed rows, then the
    simulated."""

    log_ratios: np.ndarray
    features: np.ndarray
    statistics: Statistics
    observed: np.ndarray
    is_data: np.ndarray
    sim: np.ndarray
    process: np.ndarray

    def rates(self) -> Rates:
        """Signals are taken in, the most significant first, while one reaches `KEPT`. Fitted all together, those that
        are absent would take events from one that is present, since no rate can be negative."""
        every = list(range(self.log_ratios.shape[1]))
        chi2, p_value = self._goodness(every)
        mixture, widening = (self._tilted(every), np.sqrt(max(chi2, 1))) if p_value < POOR_FIT else (self, 1)

        significance = np.zeros(len(every))
        found: list[int] = []
        while left := [j for j in every if j not in found]:
            significance[left] = [mixture._significance(j, found) / widening for j in left]
            if significance[most := left[significance[left].argmax()]] < KEPT:
                break
            found.append(most)
        mixture = self._tilted(found) if p_value < POOR_FIT and found else mixture
        return Rates(mixture._events(found), significance, p_value, None if mixture is self else mixture, widening)

    def joint(self, signals: list[int]) -> Templates:
        """Binned by the one of these signals that an event is most like, and by how much."""
        log_ratios = self.log_ratios[:, signals]
        level = np.digitize(log_ratios.max(axis=1), JOINT_EDGES)
        return self._templates(np.where(level > 0, log_ratios.argmax(axis=1) * len(JOINT_EDGES) + level, 0), signals)

    def _goodness(self, signals: list[int]) -> Agreement:
        """The worse of the fit's own and the test of agreement: a wrong signal can fill the classifier's bins."""
        deviance, events = (templates := self.joint(signals)).best()
        freedom = max(templates.counts.shape[1] - np.count_nonzero(events), 1)
        sim = self._at(events)
        unbinned = AgreementTest.of(self.statistics, self.statistics.noise(self.observed, sim))(self.observed, sim)
        p_value = min(2 * chdtrc(freedom, max(deviance, 0)), 2 * unbinned.p_value, 1)
        return Agreement(max(deviance / freedom, unbinned.chi2), float(p_value))

    def _at(self, events: np.ndarray) -> np.ndarray:
        """The simulation's weights, with so many events of each process."""
        return self.sim * (events / np.bincount(self.process, self.sim))[self.process]

    def _templates(self, bins: np.ndarray, signals: list[int]) -> Templates:
        """Of the Generation, then these signals."""
        numbers = np.full(1 + self.log_ratios.shape[1], -1)
        numbers[[0, *(1 + j for j in signals)]] = np.arange(1 + len(signals))
        kept = numbers[self.process] >= 0
        bins = bins[np.concatenate([np.ones(len(self.observed), bool), kept])]
        return Templates.of(bins, self.observed, self.is_data, self.sim[kept], numbers[self.process[kept]])

    def _events(self, signals: list[int]) -> np.ndarray:
        events = np.zeros(1 + self.log_ratios.shape[1])
        events[[0, *(1 + j for j in signals)]] = self.joint(signals).best()[1] if signals else self.observed.sum()
        return events

    def _significance(self, signal: int, found: list[int]) -> float:
        """Of one signal on top of the Generation and those already `found`, in bins of its own."""
        bins = np.digitize(self.log_ratios[:, signal], OWN_EDGES) * (len(FOUND_EDGES) + 1)
        bins += np.digitize(self.log_ratios[:, found].max(axis=1, initial=-np.inf), FOUND_EDGES)
        templates = self._templates(bins, [signal, *found])
        return templates.sigmas(templates.best(), 1, 0)

    def _tilted(self, signals: list[int]) -> "SignalMixture":
        """With the Generation tilted towards the data, or signals would stand in for its faults."""
        (of_observed, of_sim), own = np.split(self.features, [len(self.observed)]), self.process == 0
        seen, generated, added = map(quadratic_terms, (of_observed, of_sim[own], of_sim[~own]))
        mixture, events = self, self._events([])
        for _ in range(ROUNDS):
            signal = self._at(events)[~own]
            means = (seen.totals(self.observed) - added.totals(signal)) / max(self.observed.sum() - signal.sum(), 1e-30)
            sim = self.sim.copy()
            sim[own] = tilted(generated, mixture.sim[own], means)
            mixture = self._replace(sim=sim)
            events = mixture._events(signals)
        return mixture


def rate_table(given: SignalMixture, rates: Rates, names: Sequence[str]) -> pd.DataFrame:
    """For each signal: its events and share of the data, the share's 95% interval with every rate free, and its
    significance before and after the trials factor."""
    total, every = given.observed.sum(), list(range(len(names)))
    ends = [np.column_stack([rates.events[1:]] * 2)]
    for mixture in [given] if rates.tilted is None else [given, rates.tilted]:
        best = (templates := mixture.joint(every)).best()
        ends.append(np.array([templates.interval(best, 1 + j, SIGMAS * rates.widening) for j in every]))
    after_trials = -ndtri(np.minimum(len(names) * ndtr(-rates.significance), 0.5)) + 0
    columns = {
        "events": rates.events[1:],
        "share": rates.events[1:] / total,
        "share_low": np.min(ends, axis=(0, 2)) / total,
        "share_high": np.max(ends, axis=(0, 2)) / total,
        "significance": rates.significance,
        "global_significance": np.minimum(after_trials, rates.significance),
        "fit_p_value": rates.p_value,
    }
    return pd.DataFrame(columns, pd.Index(names, name="signal"))

"""The uncertainties that need no further unfolding, from the fit's linear theory.

Each source is a few shifts of the weights. The outer products of a histogram's changes add up to its covariance.
Every shift perturbs something, and lets the fit answer: so what the data determine is taken out of it.
"""

from typing import Any

import numpy as np
from scipy.fft import dct

from jaxtpc.unfolding.fit.posterior import Posterior, leverages
from jaxtpc.unfolding.fit.statistics import data_variances
from jaxtpc.unfolding.histograms.sources import PROJECTIONS
from jaxtpc.unfolding.nominal import Nominal
from jaxtpc.unfolding.problem import Problem
from jaxtpc.unfolding.weights import typical_weight

DATA_SHIFTS, SIMULATION_SHIFTS, PRIOR_SHIFTS = (PROJECTIONS[name] for name in ("data", "simulation", "regularisation"))
TRAINING_SHIFTS, SIGNAL_SHIFTS = 2, 4
# Of the data's Poisson variance: structure finer than any term, which a sample has even if nature has none
WHITE_NOISE = 0.25


def linear_shifts(random: np.random.Generator, problem: Problem, nominal: Nominal) -> dict[str, np.ndarray]:
    """For each source, (shifts, events)."""
    result, recipe, start, posterior, offsets, _ = nominal
    observed, fakes, refinement = start.weights.observed, start.fakes, recipe.refinement
    sim, gen = ((prior * np.exp(posterior.log_factor)).astype(np.float32) for prior in start.weights[1:])
    statistics, is_data = refinement.statistics, problem.study.is_data()
    # The fit's own prior spans only what the networks left. Together they follow noise as one fit of all of log ν.
    wide = posterior.under(posterior.widened)
    whole = wide if recipe.uses_networks else posterior

    def draws(deviations: np.ndarray, count: int) -> np.ndarray:
        """Independent noise in each row, as `count` columns. Rows that are near each other are exactly uncorrelated."""
        directions = np.resize(dct(np.eye(count, dtype=np.float32), norm="ortho"), (len(deviations), count))
        return directions * (deviations * random.choice([-1, 1], len(deviations))).astype(np.float32)[:, None]

    def propagated(relative: np.ndarray | None = None, gained: Any = 0, by: Posterior = posterior) -> np.ndarray:
        """After this relative change of the weights, and with this gain in the data's statistics."""
        lost = 0 if relative is None else statistics.sim.totals(sim[:, None] * relative.astype(np.float32))
        change = refinement.terms.times(by.response(gained - lost))
        change += 0 if relative is None else relative
        return np.multiply(change.T, gen, order="C")

    def data() -> np.ndarray:
        expected, uneven = data_variances(observed, sim)
        uneven = np.where(is_data, uneven, uneven - observed**2)  # the background's own noise is the simulation's
        parts = (statistics.sim, expected), (statistics.observed, np.maximum(uneven, 0))
        return propagated(
            gained=sum(design.totals(draws(np.sqrt(variances), DATA_SHIFTS)) for design, variances in parts), by=whole
        )

    def simulation() -> np.ndarray:
        resampled = draws(np.ones(len(sim)), SIMULATION_SHIFTS)
        subtracted = statistics.observed.totals(draws(observed * ~is_data, SIMULATION_SHIFTS))
        purified = statistics.sim.totals(fakes.influence[:, None] * resampled) if fakes else 0
        return propagated(resampled, subtracted + purified, whole)

    def training() -> np.ndarray:
        """Once the iterations have settled, each one's change is the difference of two draws of that noise."""
        steps = np.diff(offsets, axis=0)[-TRAINING_SHIFTS:] if recipe.uses_networks or not recipe.fits else offsets[:0]
        return propagated(steps.T / np.sqrt(2 * len(steps))) if len(steps) else np.zeros((1, len(sim)), np.float32)

    def unfound_signals() -> np.ndarray:
        """Each may be there all the same, at half of its upper limit."""
        rates, process, given = result.rates, problem.study.process_of_each(), problem.weights
        limits = np.where(rates.events > 0, 0, rates.share_high.clip(upper=1) * observed.sum() / 2)
        factors = draws(np.append(0, limits) / np.bincount(process, given.sim), SIGNAL_SHIFTS)[process]
        gained = -statistics.sim.totals(given.sim[:, None] * factors)
        return factors.T * given.gen + propagated(gained=gained)

    def regularisation() -> np.ndarray:
        white = np.sqrt(WHITE_NOISE * typical_weight(observed) / np.where(gen != 0, abs(gen), np.inf))
        smooth = refinement.terms.times(posterior.prior.to_terms(draws(np.sqrt(posterior.widened), PRIOR_SHIFTS)))
        # A direction that the detector cannot see still moves the statistics, by the noise of these simulated events.
        own = leverages(statistics, sim, wide.linearised.noise, wide.root).astype(np.float32)
        unseen = refinement.terms.times(wide.covariance_times(refinement.terms.totals(own[:, None] * smooth)))
        shifts = [propagated(smooth + draws(white, PRIOR_SHIFTS), by=wide) + unseen.T * gen]
        if len(offsets):  # the networks' part in the result, where the statistics do not check it
            shifts.append(propagated(offsets[-1:].T, by=posterior.flexible()))
        if fakes:
            shifts.append(propagated(gained=statistics.observed.totals((observed * fakes.relative_error)[:, None])))
        if len(result.rates):
            shifts.append(unfound_signals())
        if not recipe.fits:  # what plain iterations have not reached
            shifts.append(gen * (observed.sum() / sim.sum(dtype=float)) - result.weights)
        return np.vstack(shifts, dtype=np.float32)

    return {"data": data(), "simulation": simulation(), "training": training(), "regularisation": regularisation()}

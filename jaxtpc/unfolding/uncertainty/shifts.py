"""The uncertainties that need no further unfolding, from the fit's linear theory.

Each source is a few shifts of the weights. The outer products of a histogram's changes add up to its covariance.
Every shift perturbs something, and lets the fit answer: so what the data determine is taken out of it.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from jaxtyping import Array

from jaxtpc.parallel.blocks import in_blocks
from jaxtpc.unfolding.fit.posterior import Gain, leverages
from jaxtpc.unfolding.fit.statistics import data_variances
from jaxtpc.unfolding.histograms.sources import PROJECTIONS
from jaxtpc.unfolding.nominal import Nominal
from jaxtpc.unfolding.problem import Problem, random_of
from jaxtpc.unfolding.weights import typical_weight

DATA_SHIFTS, SIMULATION_SHIFTS, PRIOR_SHIFTS = (PROJECTIONS[name] for name in ("data", "simulation", "regularisation"))
TRAINING_SHIFTS, SIGNAL_SHIFTS = 2, 4
SOURCES = "data", "simulation", "training", "regularisation"
# Of the data's Poisson variance: structure finer than any term, which a sample has even if nature has none
WHITE_NOISE = 0.25


def linear_shifts(key: Array, problem: Problem, nominal: Nominal, sources: Collection[str]) -> dict[str, list[Any]]:
    """For each of these `sources`, its shifts. Each draws its own random numbers."""
    result, recipe, start, posterior, offsets = nominal
    observed, fakes, refinement = start.weights.observed, start.fakes, recipe.refinement
    sim, gen = ((prior * np.exp(posterior.log_factor)).astype(np.float32) for prior in start.weights[1:])
    statistics, terms, is_data = refinement.statistics, refinement.terms, problem.study.is_data()
    # The fit's own prior spans only what the networks left. Together they follow noise as one fit of all of log ν.
    wide = posterior.gain.under(posterior.widened)
    whole = wide if recipe.uses_networks else posterior.gain

    def propagated(
        relative: np.ndarray | None = None, gained: Any = 0, by: Gain = posterior.gain, besides: Any = 0
    ) -> np.ndarray:
        """(shifts, events), after this relative change of the weights, with this gain in the data's statistics, and
        with a change of the coefficients `besides` the fit's."""
        lost = 0 if relative is None else statistics.sim.totals(relative.astype(np.float32, copy=False), sim)
        change = terms.times(by.response(gained - lost) + besides)
        change += 0 if relative is None else relative
        shifts = np.empty(change.shape[::-1], np.float32)
        in_blocks(lambda rows: np.multiply(change[rows].T, gen[rows], out=shifts[:, rows]), len(gen))
        return shifts

    def data(random: np.random.Generator) -> list[np.ndarray]:
        expected, uneven = data_variances(observed, sim)
        uneven = np.where(is_data, uneven, uneven - observed**2)  # the background's own noise is the simulation's
        parts = (statistics.sim, expected), (statistics.observed, np.maximum(uneven, 0))
        gained = sum(design.totals(_draws(random, np.sqrt(variances), DATA_SHIFTS)) for design, variances in parts)
        return [*propagated(gained=gained, by=whole)]

    def simulation(random: np.random.Generator) -> list[np.ndarray]:
        resampled = _draws(random, np.ones(len(sim)), SIMULATION_SHIFTS)
        subtracted = statistics.observed.totals(_draws(random, observed * ~is_data, SIMULATION_SHIFTS))
        purified = statistics.sim.totals(resampled, fakes.influence) if fakes else 0
        return [*propagated(resampled, subtracted + purified, whole)]

    def training(_: np.random.Generator) -> list[np.ndarray]:
        """Once the iterations have settled, each one's change is the difference of two draws of that noise."""
        steps = (
            np.diff(offsets[-1 - TRAINING_SHIFTS :], axis=0) if recipe.uses_networks or not recipe.fits else offsets[:0]
        )
        return [*propagated(steps.T / np.sqrt(2 * len(steps)))] if len(steps) else [np.zeros(len(sim), np.float32)]

    def unfound_signals(random: np.random.Generator) -> np.ndarray:
        """Each may be there all the same, at half of its upper limit."""
        rates, process, given = result.rates, problem.study.process_of_each(), problem.weights
        limits = np.where(rates.events > 0, 0, rates.share_high.clip(upper=1) * observed.sum() / 2)
        factors = _draws(random, np.append(0, limits) / np.bincount(process, given.sim), SIGNAL_SHIFTS)[process]
        gained = -statistics.sim.totals(given.sim[:, None] * factors)
        return factors.T * given.gen + propagated(gained=gained)

    def regularisation(random: np.random.Generator) -> list[np.ndarray]:
        # A direction that the detector cannot see still moves the statistics, by the noise of these simulated events.
        own = leverages(statistics, sim, wide.linearised.noise, wide.root)
        drawn = terms.times(posterior.prior.to_terms(_draws(random, np.sqrt(posterior.widened), PRIOR_SHIFTS)))
        unseen = wide.covariance_times(terms.totals(drawn, own))
        white = np.sqrt(WHITE_NOISE * typical_weight(observed) / np.where(gen != 0, abs(gen), np.inf))
        drawn += _draws(random, white, PRIOR_SHIFTS)
        shifts = [propagated(drawn, by=wide, besides=unseen)]
        if len(offsets):  # the networks' part in the result, where the statistics do not check it
            shifts.append(propagated(offsets[-1:].T, by=posterior.flexible))
        if fakes:
            shifts.append(propagated(gained=statistics.observed.totals((observed * fakes.relative_error)[:, None])))
        if len(result.rates):
            shifts.append(unfound_signals(random))
        if not recipe.fits:  # what plain iterations have not reached
            shifts.append(gen[None] * (observed.sum() / sim.sum(dtype=float)) - result.weights)
        return [row for rows in shifts for row in rows.astype(np.float32, copy=False)]

    # The last needs the most memory on its way, so it is computed first. Stream 0 may have made the user's events.
    streams = reversed(list(enumerate((data, simulation, training, regularisation), 1)))
    found = {each.__name__: each(random_of(key, stream)) for stream, each in streams if each.__name__ in sources}
    return {source: found[source] for source in sources}


def _draws(random: np.random.Generator, deviations: np.ndarray, count: int) -> np.ndarray:
    """Independent noise in each row, as `count` columns. Rows that are near each other are exactly uncorrelated, since
    they follow the rows of the discrete cosine transform."""
    cosines = np.cos(np.pi / count * np.outer(np.arange(count) + 0.5, np.arange(count)), dtype=np.float32)
    draws = np.tile(cosines / np.linalg.norm(cosines, axis=0), (-(-len(deviations) // count), 1))[: len(deviations)]
    draws *= (deviations * random.choice([-1, 1], len(deviations))).astype(np.float32)[:, None]
    return draws

"""The uncertainties that need no further unfolding, from the fit's linear theory.

Each source is a few shifts of the weights. The outer products of a histogram's changes add up to its covariance.
Every shift perturbs something, and lets the fit answer: so what the data determine is taken out of it.
"""

import numpy as np
from scipy.fft import dct

from jaxtpc.unfolding.fit.posterior import Posterior
from jaxtpc.unfolding.problem import Start
from jaxtpc.unfolding.refinement import Refinement

DATA, SIMULATION, PRIOR, TRAINING = 32, 24, 32, 2  # shifts
GRAIN = 0.25  # of a Poisson variance: structure finer than any term, which the data sample has even if nature has none
NETWORK = 0.5  # of the networks' part in the result, where the statistics cannot check it


def linear_shifts(
    random: np.random.Generator,
    start: Start,
    is_data: np.ndarray,
    refinement: Refinement,
    posterior: Posterior,
    offsets: np.ndarray,
) -> dict[str, np.ndarray]:
    """For each source, (shifts, events). `offsets` holds the networks' log ν after each iteration, if it was used."""
    observed, (sim, gen) = start.weights.observed, (w * np.exp(posterior.log_factor) for w in start.weights[1:])
    (prior, noise), statistics = (posterior.prior, posterior.linearised.noise), refinement.statistics
    sim, gen, unit = sim.astype(np.float32), gen.astype(np.float32), observed[observed > 0].min()

    def draws(deviations: np.ndarray, count: int) -> np.ndarray:
        """Independent noise in each row, as `count` columns. Rows that are near each other are exactly uncorrelated."""
        directions = np.resize(dct(np.eye(count, dtype=np.float32), norm="ortho"), (len(deviations), count))
        return directions * (deviations * random.choice([-1, 1], len(deviations))).astype(np.float32)[:, None]

    def answered(relative: np.ndarray, gained: np.ndarray | float = 0) -> np.ndarray:
        """After this change of the weights, and with this gain in the data's statistics."""
        residuals = gained - statistics.sim.totals(sim[:, None] * relative)
        change = refinement.terms.times(prior.to_terms(posterior.response(noise.whitened(residuals))))
        return np.ascontiguousarray((gen[:, None] * (relative + change)).T)

    # The two parts of `Statistics.noise` that are the data's
    expected = statistics.sim.totals(draws(np.sqrt(unit * abs(sim) * sim.sum() / abs(sim).sum()), DATA))
    uneven = statistics.observed.totals(draws(np.sqrt(np.where(is_data, observed, abs(observed)) * (is_data * observed + unit * np.where(is_data, -1, 1))), DATA))
    still = np.zeros((len(sim), 1), np.float32)

    resampled = draws(np.ones(len(sim)), SIMULATION)
    subtracted = statistics.observed.totals(draws(observed * ~is_data, SIMULATION))
    if start.fakes:
        subtracted += statistics.sim.totals(start.fakes.influence[:, None] * resampled)

    steps = np.diff(offsets, axis=0)[-TRAINING:]
    trained = steps.T / np.sqrt(2 * len(steps)) if len(steps) else still

    grain = np.sqrt(GRAIN * (observed**2).sum() / abs(observed).sum() / np.where(gen != 0, abs(gen), np.inf))
    unknown = refinement.terms.times(prior.to_terms(draws(np.sqrt(posterior.variances), PRIOR))) + draws(grain, PRIOR)
    assumed = [answered(np.column_stack([unknown, *NETWORK * offsets[-1:]]).astype(np.float32))]
    if start.fakes:
        migrated = observed * start.fakes.error / np.maximum(start.fakes.purity, 1e-30)
        assumed.append(answered(still, statistics.observed.totals(migrated[:, None])))
    return {
        "data": answered(still, expected + uneven),
        "simulation": answered(resampled, subtracted),
        "training": answered(trained.astype(np.float32)),
        "regularisation": np.concatenate(assumed),
    }

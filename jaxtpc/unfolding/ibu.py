"""Iterative Bayesian unfolding (D'Agostini, NIM A 362, 487) of one binned observable: the baseline."""

from typing import Any

import numpy as np

from jaxtpc.errors import InputError
from jaxtpc.unfolding.histograms import Histogram, bin_of, edges_of, rescaled
from jaxtpc.unfolding.inputs.study import check, process_of, study_of

OUTER_BINS = 4  # on each side
STEP = 1e-20  # of the complex-step derivative, which is exact to rounding


def ibu(
    data: Any,
    sim: Any,
    gen: Any,
    bins: Any,
    *,
    sim_bins: Any = None,
    background: Any = None,
    iterations: int = 5,
    scale: str = "events",
    luminosity: float | None = None,
) -> Histogram:
    """The `data` unfolded into `bins`. Each sample is one value an event, or `Events` of such values.

    What lies below and above the bins is unfolded too, and left out of the result. The covariance is
    propagated through all iterations, from the data and from the simulation.

    >>> gen, sim = np.repeat([0.5, 1.5], 100), np.repeat([0.5, 1.5, 0.5, 1.5], [80, 20, 20, 80])
    >>> ibu(np.repeat([0.5, 1.5], [65, 35]), sim, gen, bins=[0, 1, 2], iterations=50).values.round(1)
    array([75., 25.])
    """
    mc = process_of(sim, gen)
    if mc.sim.features.shape[1] != 1 or mc.gen.features.shape[1] != 1 or iterations < 1:
        raise InputError("IBU takes one feature at each level, and at least one iteration")
    study = study_of(data, mc, background)
    check(study)
    observed = study.observed()
    edges = edges_of(mc.gen.features, bins)
    sim_edges = edges if sim_bins is None else edges_of(mc.sim.features, sim_bins)
    sim_edges, all_edges = _extended(sim_edges, mc.sim.features), _extended(edges, mc.gen.features)
    seen, place = (bin_of(sample.features[:, 0], sim_edges) for sample in (mc.sim, observed))
    made, shape = bin_of(mc.gen.features[:, 0], all_edges), (len(sim_edges), len(all_edges))
    shown = np.searchsorted(all_edges, edges[:-1])
    counts = np.bincount(place, observed.weights, shape[0])
    response = np.bincount(seen * shape[1] + made, mc.sim.weights, np.prod(shape)).reshape(shape)
    generated = np.bincount(made, mc.gen.weights, shape[1])

    def unfolded(counts: np.ndarray, response: np.ndarray, generated: np.ndarray) -> np.ndarray:
        real, factor = response[:-1, :-1], np.ones(shape[1] - 1)
        kept = counts[:-1] * _over(real.sum(axis=1), response[:-1].sum(axis=1))
        for _ in range(iterations):
            factor = factor * _over(_over(kept, real @ factor) @ real, real.sum(axis=0))
        return rescaled((factor * generated[:-1])[shown], edges, scale, luminosity)

    def slopes(which: int) -> np.ndarray:
        """Of each result bin, along the last axis, with each entry of one of the three inputs."""
        inputs = [counts + 0j, response + 0j, generated + 0j]
        found = np.zeros((*inputs[which].shape, len(edges) - 1))
        for index in zip(*np.nonzero(inputs[which]), strict=True):
            inputs[which][index] += STEP * 1j
            found[index] = unfolded(*inputs).imag / STEP
            inputs[which][index] -= STEP * 1j
        return found

    def scatter(pulls: np.ndarray) -> np.ndarray:
        return pulls.T @ pulls

    is_data = study.is_data()
    by_count, by_response, by_generated = map(slopes, range(3))
    data_part, background_part = (
        scatter(by_count * np.sqrt(np.bincount(place, observed.weights**2 * part, shape[0]))[:, None])
        for part in (is_data, ~is_data)
    )
    simulated = sum(
        scatter(
            by_response[seen[r], made[r]] * mc.sim.weights[r, None] + by_generated[made[r]] * mc.gen.weights[r, None]
        )
        for r in np.array_split(np.arange(len(made)), 1 + len(made) // 100_000)
    )
    covariances = {"data": data_part, "simulation": simulated + background_part}
    # Only the events that pass both levels tell a bin's content.
    both = mc.sim.weights
    effective = _over(np.bincount(made, both, shape[1]) ** 2, np.bincount(made, both**2, shape[1]))[shown]
    return Histogram(edges, unfolded(counts, response, generated), covariances, effective, scale)


def _extended(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """With equally filled bins for what lies beyond. Only the events that fail are then in no bin."""
    below, above = values[values < edges[0]], values[values > edges[-1]]
    beyond = [np.quantile(part, np.arange(1, OUTER_BINS) / OUTER_BINS) for part in (below, above) if len(part)]
    # The last edge belongs to its bin, as in NumPy.
    return np.unique(np.concatenate([[-np.inf, np.inf], edges[:-1], np.nextafter(edges[-1:], np.inf), *beyond]))


def _over(upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    return np.where(lower.real != 0, upper / np.where(lower.real != 0, lower, 1), 0)

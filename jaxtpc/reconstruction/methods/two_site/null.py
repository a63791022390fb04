"""The distribution of the statistic for single scatters, from simulations of the detector itself.

No χ² describes it: the second site has no position under the null hypothesis, its share cannot be negative, few photons
are far from normal, and stray electrons are second sites too. It changes slowly with the light and the radius, so its
quantiles are tabulated on a grid of those two.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import jax
import numpy as np
from jaxtyping import Array
from scipy.special import expit

from jaxtpc.detector.api import Detector
from jaxtpc.detector.simulation.areas import simulate
from jaxtpc.reconstruction.events import checked_events
from jaxtpc.reconstruction.job import Job
from jaxtpc.reconstruction.methods.two_site.score import Score, score

EVENTS, AT_A_TIME = 2**16, 2**12
MOST_ELECTRONS = 1e5
KNOTS = 8, 3  # in the light and in the radius
LEVELS = expit(np.linspace(7, -4, 34))  # shares of single scatters above each quantile; an exponential tail follows


def p_single(job: Job, found: Score) -> np.ndarray:
    """For each of the job's rows, the share of single scatters like it that have a greater statistic."""
    table = jax.device_get(job.trained(_tabulated, job.detector))
    p = np.zeros(len(job.rows))
    for cell, weight in _cells(table["light"], table["radius"], found):
        quantiles, statistic = table["quantiles"][cell], found.statistic[weight > 0]
        beyond = np.maximum(statistic - quantiles[-1], 0) / table["tail"][cell]
        p[weight > 0] += weight[weight > 0] * np.exp(np.interp(statistic, quantiles, np.log(LEVELS)) - beyond)
    return np.where(np.isfinite(np.asarray(found.statistic)), p, np.nan).astype(np.float32)


def _tabulated(key: Array, detector: Detector) -> dict[str, np.ndarray]:
    parts = [_single_scatters(each, detector) for each in jax.random.split(key, EVENTS // AT_A_TIME)]
    found = jax.tree.map(lambda *fields: np.concatenate(fields), *parts)
    order = np.argsort(found.statistic)[: np.isfinite(found.statistic).sum()]
    found = jax.tree.map(lambda field: field[order], found)
    light, radius = (
        np.quantile(values, (np.arange(count) + 0.5) / count)
        for values, count in zip((found.log_area, found.radius), KNOTS, strict=True)
    )
    quantiles, tail = np.empty((*KNOTS, len(LEVELS))), np.empty(KNOTS)
    for cell, weight in _cells(light, radius, found):
        statistic, weight = found.statistic[weight > 0], weight[weight > 0]
        quantiles[cell] = np.interp(1 - LEVELS, (weight.cumsum() - weight / 2) / weight.sum(), statistic)
        excess = statistic - quantiles[cell][-1]
        tail[cell] = max(np.average(excess, weights=weight * (excess > 0)), 1)  # exp(-z²/2) falls no faster
    table = {"light": light, "radius": radius, "quantiles": quantiles, "tail": tail}
    return {name: values.astype(np.float32) for name, values in table.items()}


def _single_scatters(key: Array, detector: Detector) -> Score:
    """At every depth, even in the logarithm of the electrons, and denser towards the wall, where the most changes."""
    area, turn, size, depth = np.random.default_rng(np.asarray(jax.random.key_data(key))).random((4, AT_A_TIME))
    at = float(detector.radius) * area**0.25 * np.exp(2j * np.pi * turn)
    events = simulate(
        key, detector, at.real, at.imag, np.round(MOST_ELECTRONS**size), float(detector.drift_length) * depth
    )
    _, checked, status = checked_events(
        {name: events[name] for name in ("area_per_channel", "drift_time")}, detector, 1
    )
    return Job(detector, checked, np.flatnonzero(status == 0), 0.0, 0, None, {}).run(score)


def _cells(light: np.ndarray, radius: np.ndarray, found: Score) -> Iterator[tuple[tuple[int, int], Any]]:
    """Each knot of the grid, and each event's weight for it in a bilinear interpolation."""
    of_light, of_radius = (
        [np.interp(values, knots, one) for one in np.eye(len(knots))]
        for values, knots in ((found.log_area, light), (found.radius, radius))
    )
    for i, j in product(*map(range, KNOTS)):
        yield (i, j), of_light[i] * of_radius[j]

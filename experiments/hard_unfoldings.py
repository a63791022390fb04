"""Unfoldings with known answers, and whether their errors cover: a table of docs/accuracy.md.

python -m experiments.hard_unfoldings [NAME ...] [--seeds N]
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

import jaxtpc

type Draw = Callable[[np.random.Generator, int], np.ndarray]
MANY = 2_000_000


class Case(NamedTuple):
    """Events (count, features) of `nature` and of the `generation`, the detector's `blur`, and one histogram."""

    nature: Draw
    generation: Draw
    blur: float
    edges: np.ndarray
    observable: Callable[[np.ndarray], np.ndarray] = lambda events: events[:, 0]
    events: int = 20_000
    simulated: int = 60_000
    prior: Callable[[np.ndarray], np.ndarray] = lambda events: np.ones(len(events))

    def expected(self) -> np.ndarray:
        random = np.random.default_rng(2**31)
        counts = sum(np.histogram(self.observable(self.nature(random, MANY // 20)), self.edges)[0] for _ in range(20))
        return counts * self.events / MANY

    def unfolded(self, seed: int) -> tuple[jaxtpc.Unfolding, jaxtpc.Histogram]:
        random = np.random.default_rng(seed)
        truth, gen = self.nature(random, self.events), self.generation(random, self.simulated)
        data, sim = (random.normal(events, self.blur) for events in (truth, gen))
        result = jaxtpc.omnifold(seed, data, sim, gen, prior_weights=self.prior(gen))
        return result, result.histogram(self.observable(gen), self.edges)


def normal(mean: float = 0, width: float = 1, features: int = 1, correlation: float = 0) -> Draw:
    """The `correlation` is that of the first feature and the last."""

    def draw(random: np.random.Generator, count: int) -> np.ndarray:
        x = random.normal(size=(count, features))
        x[:, -1] = correlation * x[:, 0] + np.sqrt(1 - correlation**2) * x[:, -1]
        return mean + width * x

    return draw


def shaped(density: Callable[[np.ndarray], np.ndarray], others: int = 0) -> Draw:
    """From 0 to 10, beside so many standard normal features."""
    grid = np.linspace(0, 10, 20_001)

    def draw(random: np.random.Generator, count: int) -> np.ndarray:
        first = random.choice(grid, count, p=density(grid) / density(grid).sum())
        return np.column_stack([first, random.normal(size=(count, others))])

    return draw


def with_cluster(random: np.random.Generator, count: int) -> np.ndarray:
    """One event in fifty lies in a spot, narrower than the resolution, that hardly shows in any single feature."""
    x = random.normal(size=(count, 4))
    return np.where((random.random((count, 1)) < 0.02) & (np.arange(4) < 2), [1.0, -1.2, 0, 0] + 0.15 * x, x)


def product(events: np.ndarray) -> np.ndarray:
    return events[:, 0] * events[:, -1]


def peak(x: np.ndarray, centre: float, width: float) -> np.ndarray:
    return stats.norm.pdf(x, centre, width) * width * np.sqrt(2 * np.pi)


FLAT, TENTHS, PRODUCTS = shaped(np.ones_like), np.linspace(0, 10, 16), np.array([-20, -1, -0.3, 0, 0.3, 1, 20])
CASES = {
    "right": Case(normal(), normal(), 0.5, np.linspace(-2, 2, 11)),
    "shift": Case(normal(0.4, 0.7), normal(), 0.5, np.linspace(-1.2, 2, 11)),
    "peak": Case(shaped(lambda x: 1 + 4 * peak(x, 6.3, 0.2)), FLAT, 0.4, TENTHS),
    "dip": Case(shaped(lambda x: 1 - 0.7 * peak(x, 3.1, 0.35)), FLAT, 0.45, TENTHS),
    "edge": Case(shaped(lambda x: np.where(x < 4.4, 1, 0.35)), FLAT, 0.5, TENTHS),
    "small sample": Case(normal(0.4, 0.7), normal(), 0.5, np.linspace(-0.8, 1.6, 7), events=400, simulated=1500),
    "weighted tail": Case(
        shaped(lambda x: np.exp(-x) * (1 + (x / 6) ** 6), others=3),
        shaped(lambda x: np.exp(-0.4 * x), others=3),
        0.15,
        np.array([0, 1, 2, 4, 6, 8, 10]),
        prior=lambda events: np.exp(-0.6 * events[:, 0]),
    ),
    "cluster": Case(
        with_cluster,
        normal(features=4),
        0.3,
        np.array([0, 0.3, 0.6, 1, 2, 9]),
        lambda x: np.hypot(x[:, 0] - 1, x[:, 1] + 1.2),
    ),
    "blurred pair": Case(normal(features=2, correlation=-0.5), normal(features=2), 1.3, PRODUCTS, product),
    "50 features": Case(normal(features=50, correlation=0.25), normal(features=50), 0.5, PRODUCTS, product),
}


def scores(case: Case, seeds: range) -> tuple[float, float, float, float]:
    """The rms of the bins' relative misses and of their pulls; the share of 95% intervals that cover; and the share of
    runs that disagree with the data."""
    expected, runs = case.expected(), ((result.status, found) for result, found in map(case.unfolded, seeds))
    statuses, histograms = zip(*runs, strict=True)
    misses = np.array([found.values - expected for found in histograms])
    pulls = misses / [found.errors for found in histograms]
    rms = (float(np.sqrt(np.mean(each**2))) for each in (misses / expected, pulls))
    return *rms, np.mean(abs(pulls) < 1.96), np.mean(np.array(statuses) != "ok")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", choices=list(CASES), default=None)
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    print("| Case | Miss | Pull | 95% intervals cover | Disagree |\n|---|---|---|---|---|")
    for name in given.names or CASES:
        miss, pull, cover, disagree = scores(CASES[name], range(given.seeds))
        print(f"| {name} | {miss:.1%} | {pull:.2f} | {cover:.0%} | {disagree:.0%} |", flush=True)


if __name__ == "__main__":
    main()

"""Unfolding of Gaussians under the complications of a real measurement: figures of docs/accuracy.md.

python -m experiments.gaussians
"""

import argparse
from typing import Any

import jax
import numpy as np

import jaxtpc
from jaxtpc import Events

MEAN, WIDTH, BLUR = 0.3, 0.8, 0.5
CASES = "plain", "background", "efficiency", "fakes", "negative weights", "fakes beyond a cut"


def moments(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean, the width and the total."""
    mean = np.average(values, weights=weights)
    return np.array([mean, np.sqrt(np.average((values - mean) ** 2, weights=weights)), weights.sum()])


def toy(case: str, seed: int, count: int) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """The arguments of `omnifold`, the particle level, and the true `moments`."""
    random = np.random.default_rng(seed)
    truth, gen = random.normal(MEAN, WIDTH, count), random.normal(0, 1, count)
    data, sim = truth + random.normal(0, BLUR, count), gen + random.normal(0, BLUR, count)
    given, counted = {"data": data, "sim": sim, "gen": gen}, np.ones(count, bool)
    if case == "background":  # a fifth of the data
        given["data"] = np.append(data, random.normal(1, 0.5, count // 4))
        given["background"] = Events(random.normal(1, 0.5, count), np.full(count, 1 / 4))
    if case == "efficiency":
        seen, simulated = (random.random(count) < 0.15 + 0.8 / (1 + np.exp(-2 * x)) for x in (truth, gen))
        given |= {"data": data[seen], "sim": Events(np.where(simulated, sim, np.nan), passes=simulated)}
    if case.startswith("fakes"):
        counted, passes = (random.random(count) > 0.2 if case == "fakes" else x > -1 for x in (truth, gen))
        given["gen"] = Events(np.where(passes, gen, np.nan), passes=passes)
    if case == "negative weights":
        given["prior_weights"] = np.where(random.random(count) < 0.2, -1, 1)
    return given, gen, moments(truth, counted)


def misses(case: str, seed: int, count: int, replicas: jaxtpc.Replicas | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Of the mean and the width, and the total's relative miss; and the errors of these."""
    given, gen, true = toy(case, seed, count)
    result, edges = jaxtpc.omnifold(jax.random.key(seed), **given, replicas=replicas), np.linspace(-5, 5, 201)
    found, centres, unit = moments(gen, result.weights), (edges[1:] + edges[:-1]) / 2, np.array([1, 1, true[2]])
    mean, width, total = found
    slopes = np.array([centres - mean, ((centres - mean) ** 2 - width**2) / (2 * width), 0 * centres + total]) / total
    return (found - true) / unit, np.sqrt(np.diag(slopes @ result.histogram(gen, edges).covariance @ slopes.T)) / unit


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    print("| Case | Mean | Width | Total |\n|---|---|---|---|")
    for case in CASES:
        found, errors = np.stack([misses(case, seed, 50_000) for seed in range(3)], axis=1)
        mean, width, total = np.column_stack([found[abs(found).argmax(axis=0), range(3)], errors.mean(axis=0)])
        cells = "{:+.3f} ± {:.3f}".format(*mean), "{:+.3f} ± {:.3f}".format(*width), "{:+.1%} ± {:.1%}".format(*total)
        print(f"| {case} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

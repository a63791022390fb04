"""Unfolding of Gaussians under the complications of a real measurement: the tables of docs/measurement.md.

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


def misses(case: str, seed: int, count: int) -> np.ndarray:
    """Of the mean and the width, and the total's relative miss."""
    given, gen, true = toy(case, seed, count)
    return (moments(gen, jaxtpc.omnifold(jax.random.key(seed), **given).weights) - true) / [1, 1, true[2]]


def pulls(seed: int, count: int, replicas: int) -> np.ndarray:
    """Of the mean, the width and the share above 1, from the true distribution's, over the bootstrap's error."""
    given, gen, _ = toy("plain", seed, count)
    result = jaxtpc.omnifold(jax.random.key(seed), **given, replicas=jaxtpc.Replicas(bootstrap=replicas))
    nominal, *others = ([*moments(gen, w)[:2], w[gen > 1].sum() / w.sum()] for w in result.columns.values())
    return (np.array(nominal) - [MEAN, WIDTH, jax.scipy.special.ndtr((MEAN - 1) / WIDTH)]) / np.std(others, 0, ddof=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--toys", type=int, default=50)
    given = parser.parse_args()
    print("| Case | Mean | Width | Total |\n|---|---|---|---|")
    for case in CASES:
        found = np.array([misses(case, seed, 50_000) for seed in range(3)])
        mean, width, total = found[abs(found).argmax(axis=0), range(3)]
        print(f"| {case} | {mean:+.3f} | {width:+.3f} | {total:+.1%} |", flush=True)
    found = np.array([pulls(seed, 5000, replicas=12) for seed in range(given.toys)])
    print("\n| | Mean | Width | Share above 1 |\n|---|---|---|---|")
    print("| 68% intervals cover |", " | ".join(f"{share:.0%}" for share in (abs(found) < 1).mean(axis=0)), "|")
    print("| Mean pull |", " | ".join(f"{pull:+.2f}" for pull in found.mean(axis=0)), "|")


if __name__ == "__main__":
    main()

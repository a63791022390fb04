"""Four tasks of the simulation-based inference benchmark (arXiv:2101.04653): tables of docs/accuracy.md.

python -m experiments.sbibm DATA     # DATA holds a folder for each task, as in the benchmark; needs scikit-learn
python -m experiments.sbibm DATA --method npe --simulations 10000
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jaxtyping import Array
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier

import jaxtpc


def two_moons(key: Array, theta: Array) -> Array:
    angle_key, radius_key = jax.random.split(key)
    angle, r = np.pi * (jax.random.uniform(angle_key) - 0.5), 0.1 + 0.01 * jax.random.normal(radius_key)
    shift = jnp.array([-abs(theta[0] + theta[1]), theta[1] - theta[0]]) / 2**0.5
    return jnp.array([r * jnp.cos(angle) + 0.25, r * jnp.sin(angle)]) + shift


def gaussian_mixture(key: Array, theta: Array) -> Array:
    choice_key, noise_key = jax.random.split(key)
    return theta + jnp.where(jax.random.bernoulli(choice_key), 1, 0.1) * jax.random.normal(noise_key, (2,))


def gaussian_linear_uniform(key: Array, theta: Array) -> Array:
    return theta + 0.1**0.5 * jax.random.normal(key, (10,))


def slcp(key: Array, theta: Array) -> Array:
    sd, rho = theta[2:4] ** 2, jnp.tanh(theta[4])
    first, second, *floor = jax.random.normal(key, (4, 4))
    unit = jnp.stack([first, rho * first + jnp.sqrt(1 - rho**2) * second], axis=1)
    return theta[None, :2] + sd[None] * unit + 1e-3 * jnp.stack(floor, axis=1)


# Each simulator's half-width of the prior, and its dimension.
TASKS = {two_moons: (1, 2), gaussian_mixture: (10, 2), gaussian_linear_uniform: (1, 10), slcp: (3, 5)}
# For each method, its published counterpart's scores on those tasks, by simulations: means over observations 1 to 3.
PUBLISHED = {
    "abc_pmc": ("SMC-ABC", {10_000: (0.707, 0.710, 0.974, 0.973), 100_000: (0.653, 0.671, 0.843, 0.962)}),
    "npe": ("NPE", {10_000: (0.586, 0.630, 0.566, 0.894), 100_000: (0.530, 0.553, 0.509, 0.850)}),
}


def prior_of(simulator: object) -> dist.Uniform:
    reach, dim = TASKS[simulator]
    return dist.Uniform(np.full(dim, -1.0 * reach), np.full(dim, 1.0 * reach))


def c2st(reference: np.ndarray, samples: np.ndarray, folds: int = 5) -> float:
    """The benchmark's classifier two-sample test: 0.5 if the sets cannot be told apart. It runs `folds` of five."""
    points = (np.concatenate([reference, samples]) - reference.mean(axis=0)) / reference.std(axis=0)
    labels = np.repeat([0, 1], [len(reference), len(samples)])
    network = MLPClassifier((10 * points.shape[1],) * 2, max_iter=10_000, random_state=1)
    splits = list(KFold(5, shuffle=True, random_state=1).split(points))[:folds]
    return cross_val_score(network, points.astype(np.float32), labels, cv=splits).mean()


def samples_of(
    data: Path, simulator: object, observation: int, method: str = "abc_pmc", simulations: int = 100_000
) -> tuple[np.ndarray, np.ndarray]:
    """The reference's samples, and as many drawn by weight from ours."""
    folder = data / simulator.__name__ / f"num_observation_{observation}"
    observed, reference = (
        pd.read_csv(folder / name) for name in ("observation.csv", "reference_posterior_samples.csv.bz2")
    )
    run_key, draw_key = jax.random.split(jax.random.key(observation))
    posterior = getattr(jaxtpc, method)(run_key, simulator, prior_of(simulator), observed, max_simulations=simulations)
    return reference.to_numpy(), np.asarray(posterior.resample(draw_key, len(reference)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--folds", type=int, default=5, help="fewer are quicker, and noisier")
    parser.add_argument("--method", choices=PUBLISHED, default="abc_pmc")
    parser.add_argument("--simulations", type=int, default=100_000)
    given = parser.parse_args()
    name, rows = PUBLISHED[given.method]
    print(f"| Task | Observations 1 to 3 | Mean | Published {name} |\n|---|---|---|---|")
    for simulator, published in zip(TASKS, rows.get(given.simulations, [np.nan] * len(TASKS)), strict=True):
        runs = (samples_of(given.data, simulator, number, given.method, given.simulations) for number in (1, 2, 3))
        scores = [c2st(*run, given.folds) for run in runs]
        each = ", ".join(f"{score:.3f}" for score in scores)
        print(f"| {simulator.__name__} | {each} | {np.mean(scores):.3f} | {published:.3f} |", flush=True)


if __name__ == "__main__":
    main()

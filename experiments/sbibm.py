"""ABC-PMC on four tasks of the simulation-based inference benchmark (arXiv:2101.04653): a table of docs/accuracy.md.

python -m experiments.sbibm DATA     # DATA holds a folder for each task, as in the benchmark; needs scikit-learn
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


# Each simulator's half-width of the prior, its dimension, and the published SMC-ABC on observations 1 to 3.
TASKS = {
    two_moons: (1, 2, 0.653),
    gaussian_mixture: (10, 2, 0.671),
    gaussian_linear_uniform: (1, 10, 0.843),
    slcp: (3, 5, 0.962),
}


def c2st(reference: np.ndarray, samples: np.ndarray, folds: int = 5) -> float:
    """The benchmark's classifier two-sample test: 0.5 if the sets cannot be told apart. It runs `folds` of five."""
    points = (np.concatenate([reference, samples]) - reference.mean(axis=0)) / reference.std(axis=0)
    labels = np.repeat([0, 1], [len(reference), len(samples)])
    network = MLPClassifier((10 * points.shape[1],) * 2, max_iter=10_000, random_state=1)
    splits = list(KFold(5, shuffle=True, random_state=1).split(points))[:folds]
    return cross_val_score(network, points.astype(np.float32), labels, cv=splits).mean()


def samples_of(data: Path, simulator: object, observation: int) -> tuple[np.ndarray, np.ndarray]:
    """The reference's samples, and as many drawn by weight from ours."""
    folder, (reach, dim, _) = data / simulator.__name__ / f"num_observation_{observation}", TASKS[simulator]
    observed, reference = (
        pd.read_csv(folder / name) for name in ("observation.csv", "reference_posterior_samples.csv.bz2")
    )
    run_key, draw_key = jax.random.split(jax.random.key(observation))
    posterior = jaxtpc.abc_pmc(run_key, simulator, dist.Uniform(np.full(dim, -1.0 * reach), reach), observed)
    return reference.to_numpy(), np.asarray(posterior.resample(draw_key, len(reference)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--folds", type=int, default=5, help="fewer are quicker, and noisier")
    given = parser.parse_args()
    print("| Task | Observations 1 to 3 | Mean | Published SMC-ABC |\n|---|---|---|---|")
    for simulator, (*_, published) in TASKS.items():
        scores = [c2st(*samples_of(given.data, simulator, number), given.folds) for number in (1, 2, 3)]
        each = ", ".join(f"{score:.3f}" for score in scores)
        print(f"| {simulator.__name__} | {each} | {np.mean(scores):.3f} | {published} |", flush=True)


if __name__ == "__main__":
    main()

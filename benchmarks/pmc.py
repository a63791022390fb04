"""Time ABC-PMC beside ELFI's SMC, and print the table of docs/speed.md.

python -m benchmarks.pmc DATA     # DATA holds detector.toml and its tables; needs Linux

ELFI runs 40 rounds of 1,000 particles, with the simulator vectorised in NumPy, and again with the very function
that jaxtpc compiles. jaxtpc gets as many particles and simulations.
"""

from benchmarks.timing import cpu_seconds, duration, pin_to_one_core

pin_to_one_core()

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist

import jaxtpc
from benchmarks.elfi_peer import elfi_smc
from benchmarks.numpy_peers import NumpyDetector
from experiments import toy
from experiments.paper import EXAMPLE

ROUNDS = 40


def compare(name: str, simulator: Callable, in_numpy: Callable) -> None:
    truth, key = np.array(EXAMPLE), jax.random.key(0)
    observed, centre = np.asarray(simulator(key, truth)), truth + 2

    @jax.jit
    def batched(seed: int, theta: jax.Array) -> jax.Array:
        return jax.vmap(simulator)(jax.random.split(jax.random.key(seed), len(theta)), theta)

    def compiled(random: np.random.RandomState, theta: np.ndarray) -> np.ndarray:
        return np.asarray(batched(random.randint(2**31), theta))

    def beside(label: str, simulate: Callable) -> None:
        peer, found = partial(elfi_smc, simulate, observed, centre), []
        peer(rounds=1)
        elfi = cpu_seconds(lambda: found.extend(peer(rounds=ROUNDS)))
        mean, count = found
        prior = dist.Normal(centre, 15.0)
        run = partial(jaxtpc.abc_pmc, key, simulator, prior, observed, max_simulations=count, particles=1000)
        first, ours = (cpu_seconds(lambda: jax.block_until_ready(run()), repeats) for repeats in (1, 2))
        errors = " / ".join(f"{np.hypot(*(each - truth)):.3f}" for each in (mean, run().mean()))
        cells = name, label, f"{count:,}", duration(elfi), duration(ours), f"{elfi / ours:.1f}", errors
        print("|", " | ".join(cells), f"| {duration(first - ours)} |", flush=True)

    beside("NumPy", in_numpy)
    beside("compiled", compiled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    print("| Model | ELFI's simulator | Simulations | ELFI | `abc_pmc` | Times faster | Errors | Compiling |")
    print("|---" * 8 + "|")
    compare("Toy TPC", partial(toy.simulator, jaxtpc.Detector.load(data / "detector.toml")), NumpyDetector(data).toy)
    compare(
        "Normal in 2 dimensions",
        lambda key, theta: theta + 0.1 * jax.random.normal(key, (2,)),
        lambda random, theta: random.normal(theta, 0.1),
    )


if __name__ == "__main__":
    main()

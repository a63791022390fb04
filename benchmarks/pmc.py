"""Time ABC-PMC beside ELFI's SMC, and print the table of docs/speed.md.

python -m benchmarks.pmc     # needs Linux

Both get the same compiled simulator and prior, 1,000 particles, and as many simulations as ELFI's 40 rounds take.
"""

from benchmarks.timing import cpu_seconds, duration, pin_to_one_core

pin_to_one_core()

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import numpyro.distributions as dist

import jaxtpc
from benchmarks.elfi_peer import elfi_smc
from experiments import toy
from experiments.paper import EXAMPLE

ROUNDS = 40


def compare(name: str, simulator: Callable[[jax.Array, jax.Array], jax.Array]) -> None:
    truth, key = np.array(EXAMPLE), jax.random.key(0)
    observed, centre = np.asarray(simulator(key, truth)), truth + 2
    batched = jax.jit(
        lambda seed, theta: jax.vmap(simulator)(jax.random.split(jax.random.key(seed), len(theta)), theta)
    )
    peer, found = partial(elfi_smc, lambda *inputs: np.asarray(batched(*inputs)), observed, centre), []
    peer(rounds=1)
    elfi = cpu_seconds(lambda: found.extend(peer(rounds=ROUNDS)))
    mean, count = found

    def row(label: str, seconds: float, simulations: int, mean: np.ndarray, compiling: str = "") -> None:
        cells = label, f"{simulations:,}", duration(seconds), f"{elfi / count / (seconds / simulations):.1f}"
        print("|", " | ".join(cells), f"| {np.hypot(*(mean - truth)):.3f} | {compiling} |", flush=True)

    row(f"**ELFI's SMC**, {name}", elfi, count, mean)
    for preset in ("paper", "default"):
        settings = {"max_simulations": count, "particles": 1000, "preset": preset}
        run = partial(jaxtpc.abc_pmc, key, simulator, dist.Normal(centre, 15.0), observed, **settings)
        first, later = (cpu_seconds(lambda run=run: jax.block_until_ready(run()), repeats) for repeats in (1, 3))
        posterior = run()
        row(f"`abc_pmc`, {preset}", later, int(posterior.simulations), posterior.mean(), duration(first - later))


def main() -> None:
    print("| | Simulations | CPU time | Times faster | Error of the mean | Compiling |\n" + "|---" * 6 + "|")
    compare("the toy TPC", partial(toy.simulator, jaxtpc.Detector.load("xenon1t")))
    compare("a normal in 2 dimensions", lambda key, theta: theta + 0.1 * jax.random.normal(key, (2,)))


if __name__ == "__main__":
    main()

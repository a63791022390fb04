"""Time NPE's training beside the `sbi` package's, on the same simulations, and print the table of docs/speed.md.

python -m benchmarks.npe [--peer PYTHON]     # PYTHON is an interpreter that has sbi; needs Linux

Both use their defaults, and neither's time includes simulating.
"""

from benchmarks.timing import cpu_seconds, duration, pin_to_one_core

pin_to_one_core()

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from experiments.sbibm import TASKS, prior_of
from jaxtpc.inference.npe import fit
from jaxtpc.inference.priors import Prior


def simulations(simulator: Callable, count: int) -> tuple[np.ndarray, np.ndarray]:
    reach, dim = TASKS[simulator]
    theta = np.random.default_rng(0).uniform(-reach, reach, (count, dim)).astype(np.float32)
    draws = jax.jit(jax.vmap(simulator))(jax.random.split(jax.random.key(0), count), theta)
    return theta, np.asarray(draws).reshape(count, -1)


def peer_seconds(python: str, simulator: Callable, theta: np.ndarray, x: np.ndarray) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "simulations.npz"
        np.savez(path, theta=theta, x=x, reach=prior_of(simulator).high)
        return float(subprocess.check_output([python, "-m", "benchmarks.sbi_peer", path]))


def compare(python: str, simulator: Callable, count: int) -> None:
    theta, x = simulations(simulator, count)
    inputs, compiled = (jax.random.key(0), Prior.of(prior_of(simulator)), theta, x), []
    compiling = cpu_seconds(lambda: compiled.append(fit.lower(*inputs).compile()))
    ours = cpu_seconds(lambda: jax.block_until_ready(compiled[0](*inputs)))
    peer = peer_seconds(python, simulator, theta, x)
    cells = simulator.__name__, f"{count:,}", duration(peer), duration(ours), f"{peer / ours:.1f}", duration(compiling)
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--simulations", type=int, nargs="+", default=[10_000, 100_000])
    given = parser.parse_args()
    print("| Task | Simulations | `sbi` | `npe` | Times faster | Compiling |\n" + "|---" * 6 + "|")
    for count in given.simulations:
        for simulator in TASKS:
            compare(given.peer, simulator, count)


if __name__ == "__main__":
    main()

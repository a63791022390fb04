"""Time unfolding beside the paper's recipe in Keras, and print the table of docs/speed.md.

python -m benchmarks.unfolding DATA     # DATA holds nature.npz, sm_0.npz and sm_1.npz; needs Linux
"""

from benchmarks.timing import cpu_seconds, duration, jaxtpc_command, pin_to_one_core

pin_to_one_core()

import argparse
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from benchmarks.keras_peer import ITERATIONS, LEAST_EPOCHS, MC, padded_pfn_seconds
from jaxtpc import jet_observables
from jaxtpc.unfolding import Replicas, iteration
from jaxtpc.unfolding.classifier import Classifier
from jaxtpc.unfolding.encoding import Encoding
from jaxtpc.unfolding.files import Sources, read_study
from jaxtpc.unfolding.omnifold import unfold
from jaxtpc.unfolding.presets import network_for, plan_for
from jaxtpc.unfolding.scores import distances
from jaxtpc.unfolding.study import Study

REPLICAS = 100


def packed_pfn_seconds(study: Study) -> float:
    """CPU time a jet to train the paper's PFN, with its batch size, on the particle level."""
    plan, count = plan_for("paper", True, len(study.mc.gen)), len(study.mc.gen)
    plan = plan._replace(schedule=replace(plan.schedule, epochs=1))
    inputs, rows = Encoding.learn(study.mc.gen)(study.mc.gen), np.random.default_rng(0).permutation(count)
    classifier = Classifier.on(network_for("pfn", "paper"), plan, inputs, rows[100:], rows[:100])
    key, ones = jax.random.key(0), np.ones(count, np.float32)
    variables, fit = classifier.init(key), jax.jit(lambda *given: Classifier.refit(*given)[0].variables)
    return cpu_seconds(lambda: jax.block_until_ready(fit(classifier, key, variables, ones, ones)), 2) / (count - 100)


def replica_seconds(study: Study) -> tuple[float, float]:
    """CPU time of a run in Python, and of each of its replicas, which must compile nothing more."""
    run = partial(unfold, jax.random.key(0), study)
    single, compiled = cpu_seconds(run, 3), iteration.step._cache_size()
    together = cpu_seconds(partial(run, replicas=Replicas(bootstrap=REPLICAS)))
    assert iteration.step._cache_size() == compiled
    return single, (together - single) / REPLICAS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    nature, mc = data / "nature.npz", [data / f"{name}.npz" for name in MC]
    study, _ = read_study(Sources([nature], mc), with_particles=True)

    def row(
        name: str, seconds: float, peer: float = 0, weights: np.ndarray | None = None, compiling: float = 0
    ) -> None:
        delta = "" if weights is None else f"{distances(study.truth, study.mc.gen, [weights]).mean(axis=None):.2f}"
        cells = (
            name,
            duration(seconds),
            f"{peer / seconds:,.1f}" if peer else "",
            delta,
            duration(compiling) if compiling else "",
        )
        print("|", " | ".join(cells), "|", flush=True)

    def ours(model: str, peer: float) -> None:
        files = "--data", nature, "--mc", mc[0], "--mc", mc[1], "-o", folder / "weights.parquet"
        command = jaxtpc_command(folder / "cache", "unfold", "--model", model, *files)
        cold, warm = cpu_seconds(command), cpu_seconds(command, 2)
        row(f"`unfold --model {model}`", warm, peer, pd.read_parquet(files[-1]).weight.to_numpy(), cold - warm)

    print("| | CPU time | Times faster | 1000 Δ | Compiling |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        line = [sys.executable, "-m", "benchmarks.keras_peer", data, folder / "keras.npy"]
        keras = cpu_seconds(lambda: subprocess.run(line, check=True, capture_output=True))
        row("**Keras, MultiFold**", keras, weights=np.load(folder / "keras.npy"))
        ours("mlp", keras)
        single, replica = replica_seconds(read_study(Sources([nature], mc))[0])
        row("**The same in Python**", single)
        row(f"Each of {REPLICAS} bootstrap replicas", replica, single)

        padded = {level: padded_pfn_seconds(data, level) for level in ("sim", "gen")}
        rows = {"sim": len(study.data) + len(study.mc.sim), "gen": 2 * len(study.mc.gen)}
        epoch = sum(
            rows[level] * (0.8 * training + 0.2 * evaluation) for level, (training, evaluation) in padded.items()
        )
        row("**Keras, PFN**, extrapolated", ITERATIONS * LEAST_EPOCHS * epoch)
        ours("pfn", ITERATIONS * LEAST_EPOCHS * epoch)
    row("**Keras, the paper's PFN, padded**: training, a jet", padded["gen"][0])
    row("The same network, packed", packed_pfn_seconds(study), padded["gen"][0])
    jet, z = (np.concatenate([np.load(path)[field] for path in mc]) for field in ("gen_jet", "gen_z"))
    row(
        "`jet_observables`, 100,000 jets",
        cpu_seconds(lambda: jet_observables(study.mc.gen.particles, jet, z)) * 1e5 / len(z),
    )


if __name__ == "__main__":
    main()

"""What `bolfi` and `npe` gain over `tpf` where the plain fit has the noise wrong: a table of docs/tpc-paper.md.

python -m experiments.noisy_detector [--events N]
"""

import argparse
from dataclasses import replace

import jax.numpy as jnp
import pandas as pd

import jaxtpc
from experiments.accuracy import ratio
from jaxtpc.detector.simulation.sources import uniform_source
from jaxtpc.reconstruction.scores import compare, truth_of


def noisy(detector: jaxtpc.Detector) -> jaxtpc.Detector:
    """Afterpulses of 10 pe add a fifth to the area, and stray electrons a fifth to the electrons."""
    afterpulses = jnp.full(len(detector.tubes), 0.2)
    tubes = replace(detector.tubes, afterpulses=afterpulses, afterpulse_area=jnp.float32(10))
    return replace(detector, tubes=tubes, stray_electrons=jnp.float32(0.2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", type=int, default=1000)
    count, detector = parser.parse_args().events, noisy(jaxtpc.Detector.load("xenon1t"))
    print("| Electrons | Method | `ok` | Error (cm) | Over `tpf` | Cover |\n" + "|---" * 6 + "|")
    for electrons in (10, 25):
        events, scores = uniform_source(electrons, detector, count, (electrons, electrons)), dict[str, pd.DataFrame]()
        for method in ("tpf", "likelihood", "npe", "bolfi"):
            table = jaxtpc.reconstruct(events, detector, method, electrons=electrons)
            scores[method] = compare(table, truth_of(events, count))
            ours, theirs = scores[method].error.align(scores["tpf"].error, join="inner")
            cover = scores[method][["covers_x", "covers_y"]].mean().mean()
            cells = f"{len(scores[method]) / count:.1%} | {ours.mean():.3f} | {ratio(ours, theirs)} | {cover:.1%}"
            print(f"| {electrons} | `{method}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()

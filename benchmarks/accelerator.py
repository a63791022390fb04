"""Check accuracy and speed on whatever device JAX finds, and print the accelerator table of docs/speed.md.

python -m benchmarks.accelerator DATA     # DATA holds the folders xenon1t and zjets
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxtpc
from benchmarks.timing import duration, wall_seconds
from experiments.unfolding import nature_files
from jaxtpc.detector.sources import uniform_source
from jaxtpc.reconstruction.scores import compare, truth_of
from jaxtpc.unfolding.files import read_study
from jaxtpc.unfolding.omnifold import unfold
from jaxtpc.unfolding.scores import headline

EVENTS = 1000
# A label, how many times the events are repeated for the timing, and the settings.
METHODS: list[tuple[str, int, dict]] = [
    ("`likelihood`", 1000, {}),
    ("`tpf`", 1000, {"method": "tpf"}),
    ("`nn`", 1000, {"method": "nn"}),
    ("`bolfi`, charge given", 2, {"method": "bolfi", "electrons": 25}),
    ("`abc`, charge given", 1, {"method": "abc", "electrons": 25}),
]


def row(name: str, call: Callable[[], Any], count: int, judge: Callable[[Any], str]) -> None:
    results: list[Any] = []
    first, later = (wall_seconds(lambda: results.append(jax.block_until_ready(call()))) for _ in range(2))
    print(
        f"| {name} | {duration(later / count)} | {duration(max(first - later, 0))} | {judge(results[1])} |", flush=True
    )


def reconstruction(data: Path) -> None:
    detector, events = jaxtpc.Detector.load(data / "detector.toml"), dict(np.load(data / "dev_e25.npz"))
    truth = truth_of(events, EVENTS)
    pax = np.hypot(*(events["pax_tpf_xy"] - truth[["x", "y"]].to_numpy()).T).mean()

    def judge(table: Any) -> str:
        scores = compare(table[:EVENTS], truth)
        covered = scores.filter(["covers_x", "covers_y"]).mean().mean()
        return f"{scores.error.mean() / pax:.3f} x TPF" + ("" if np.isnan(covered) else f", covers {covered:.1%}")

    for name, repeats, settings in METHODS:
        areas = np.tile(events["area_per_channel"], (repeats, 1))
        row(f"{name}, an event", partial(jaxtpc.reconstruct, areas, detector, **settings), len(areas), judge)

    def area(made: dict) -> str:
        return f"{made['area_per_channel'].sum(axis=1).mean() / events['s2_area'].mean():.3f} x pax's area"

    row("`simulate`, an event", partial(uniform_source, 0, detector, 500_000), 500_000, area)
    row("with waveforms", partial(uniform_source, 0, detector, 50_000, simulator="waveforms"), 50_000, area)


def unfolding(data: Path) -> None:
    for model in ("mlp", "pfn"):
        study, _ = read_study(nature_files(data), with_particles=model == "pfn")

        def judge(result: Any, study: Any = study) -> str:
            return f"1000 Δ = {headline(study, result)['(mean)']['from truth, after']:.2f}"

        row(f"`omnifold`, `{model}`, a run", partial(unfold, jax.random.key(0), study, model=model), 1, judge)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["reconstruction", "unfolding"])
    given = parser.parse_args()
    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}\n\n| | Wall time | Compiling | Accuracy |")
    print("|---" * 4 + "|")
    if given.only != "unfolding":
        reconstruction(given.data / "xenon1t")
    if given.only != "reconstruction":
        unfolding(given.data / "zjets")


if __name__ == "__main__":
    main()

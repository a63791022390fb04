"""Unfolding of Z+jet events against the truth: a table of docs/accuracy.md.

python -m experiments.unfolding DATA     # DATA holds nature.npz, sm_0.npz and sm_1.npz
"""

import argparse
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from jaxtpc import Unfolding
from jaxtpc.unfolding.api import unfold
from jaxtpc.unfolding.inputs.files import Sources, read_study
from jaxtpc.unfolding.samples import Sample, sample_of
from jaxtpc.unfolding.scores import distances, equal_edges

CHARGED = [11, 13, 211, 321, 2212]


def nature_files(data: Path) -> Sources:
    return Sources([data / "nature.npz"], [data / "sm_0.npz", data / "sm_1.npz"])


def scores(truth: Sample, gen: Sample, result: Unfolding) -> tuple[float, float, float]:
    """The features' mean 1000 Δ before and after, and the share of its bins whose 95% interval holds the truth."""
    before, after = distances(truth, gen, [result.prior_weights, result.weights]).mean(axis=1)
    covered = []
    for name in truth.names:
        edges = np.concatenate([[-np.inf], equal_edges(truth.column(name), truth.weights), [np.inf]])
        found, true = (
            result.histogram(gen.column(name), edges),
            np.histogram(truth.column(name), edges, weights=truth.weights)[0],
        )
        covered += [*(abs(found.values - true) < 1.96 * found.errors)[true > 0]]
    return before, after, float(np.mean(covered))


def nature(data: Path, model: str, seed: int) -> tuple[float, float, float]:
    """The `scores` of the ten observables, for `nature` unfolded from the Standard Model."""
    study, _ = read_study(nature_files(data), with_particles=model == "pfn")
    return scores(study.truth, study.mc.gen, unfold(jax.random.key(seed), study, model=model))


def charged_share(data: Path, model: str, seed: int) -> tuple[float, float, float]:
    """The `scores` of the charged share q of the jet's pT, for data that are other simulated events times exp(2 q)."""

    def share(sample: Sample) -> Sample:
        particles = sample.particles
        return sample_of(particles.total(np.isin(abs(particles.values[:, 3]), CHARGED) * particles.pt_share()))

    study, source = (
        read_study(Sources([data / "sm_1.npz"], [data / f"sm_{i}.npz"]), with_particles=True)[0] for i in (0, 1)
    )
    truth = share(source.mc.gen)
    weights = np.exp(2 * truth.features[:, 0])
    result = unfold(jax.random.key(seed), replace(study, data=replace(study.data, weights=weights)), model=model)
    return scores(replace(truth, weights=weights), share(study.mc.gen), result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    print("| Data | Model | Before | After, for each seed | 95% intervals cover |\n|---|---|---|---|---|")
    for study in (nature, charged_share):
        for model in ("mlp", "pfn"):
            before, after, cover = zip(*(study(given.data, model, seed) for seed in range(given.seeds)), strict=True)
            cells = f"{before[0]:.1f}", ", ".join(f"{each:.2f}" for each in after), f"{np.mean(cover):.0%}"
            print(f"| {study.__name__} | `{model}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

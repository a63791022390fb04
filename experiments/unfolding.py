"""Unfolding of Z+jet events against the truth: the last table of docs/accuracy.md.

python -m experiments.unfolding DATA     # DATA holds nature.npz, sm_0.npz and sm_1.npz
"""

import argparse
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from jaxtpc.unfolding.api import unfold
from jaxtpc.unfolding.inputs.files import Sources, read_study
from jaxtpc.unfolding.samples import Sample, sample_of
from jaxtpc.unfolding.scores import distances, headline

CHARGED = [11, 13, 211, 321, 2212]


def nature_files(data: Path) -> Sources:
    return Sources([data / "nature.npz"], [data / "sm_0.npz", data / "sm_1.npz"])


def nature(data: Path, model: str, seed: int) -> tuple[float, float]:
    """Mean 1000 Δ of the ten observables, before and after, for `nature` unfolded from the Standard Model."""
    study, _ = read_study(nature_files(data), with_particles=model == "pfn")
    mean = headline(study, unfold(jax.random.key(seed), study, model=model))["(mean)"]
    return mean["from truth, before"], mean["from truth, after"]


def charged_share(data: Path, model: str, seed: int) -> tuple[float, float]:
    """1000 Δ of the charged share q of the jet's pT, for data that are other simulated events weighted by exp(2 q)."""

    def share(sample: Sample) -> Sample:
        particles = sample.particles
        return sample_of(particles.total(np.isin(abs(particles.values[:, 3]), CHARGED) * particles.pt_share()))

    study, source = (
        read_study(Sources([data / "sm_1.npz"], [data / f"sm_{i}.npz"]), with_particles=True)[0] for i in (0, 1)
    )
    truth = share(source.mc.gen)
    weights = np.exp(2 * truth.features[:, 0])
    result = unfold(jax.random.key(seed), replace(study, data=replace(study.data, weights=weights)), model=model)
    before, after = distances(
        replace(truth, weights=weights), share(study.mc.gen), [result.prior_weights, result.weights]
    )["0"]
    return before, after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    print("| Data | Model | Before | After, for each seed |\n|---|---|---|---|")
    for study in (nature, charged_share):
        for model in ("mlp", "pfn"):
            before, after = zip(*(study(given.data, model, seed) for seed in range(given.seeds)), strict=True)
            print(
                f"| {study.__name__} | `{model}` | {before[0]:.1f} | {', '.join(f'{a:.2f}' for a in after)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

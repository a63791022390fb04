"""How well signals survive unfolding, and how small a one is found: the tables of docs/signals.md.

python -m experiments.signals DATA     # DATA holds the Z+jet samples
"""

import argparse
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from experiments.zjets import Samples, mass_scores
from jaxtpc.unfolding.api import unfold
from jaxtpc.unfolding.scores import distances

SPLITS = 5
SEARCHES = {"h250_a16": (0.001, 0.0015, 0.002), "h125_a16": (0.003, 0.01, 0.015, 0.02)}


def covers(rates: pd.DataFrame, signal: str, share: float) -> pd.Series:
    true = share * (rates.index == signal)
    return (rates.share_low <= true) & (true <= rates.share_high)


def searched(samples: Samples, seed: int, events: int, signal: str, share: float) -> pd.DataFrame:
    return unfold(jax.random.key(seed), samples.split(seed, events, signal, share), iterations=1).rates


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    samples, covered = Samples.read(parser.parse_args().data), []

    print("| `h250_a16` in the data | Fitted | 1000 Δ | Peak over truth |\n|---|---|---|---|")
    for share in (0.1, 0.01, 0):
        found = []
        for seed in range(SPLITS):
            result = unfold(jax.random.key(seed), study := samples.split(seed, 30_000, "h250_a16", share))
            found.append([result.rates.share["h250_a16"], *mass_scores(study, result.weights)])
            covered += [covers(result.rates, "h250_a16", share)["h250_a16"]] * (share > 0)
        fitted, delta, peak = np.mean(found, axis=0)
        row(f"{share:.0%}", f"{fitted:.2%}", f"{delta:.2f}", f"{peak:.3f}")

    print("\n| Signal | Share | Significance | After trials |\n|---|---|---|---|")
    for signal, shares in SEARCHES.items():
        for share in shares:
            tables = [searched(samples, seed, 60_000, signal, share) for seed in range(SPLITS)]
            covered += [covers(rates, signal, share)[signal] for rates in tables]
            best = pd.DataFrame([rates[rates.index.str[:4] == signal[:4]].max() for rates in tables])
            cells = (
                f"{best[name].mean():.1f} ± {best[name].sem():.1f}" for name in ("significance", "global_significance")
            )
            row(f"`{signal}`", f"{share:.2%}", *cells)
    print(f"\nWith a signal, {sum(covered)} of its {len(covered)} intervals cover.")

    tables = pd.concat(searched(samples, 100 + seed, 30_000, "h250_a16", 0) for seed in range(20))
    print(f"Without, {covers(tables, '', 0).sum()} of {len(tables)} do; the greatest significance is", end=" ")
    print(f"{tables.significance.max():.1f}, or {tables.global_significance.max():.1f} after trials.")

    print("\n| Iterations | m(Z+jet), for each split | Jet mass |\n|---|---|---|")
    scores = []
    for seed in range(SPLITS):
        study = replace(samples.split(seed, 30_000, "h250_a16", 0.085), signals={})
        result = unfold(jax.random.key(seed), study, iterations=30)
        weightings = [result.prior_weights, *result.push_weights[[4, 29]]]
        jet_mass = distances(study.truth, study.mc.gen, weightings).jet_mass
        scores.append([[mass_scores(study, weights)[0] for weights in weightings], jet_mass])
    for count, pair in zip((0, 5, 30), np.transpose(scores), strict=True):
        row(count, *(", ".join(f"{value:.1f}" for value in values) for values in pair))


if __name__ == "__main__":
    main()

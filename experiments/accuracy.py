"""Every method on the events simulated by pax, beside pax's TopPatternFit: the table of docs/accuracy.md.

python -m experiments.accuracy DATA     # DATA holds detector.toml and the dev_*.npz files
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import jaxtpc
from jaxtpc.reconstruction.scores import OUTER, compare, truth_of

FILES = ["e25", "e10", "e5to200", "e25_dead"]
# A label, the files, the most events, and the settings. `electrons` is fixed where a label says so.
RUNS: list[tuple[str, list[str], int, dict]] = [
    ("`likelihood`", FILES, 1000, {}),
    ("`npe`", FILES, 1000, {"method": "npe"}),
    ("`tpf`", FILES, 1000, {"method": "tpf"}),
    ("`nn`", FILES, 1000, {"method": "nn"}),
    ("`max-pmt`", ["e25"], 1000, {"method": "max-pmt"}),
    ("`centroid`", ["e25"], 1000, {"method": "centroid"}),
    ("`bolfi`, charge given", ["e25", "e25_dead"], 1000, {"method": "bolfi", "electrons": 25}),
    ("`bolfi`, charge given", ["e10"], 1000, {"method": "bolfi", "electrons": 10}),
    ("`bolfi`", ["e25", "e5to200"], 1000, {"method": "bolfi"}),
    ("`bolfi`, log-normal prior", ["e25"], 400, {"method": "bolfi", "charge_prior": "log-normal"}),
    ("`bolfi`, Poisson prior", ["e25"], 400, {"method": "bolfi", "charge_prior": "poisson"}),
    ("`abc`", ["e25"], 1000, {"method": "abc"}),
    ("`bolfi`, Euclidean", ["e25"], 1000, {"method": "bolfi", "electrons": 25, "discrepancy": "euclidean"}),
    ("`bolfi`, Bray-Curtis", ["e25"], 1000, {"method": "bolfi", "electrons": 25, "discrepancy": "bray-curtis"}),
]
HEADER = [
    "Method",
    "File",
    "Events",
    "Error (cm)",
    "Over TPF",
    "Cover",
    "Worst bin",
    "Charge: bias, spread (pax), cover",
]


def ratio(ours: pd.Series, theirs: pd.Series) -> str:
    """The ratio of the means of paired errors, with its standard error in the last digits."""
    value = ours.mean() / theirs.mean()
    return f"{value:.3f}({1000 * (ours - value * theirs).sem() / theirs.mean():.0f})"


def cells(events: dict, table: pd.DataFrame, radius: float, judge_charge: bool) -> list[str]:
    truth = truth_of(events, len(table))
    ours, pax = compare(table, truth), compare(pd.DataFrame(events["pax_tpf_xy"], columns=["x", "y"]), truth)
    outer = ours.radius > OUTER * radius
    found = [
        f"{ours.error.mean():.3f} / {ours.error[outer].mean():.3f}",
        f"{ratio(ours.error, pax.error)} / {ratio(ours.error[outer], pax.error[outer])}",
        "",
        "",
        "",
    ]
    if "covers_x" in ours:
        covered = ours[["covers_x", "covers_y"]].mean(axis=1)
        by_radius = covered.groupby((5 * (ours.radius / radius) ** 2).astype(int)).mean()
        found[2:4] = f"{covered.mean():.1%}", f"{by_radius[(by_radius - 0.95).abs().idxmax()]:.1%}"
    if judge_charge and "covers_electrons" in ours:
        paxs = events["pax_s2_area_corrected"] / events["electrons"]
        spread = f"{ours.charge.std() / ours.charge.mean():.1%} ({paxs.std() / paxs.mean():.1%})"
        found[4] = f"{ours.charge.mean() - 1:+.1%}, {spread}, {ours.covers_electrons.mean():.1%}"
    return found


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--quick", action="store_true", help="leave out the methods that simulate")
    given = parser.parse_args(arguments)
    detector = jaxtpc.Detector.load(given.data / "detector.toml")
    print("|", " | ".join(HEADER), "|\n" + "|---" * len(HEADER) + "|")
    for label, files, count, settings in RUNS:
        for name in [] if given.quick and settings.get("method") in ("bolfi", "abc", "nn", "npe") else files:
            stored = np.load(given.data / f"dev_{name}.npz")
            events = {field: values if field == "alive" else values[:count] for field, values in stored.items()}
            events.pop("sum_waveform", None)  # so that every method has the same input
            table = jaxtpc.reconstruct(events, detector, **settings)
            # pax hands a dead tube's light to the live ones, so that file cannot judge a charge.
            found = cells(events, table, float(detector.radius), judge_charge="dead" not in name)
            print("|", " | ".join([label, name, str(len(table)), *found]), "|", flush=True)


if __name__ == "__main__":
    main()

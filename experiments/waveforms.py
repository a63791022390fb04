"""The waveform simulator beside pax: can a classifier tell their events apart? Figures of docs/accuracy.md.

python -m experiments.waveforms DATA     # DATA holds detector.toml and dev_*.npz; needs scikit-learn
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import jaxtpc
from jaxtpc.detector.simulation.sources import uniform_source

ELECTRONS = {"e10": (10, 10), "e25": (25, 25), "e5to200": (5, 200), "e25_dead": (25, 25)}
FITTED = {"e10": np.s_[:], "e5to200": np.s_[:500]}  # the rows that set `stray_excess`
HELD_OUT = {"e25": np.s_[:], "e5to200": np.s_[500:], "e25_dead": np.s_[:]}
STORED = 251  # samples of a peak's waveform that pax keeps


def central_width(waveforms: np.ndarray, share: float, dt: float = 10.0) -> np.ndarray:
    """The time (ns) in which the central `share` of each waveform's area arrives."""
    reached = np.maximum.accumulate(np.cumsum(waveforms, axis=1), axis=1)
    ends = [np.interp(row[-1] * (0.5 + np.array([-share, share]) / 2), row, np.arange(len(row))) for row in reached]
    return dt * np.diff(ends)[:, 0]


def features(area: np.ndarray, n_top: int, width_50: np.ndarray, width_90: np.ndarray) -> pd.DataFrame:
    """Area, top share, the shape of the pattern, and the widths."""
    top = area[:, :n_top]
    falling = np.cumsum(-np.sort(-top), axis=1) / top.sum(axis=1, keepdims=True)
    return pd.DataFrame(
        {
            "area": area.sum(axis=1),
            "top share": top.sum(axis=1) / area.sum(axis=1),
            **{f"share of the brightest {count}": falling[:, count - 1] for count in (1, 3, 7, 19)},
            "top tubes hit": (top > 0).sum(axis=1),
            "bottom tubes hit": (area[:, n_top:] > 0).sum(axis=1),
            "bottom spread": area[:, n_top:].std(axis=1) / area[:, n_top:].mean(axis=1),
            "50% width": width_50,
            "90% width": width_90,
        }
    )


def shape_features(waveforms: np.ndarray, area: np.ndarray) -> pd.DataFrame:
    """The shape of waveforms as pax stores them, down to single samples."""
    total = waveforms.sum(axis=1)
    parts = np.add.reduceat(waveforms, [0, 85, 110, 140, 190], axis=1) / total[:, None]
    return pd.DataFrame(
        {
            "height": waveforms.max(axis=1) / total,
            "roughness": (np.diff(waveforms, 2) ** 2).sum(axis=1) / total,
            "samples hit": (waveforms != 0).sum(axis=1),
            "negative samples": (waveforms < 0).sum(axis=1),
            "pe not stored": np.round(area.sum(axis=1) - total),
            **{f"share in part {index}": share for index, share in enumerate(parts.T)},
        }
    )


def as_stored(waveforms: np.ndarray) -> np.ndarray:
    """`STORED` samples around each waveform's mean time."""
    weights = np.maximum(waveforms, 0)
    centre = np.round(weights @ np.arange(weights.shape[1]) / weights.sum(axis=1)).astype(int)
    padded = np.pad(waveforms, [(0, 0), (STORED // 2, STORED // 2)])
    return np.take_along_axis(padded, centre[:, None] + np.arange(STORED), axis=1)


def with_dead_as_in_pax(detector: jaxtpc.Detector, alive: np.ndarray) -> jaxtpc.Detector:
    """pax hands a dead tube's photons to the live tubes of its array; in a detector they are lost."""
    n_top = detector.tubes.n_top
    bottom = (1 - detector.top_fraction) / alive[n_top:].mean()
    brighter = replace(
        detector,
        tubes=replace(detector.tubes, efficiency=detector.tubes.efficiency * alive),
        photons_per_electron=detector.photons_per_electron * (detector.top_fraction + bottom),
        top_fraction=detector.top_fraction / (detector.top_fraction + bottom),
    )
    return brighter.with_dead(np.flatnonzero(alive == 0))


def both(data: Path, name: str, count: int = 4000) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The features of our events and of pax's, in two groups of columns: "summary" and "shape"."""
    pax = np.load(data / f"dev_{name}.npz")
    detector = with_dead_as_in_pax(jaxtpc.Detector.load(data / "detector.toml"), pax["alive"])
    ours = uniform_source(0, detector, count, ELECTRONS[name], simulator="waveforms")
    widths = [central_width(ours["sum_waveform"], share) for share in (0.5, 0.9)]

    def table(events: Any, widths: list[np.ndarray], stored: np.ndarray) -> pd.DataFrame:
        area = events["area_per_channel"]
        groups = {"summary": features(area, detector.tubes.n_top, *widths), "shape": shape_features(stored, area)}
        return pd.concat(groups, axis=1)

    return (
        table(ours, widths, as_stored(ours["sum_waveform"])),
        table(pax, [pax["s2_width_50"], pax["s2_width_90"]], pax["sum_waveform"]),
    )


def auc(ours: pd.DataFrame, theirs: pd.DataFrame) -> float:
    """Of boosted trees, on events held out in five folds; 0.5 means that they cannot be told apart."""
    labels = np.repeat([0, 1], [len(ours), len(theirs)])
    trees = HistGradientBoostingClassifier(learning_rate=0.05, max_depth=4, random_state=0)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    scores = cross_val_predict(trees, np.concatenate([ours, theirs]), labels, cv=folds, method="decision_function")
    return roc_auc_score(labels, scores)


def auc_error(ours: int, theirs: int) -> float:
    """The standard deviation of the AUC of samples of these sizes that do not differ (Mann and Whitney)."""
    return ((ours + theirs + 1) / (12 * ours * theirs)) ** 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    tables = {name: both(data, name) for name in ELECTRONS}
    for name, (ours, pax) in tables.items():
        summary = pd.concat({"ours": ours.describe().T, "pax": pax.describe().T}, axis=1)
        print(f"{name}\n{summary.loc[:, (slice(None), ['mean', 'std', '50%'])].round(3).to_string()}\n")

    late = {name: [table["shape", "pe not stored"].to_numpy() for table in tables[name]] for name in FITTED}
    ours_late, pax_late = np.sum([[ours.mean(), pax[FITTED[name]].mean()] for name, (ours, pax) in late.items()], 0)
    excess = jaxtpc.Detector.load(data / "detector.toml").timing.stray_excess
    print(
        f"stray_excess is {excess:.2f}; the late light of the fitted rows asks for {excess * pax_late / ours_late:.2f}"
    )
    for role, samples in {"fitted": FITTED, "held out": HELD_OUT}.items():
        for name, rows in samples.items():
            ours, pax = tables[name][0], tables[name][1].iloc[rows]
            print(
                f"{name}, {len(pax)} events, {role}: AUC {auc(ours['summary'], pax['summary']):.3f}, "
                f"and {auc(ours, pax):.3f} with the shape, ± {auc_error(len(ours), len(pax)):.3f}"
            )


if __name__ == "__main__":
    main()

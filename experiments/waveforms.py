"""The waveform simulator beside pax: can a classifier tell their events apart? A table of docs/accuracy.md.

python -m experiments.waveforms DATA     # DATA holds detector.toml, dev_e10.npz and dev_e25.npz; needs scikit-learn
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import jaxtpc
from jaxtpc.detector.simulation.sources import uniform_source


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


def both(data: Path, electrons: int, count: int = 4000) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The features of our events and of pax's."""
    detector, pax = jaxtpc.Detector.load(data / "detector.toml"), np.load(data / f"dev_e{electrons}.npz")
    ours, top = uniform_source(0, detector, count, (electrons,) * 2, simulator="waveforms"), detector.tubes.n_top
    return (
        features(ours["area_per_channel"], top, *(central_width(ours["sum_waveform"], share) for share in (0.5, 0.9))),
        features(pax["area_per_channel"], top, pax["s2_width_50"], pax["s2_width_90"]),
    )


def auc(ours: pd.DataFrame, theirs: pd.DataFrame) -> float:
    """Of boosted trees, on events held out in five folds; 0.5 means that they cannot be told apart."""
    labels = np.repeat([0, 1], [len(ours), len(theirs)])
    trees = HistGradientBoostingClassifier(learning_rate=0.05, max_depth=4, random_state=0)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    scores = cross_val_predict(trees, pd.concat([ours, theirs]), labels, cv=folds, method="decision_function")
    return roc_auc_score(labels, scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    for electrons in (10, 25):
        ours, pax = both(data, electrons)
        summary = pd.concat({"ours": ours.describe().T, "pax": pax.describe().T}, axis=1)
        print(f"\n{electrons} electrons: AUC {auc(ours, pax):.3f}")
        print(summary.loc[:, (slice(None), ["mean", "std", "50%"])].round(3).to_string())


if __name__ == "__main__":
    main()

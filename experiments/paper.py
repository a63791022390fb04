"""What the three studies of arXiv:1810.09930 share: their command line, statistics, and figure of errors."""

import argparse
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from jaxtpc import Detector
from jaxtpc.io.files import writing
from jaxtpc.plots.samples import draw_profile
from jaxtpc.plots.saving import save_png
from jaxtpc.reconstruction.scores import OUTER

EXAMPLE = 2.63, -17.96  # cm: the event that the paper draws


def parse(description: str, full: int, usual: int, arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, help="events with their truth; by default they are simulated")
    parser.add_argument("--detector", default="xenon1t", type=Detector.load)
    parser.add_argument("-o", "--output", type=Path, default=Path("results"))
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--events", type=int, default=usual, help="the default takes 15 minutes on one core")
    size.add_argument("--full", dest="events", action="store_const", const=full, help=f"the paper's {full} events")
    size.add_argument("--quick", action="store_true", help="a few events, and only the paper's main analysis")
    given = parser.parse_args(arguments)
    given.events = 3 if given.quick else given.events
    given.output.mkdir(parents=True, exist_ok=True)
    return given


def side_by_side(calls: Mapping[Any, Callable[[], Any]]) -> dict[Any, Any]:
    """Each call's result. One compiled program keeps only one core busy."""
    with ThreadPoolExecutor(2) as pool:
        return dict(zip(calls, pool.map(lambda call: call(), calls.values()), strict=True))


def save(folder: Path, figures: Mapping[Any, Figure], tables: Mapping[str, pd.DataFrame]) -> None:
    """Write the figures under the paper's numbers, and print and write the tables."""
    for number, figure in figures.items():
        save_png(folder / f"figure-{number}.png", figure)
    for name, table in tables.items():
        print(f"\n{name}\n{table.to_string(float_format='{:.4g}'.format)}")
        with writing(folder / f"{name}.csv") as temporary:
            table.to_csv(temporary)


def signed_rank_test(differences: pd.Series) -> dict[str, float]:
    """Shapiro and Wilk's test of normality, Wilcoxon's test, and the median that goes with it (Hodges and
    Lehmann's) with its 95% interval."""
    values, count = differences.to_numpy(), len(differences)
    averages = np.sort((values[:, None] + values[None])[np.triu_indices(count)] / 2)
    reach = stats.norm.isf(0.025) * np.sqrt(count * (count + 1) * (2 * count + 1) / 24)
    outside = max(int(len(averages) / 2 - reach + 0.5) - 1, 0)
    return {
        "Shapiro-Wilk p": stats.shapiro(values).pvalue if count > 2 else np.nan,
        "Wilcoxon p": stats.wilcoxon(values).pvalue,
        "median": np.median(averages),
        "low": averages[outside],
        "high": averages[-1 - outside],
    }


def against(errors: pd.DataFrame, reference: str, radius: pd.Series, detector: Detector) -> pd.DataFrame:
    """Each method's errors beside those of `reference` on the same events: on all, and on the outer ones."""
    rows = {}
    for method in errors:
        for part, chosen in {"all": radius >= 0, "outer": radius > OUTER * float(detector.radius)}.items():
            kept = chosen & errors[method].notna()
            ours, theirs = errors[method][kept], errors[reference][kept]
            ratio = ours.mean() / theirs.mean()
            row = {"events": kept.sum(), "mean": ours.mean(), "ratio": ratio}
            row["ratio's error"] = (ours - ratio * theirs).sem() / theirs.mean()
            rows[method, part] = row | (signed_rank_test(ours - theirs) if (ours != theirs).any() else {})
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["method", "events taken"])


def errors_figure(errors: pd.DataFrame, radius: pd.Series, detector: Detector, label: str) -> Figure:
    """Figs. 4, 6, 7, 9 and 10: the errors of all events, those of the outer ones, and their mean against radius."""
    figure = Figure(figsize=(13.5, 4.4), layout="constrained")
    every, outer, radial = figure.subplots(1, 3)
    wall = float(detector.radius)
    bins = np.linspace(0, errors.quantile(0.98).max(), 31)
    for index, (name, values) in enumerate(errors.items()):
        for axes, some in (every, values), (outer, values[radius > OUTER * wall]):
            text = f"{name}: {some.mean():.3f}, sd {some.std():.3f}"
            axes.hist(some.dropna(), bins, histtype="step", color=f"C{index}", label=text)
        draw_profile(radial, radius, values, wall, f"C{index}", str(name))
    for axes, title in (every, f"all {len(errors)} events"), (outer, f"R > {OUTER * wall:.0f} cm"):
        axes.set(xlabel=label, ylabel="events", title=title, ylim=(0, 1.5 * axes.get_ylim()[1]))
        axes.legend(frameon=False, fontsize="small")
    radial.set(xlabel="true radius (cm)", ylabel=f"mean {label}", ylim=(0, None))
    return figure

"""How often `two-site` rejects double and single scatters: the figure and the numbers of docs/two-sites.md.

python -m experiments.double_scatters -o DIR
"""

import jax
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxtpc
from experiments.arguments import output_folder
from jaxtpc.plots.saving import save_png

SEPARATIONS = {
    (12, 12): [0, 3, 5, 7, 9, 10, 11, 13, 16],
    (100, 100): [0, 2, 3, 4, 5, 5.2, 5.5, 6, 7, 16],
    (180, 20): [0, 3, 5, 7, 8.8, 9.5, 10, 11, 13, 16],
    (1000, 1000): [0, 1, 2, 2.5, 3, 4, 5, 16],
}
SINGLES = 3, 30, 300, 30_000
EVENTS, LEVEL = 2048, 0.05


def scatters(
    seed: int, detector: jaxtpc.Detector, electrons: tuple[int, ...], separation: float, count: int = EVENTS
) -> tuple[np.ndarray, np.ndarray]:
    """Areas of one site or two, anywhere on the disc and in any direction, and the sites as complex numbers."""
    area, *turns = np.random.default_rng(seed).random((3, count))
    outward, apart = np.exp(2j * np.pi * np.array(turns))
    centre = (float(detector.radius) - separation / 2) * area**0.5 * outward
    sites = centre + np.array([[1], [-1]])[: len(electrons)] * apart * separation / 2
    each = jaxtpc.simulate(jax.random.key(seed), detector, sites.real, sites.imag, np.array(electrons)[:, None])
    return np.asarray(each["area_per_channel"]).sum(axis=0), sites


def scores(table: pd.DataFrame, sites: np.ndarray, electrons: tuple[int, int]) -> dict[str, float]:
    """The shares rejected; the lesser site's median miss (cm); and its coverage, where two sites are given."""
    found = table.x_2 + 1j * table.y_2
    nearest = np.where(abs(found - sites[0]) < abs(found - sites[1]), *sites)
    lesser, resolved = nearest if electrons[0] == electrons[1] else sites[1], table.electrons_2 > 0
    return {
        "p_single": (table.p_single < LEVEL).mean(),
        "p_value": (table.p_value < LEVEL).mean(),
        "miss": abs(found - lesser).median(),
        "x_2 covers": ((table.x_2_low < lesser.real) & (lesser.real < table.x_2_high))[resolved].mean(),
        "electrons_2 covers": ((table.electrons_2_low < electrons[1]) & (electrons[1] < table.electrons_2_high))[
            resolved
        ].mean(),
    }


def draw_doubles(axes: Axes, detector: jaxtpc.Detector) -> None:
    for electrons, separations in SEPARATIONS.items():
        rows = []
        for seed, separation in enumerate(separations):
            areas, sites = scatters(seed, detector, electrons, separation)
            rows.append(scores(jaxtpc.reconstruct(areas, detector, "two-site"), sites, electrons))
        table, name = pd.DataFrame(rows, separations), "{:,} + {:,}".format(*electrons)
        [line] = axes.plot(100 * table.p_single, "o-", markersize=4, label=name)
        axes.plot(100 * table.p_value, "--", color=line.get_color(), linewidth=1)
        reach = [np.interp(0.9, table[test].cummax(), separations) for test in ("p_single", "p_value")]
        print(
            f"{name}: nine in ten from {reach[0]:.2f} cm; by p_value, from {reach[1]:.2f} cm", table.round(3), sep="\n"
        )
    axes.set(xlabel="separation (cm)", ylabel=f"events with p < {LEVEL} (%)", ylim=(0, 102))
    axes.set_title("Double scatters: p_single (solid), p_value (dashed)", fontsize="medium")


def draw_singles(axes: Axes, detector: jaxtpc.Detector) -> None:
    cuts = np.geomspace(1e-3, 1, 40)
    for seed, electrons in enumerate(SINGLES, 100):
        areas, _ = scatters(seed, detector, (electrons,), 0, 4 * EVENTS)
        p = jaxtpc.reconstruct(areas, detector, "two-site").p_single.dropna()
        axes.loglog(cuts, [(p < cut).mean() or np.nan for cut in cuts], label=f"{electrons:,}")
        print(f"{electrons:,} electrons:", *(f"{(p < cut).mean():.2%} under {cut}" for cut in (LEVEL, 0.01, 0.001)))
    axes.loglog(cuts, cuts, ":", color="black")
    axes.set(xlabel="cut on p_single", ylabel="share of events under the cut")
    axes.set_title("Single scatters", fontsize="medium")


def main() -> None:
    folder = output_folder(__doc__)
    detector, figure = jaxtpc.Detector.load("xenon1t"), Figure(figsize=(10, 4), layout="constrained")
    for axes, draw in zip(figure.subplots(1, 2), (draw_doubles, draw_singles), strict=True):
        draw(axes, detector)
        axes.legend(title="electrons", frameon=False, loc="lower right")
    save_png(folder / "double-scatters.png", figure)


if __name__ == "__main__":
    main()

"""How often the p-value rejects two S2s in one peak: the figure of docs/reconstruction.md.

python -m experiments.double_scatters -o DIR
"""

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxtpc
from experiments.arguments import output_folder
from jaxtpc.plots.saving import save_png

PAIRS = [(12, 12), (100, 100), (180, 20), (1000, 1000)]
SEPARATIONS = np.array([0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20.0])
EVENTS = 2000


def rejected(detector: jaxtpc.Detector, electrons: tuple[int, int], separation: float) -> float:
    """The share with p < 0.05, of pairs that lie anywhere on the disc and in any direction."""
    area, *turns = np.random.default_rng(0).random((3, EVENTS))
    outward, apart = np.exp(2j * np.pi * np.array(turns))
    centre = (float(detector.radius) - separation / 2) * area**0.5 * outward
    places = centre + np.array([[1], [-1]]) * apart * separation / 2
    both = jaxtpc.simulate(jax.random.key(0), detector, places.real, places.imag, np.array(electrons)[:, None])
    return (jaxtpc.reconstruct(both["area_per_channel"].sum(axis=0), detector).p_value < 0.05).mean()


def main() -> None:
    folder = output_folder(__doc__)
    detector, figure = jaxtpc.Detector.load("xenon1t"), Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    for pair in PAIRS:
        shares = [rejected(detector, pair, separation) for separation in SEPARATIONS]
        axes.plot(SEPARATIONS, 100 * np.array(shares), "o-", label=f"{pair[0]:,} + {pair[1]:,} electrons")
        print(f"{pair}: 90% are rejected from {np.interp(0.9, np.maximum.accumulate(shares), SEPARATIONS):.1f} cm")
    axes.set(xlabel="separation (cm)", ylabel="events with p < 0.05 (%)", ylim=(0, 102))
    axes.legend(frameon=False)
    save_png(folder / "double-scatters.png", figure)


if __name__ == "__main__":
    main()

"""What 20 systematic sources add to the processor time of a Z+jet unfolding: the figures of docs/measurement.md.

python -m experiments.systematics DATA     # DATA holds nature.npz and sm_0.npz
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxtpc


def observables(path: Path, level: str) -> pd.DataFrame:
    with np.load(path) as file:
        return pd.DataFrame(file[f"{level}_observables"].astype(float), columns=file["observable_names"])


def variations(sim: pd.DataFrame, gen: pd.DataFrame, side: str) -> dict[str, Any]:
    """Each of the ten features has a scale of 2%; and either an efficiency or a prior that is tilted along it."""
    sign, found = {"up": 1, "down": -1}[side], {}
    for i, name in enumerate(sim):
        found[f"{name}_scale_{side}"] = jaxtpc.Variation(sim=sim.assign(**{name: sim[name] * (1 + sign * 0.02)}))
        tilt = 1 + sign * 0.2 * ((sim if i % 2 else gen)[name].rank(pct=True) - 0.5)
        found[f"{name}_tilt_{side}"] = jaxtpc.Variation(sim_weights=tilt) if i % 2 else tilt
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    data = observables(folder / "nature.npz", "sim")
    sim, gen = (observables(folder / "sm_0.npz", level) for level in ("sim", "gen"))
    up, down = (variations(sim, gen, side) for side in ("up", "down"))
    for label, varied in {"compiling": {}, "default": {}, "20 shifts": up, "20 pairs": up | down}.items():
        start = time.process_time()
        jaxtpc.omnifold(0, data, sim, gen, variations=varied)
        print(f"{label}: {time.process_time() - start:.1f} s", flush=True)


if __name__ == "__main__":
    main()

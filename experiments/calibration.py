"""`calibrate` on pax's events with unknown gains: figures of docs/accuracy.md.

python -m experiments.calibration DATA     # DATA holds the dev_*.npz files
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

import jaxtpc
from experiments.accuracy import ratio
from jaxtpc.detector.physics.grid import Grid
from jaxtpc.detector.physics.strays import with_pattern
from jaxtpc.reconstruction.scores import compare, truth_of

FILES = ["e25", "e10", "e5to200"]


def geometry_alone(detector: jaxtpc.Detector, height: float = 7.0) -> jaxtpc.Detector:
    """With each tube's solid angle for a light map."""
    old = detector.pattern
    plain = {"width": height, "power": 1.5, "direct": 1, "diffuse": 0, "mirror": 0}
    return with_pattern(detector, replace(old, **{key: 0 * getattr(old, key) + plain[key] for key in plain}))


def roughened(detector: jaxtpc.Detector, error: float, length: float, nodes: int = 200) -> jaxtpc.Detector:
    """Each tube's map times its own random field, of rms `error`, which is smooth over `length` cm."""
    radius = float(detector.radius)
    axis = np.linspace(-radius, radius, nodes, dtype="f")
    values = jax.jit(jax.vmap(jax.vmap(detector.light_collection, (None, 0)), (0, None)))(axis, axis)
    field = np.random.default_rng(0).normal(size=values.shape)
    field = gaussian_filter(field, length / (axis[1] - axis[0]), mode="wrap", axes=(0, 1))
    return with_pattern(detector, Grid(values * (1 + error * field / field.std()), axis[[0, 0]], axis[[-1, -1]]))


def on_pax(data: Path) -> Iterator[list[str]]:
    yield ["Start", "Calibrated on", "Tested on", "Error (cm)", "Over TPF", "Uncalibrated", "Cover"]
    files = {name: dict(np.load(data / f"dev_{name}.npz")) for name in FILES}
    gain = np.exp(0.25 * np.random.default_rng(0).normal(size=248))
    built_in = jaxtpc.Detector.load("xenon1t")
    for label, start in [("built-in", built_in), ("solid angle", geometry_alone(built_in))]:
        for name, events in files.items():
            others = [other for other in FILES if other != name]
            found = jaxtpc.calibrate([gain * files[other]["area_per_channel"] for other in others], start)
            truth = truth_of(events, len(events["x"]))
            after, before = (
                compare(jaxtpc.reconstruct(gain * events["area_per_channel"], each), truth)
                for each in (found.detector, start)
            )
            pax = compare(pd.DataFrame(events["pax_tpf_xy"], columns=["x", "y"]), truth).error
            errors = [f"{after.error.mean():.3f}", ratio(after.error, pax), ratio(before.error, pax)]
            cover = after[["covers_x", "covers_y"]].mean().mean()
            yield [label, ", ".join(others), name, *errors, f"{cover:.1%}"]


def print_table(rows: Iterator[list[str]]) -> None:
    print("\n|", " | ".join(header := next(rows)), "|\n" + "|---" * len(header) + "|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    print_table(on_pax(parser.parse_args().data))


if __name__ == "__main__":
    main()

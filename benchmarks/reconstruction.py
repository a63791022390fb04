"""Time reconstruction and simulation beside their peers, and print the tables of docs/speed.md.

python -m benchmarks.reconstruction DATA     # DATA holds detector.toml and dev_e25.npz; needs Linux
"""

from benchmarks.timing import cpu_seconds, duration, jaxtpc_command, pin_to_one_core, wall_seconds

pin_to_one_core()

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np

import jaxtpc
from benchmarks.numpy_peers import NumpyDetector
from jaxtpc.detector.sources import uniform_source

PAX_SIMULATION = 0.064  # seconds an event, as published with the data: pax does not install on a current Python
LARGE, SMALL = 1_000_000, 1000


def row(name: str, seconds: float, peer: float | None = None, compiling: float | None = None) -> None:
    ratio = f"{peer / seconds:,.0f}" if peer else ""
    print(f"| {name} | {duration(seconds)} | {ratio} | {duration(compiling) if compiling else ''} |", flush=True)


def in_python(
    name: str, peer: float, events: dict, detector: jaxtpc.Detector, repeats: int = 3, **options: object
) -> None:
    run = partial(jaxtpc.reconstruct, events, detector, **options)
    first, later = cpu_seconds(run), cpu_seconds(run, repeats)
    row(name, later / len(events["x"]), peer, first - later if first - later > 1 else None)


def time_likelihood(data: Path, folder: Path) -> None:
    detector, peer = jaxtpc.Detector.load(data / "detector.toml"), NumpyDetector(data)
    areas = np.load(data / "dev_e25.npz")["area_per_channel"]
    scan = cpu_seconds(lambda: [peer.top_pattern_fit(area) for area in areas], 3) / len(areas)
    row("**NumPy scan of a 29 x 29 window**", scan)

    command = partial(jaxtpc_command, folder / "cache")
    made, read = {}, {}
    for count in (SMALL, LARGE):
        options = "--detector", data / "detector.toml", "-o"
        made[count] = cpu_seconds(
            command("simulate", "--no-waveforms", "-n", count, *options, folder / "events.npz"), 2
        )
        read[count] = cpu_seconds(command("reconstruct", folder / "events.npz", *options, folder / "o.parquet"), 3)
    row("`likelihood`, CLI, each further event", (read[LARGE] - read[SMALL]) / (LARGE - SMALL), scan)
    row(f"`likelihood`, CLI, whole run of {LARGE:,}", read[LARGE] / LARGE, scan)
    row(f"`likelihood`, CLI, whole run of {SMALL:,}", read[SMALL] / SMALL)
    for electrons in (25, 1, 10, 40_000):
        events = uniform_source(0, detector, 50_000, (electrons, electrons))
        in_python(f"`likelihood`, Python, {electrons:,} e", scan, events, detector)
    in_python("`likelihood`, Python, one event a call", 0, uniform_source(0, detector, 1), detector)
    in_python("`likelihood`, Python, built-in detector", scan, events, jaxtpc.Detector.load("xenon1t"))
    for method in ("tpf", "nn", "centroid", "max-pmt"):
        in_python(f"`{method}`, Python", scan, events, detector, method=method)

    row("**pax's simulation** (published)", PAX_SIMULATION)
    row(
        "`simulate --no-waveforms`, CLI, each further event",
        (made[LARGE] - made[SMALL]) / (LARGE - SMALL),
        PAX_SIMULATION,
    )
    simulate = partial(jaxtpc.simulate, jax.random.key(0), detector, events["x"], events["y"], 25)
    first, later = (cpu_seconds(lambda: jax.block_until_ready(simulate()), repeats) for repeats in (1, 3))
    row("`simulate`, Python", later / len(events["x"]), PAX_SIMULATION, first - later)


def time_npe(data: Path, folder: Path) -> None:
    os.environ["XDG_CACHE_HOME"] = str(folder / "networks")
    detector, peer = jaxtpc.Detector.load(data / "detector.toml"), NumpyDetector(data)
    stored = np.load(data / "dev_e25.npz")
    np.savez(folder / "areas.npz", area_per_channel=(areas := stored["area_per_channel"]))
    options = "--detector", data / "detector.toml", "--method", "npe", "-o", folder / "o.parquet"
    for label, path in [("areas", folder / "areas.npz"), ("pulses", data / "dev_e25.npz")]:
        command = jaxtpc_command(folder / "cold", "reconstruct", path, *options, cores=2)
        row(f"Training on {label}: wall time of a first command, on two cores", wall_seconds(command))
    scan = cpu_seconds(lambda: [peer.top_pattern_fit(area) for area in areas], 3) / len(areas)
    row("**NumPy scan of a 29 x 29 window**", scan)
    many = {name: np.concatenate([stored[name]] * 200) for name in ("x", "area_per_channel", "sum_waveform")}
    pulses = many.pop("sum_waveform")
    for label, more in [
        ("pax's events", {}),
        ("with the dead tubes of science run 1", {"alive": np.load(data / "dev_e25_dead.npz")["alive"]}),
        ("with depth from 251 samples", {"sum_waveform": pulses}),
    ]:
        in_python(f"`npe`, {label}", scan, many | more, detector, method="npe")
    for electrons in (1, 40_000):
        events = uniform_source(0, detector, 200_000, (electrons, electrons))
        in_python(f"`npe`, {electrons:,} e", scan, events, detector, method="npe")


def time_waveforms(data: Path, folder: Path) -> None:
    detector, command = jaxtpc.Detector.load(data / "detector.toml"), partial(jaxtpc_command, folder / "cache")
    row("**pax's simulation and processing** (published)", PAX_SIMULATION)
    options = "--detector", data / "detector.toml", "-o", folder / "events.npz"
    few, many = (cpu_seconds(command("simulate", "-n", count, *options), 2) for count in (100, 20_100))
    row("`simulate`, CLI, each further event", (many - few) / 20_000, PAX_SIMULATION)
    for label, count, electrons, depth, per_tube in [
        ("25 e", 1024, 25, 0, False),
        ("25 e, keeping each tube's trace", 256, 25, 0, True),
        ("25 e from 90 cm deep", 1024, 25, 90, False),
        ("1,000 e", 64, 1000, 0, False),
        ("1,000,000 e", 16, 1e6, 0, False),
    ]:
        event = jax.random.key(0), detector, np.linspace(0, 45, count), 0, electrons, depth
        call = partial(jaxtpc.simulate_waveforms, *event, per_tube=per_tube)
        first, later = (cpu_seconds(lambda call=call: jax.block_until_ready(call()), repeats) for repeats in (1, 3))
        peer = PAX_SIMULATION if (electrons, depth) == (25, 0) else None
        row(f"`simulate_waveforms`, {label}", later / count, peer, first - later if first - later > 1 else None)


def time_bolfi(data: Path, elfi_events: int) -> None:
    detector, events = jaxtpc.Detector.load(data / "detector.toml"), dict(np.load(data / "dev_e25.npz"))
    elfi = 0.0
    if elfi_events:
        from benchmarks.elfi_peer import elfi_bolfi

        peer, areas = NumpyDetector(data), events["area_per_channel"][:elfi_events]
        elfi = cpu_seconds(lambda: [elfi_bolfi(peer, area, 25, seed) for seed, area in enumerate(areas)]) / len(areas)
        row("**ELFI's BOLFI**, Table 2", elfi)
    for name, count, options in [
        ("`bolfi`", 200, {"electrons": 25}),
        ("`bolfi`, charge inferred", 200, {}),
        ("`bolfi --preset paper`", 6, {"electrons": 25, "preset": "paper"}),
        ("`bolfi --simulator waveforms`", 40, {"electrons": 25, "simulator": "waveforms"}),
        ("`abc`", 64, {"electrons": 25, "method": "abc"}),
    ]:
        some = {field: events[field][:count] for field in ("area_per_channel", "x")}
        in_python(name, elfi, some, detector, repeats=1, **{"method": "bolfi"} | options)


def time_commands(folder: Path) -> None:
    print("\n| On two cores | Wall time |\n|---|---|")
    for label, line in [
        ("`jaxtpc demo`, cold", "demo"),
        ("`jaxtpc demo`, again", "demo"),
        ("`jaxtpc --help`", "--help"),
    ]:
        command = jaxtpc_command(folder / "cold", line, *(["-o", folder] if line == "demo" else []), cores=2)
        print(f"| {label} | {duration(wall_seconds(command))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--only", choices=["likelihood", "npe", "waveforms", "bolfi", "commands"], help="one part, with its own peers"
    )
    parser.add_argument("--elfi-events", type=int, default=2, help="each takes minutes; 0 leaves ELFI out")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        print("| | CPU time an event | Times faster | Compiling |\n|---|---|---|---|")
        parts = {
            "likelihood": partial(time_likelihood, given.data, Path(name)),
            "npe": partial(time_npe, given.data, Path(name)),
            "waveforms": partial(time_waveforms, given.data, Path(name)),
            "bolfi": partial(time_bolfi, given.data, given.elfi_events),
            "commands": partial(time_commands, Path(name)),
        }
        for part in [given.only] if given.only else parts:
            parts[part]()


if __name__ == "__main__":
    main()

"""Time and peak memory of the commands on large files: a table of docs/speed.md.

python -m benchmarks.large     # needs Linux, and 5 GB in the temporary folder
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import duration

SIZES = 200_000, 2_000_000
COPY = """
import sys, pathlib, numpy as np
from jaxtpc.io.tables import read_table, write_table
areas = read_table(pathlib.Path(sys.argv[1]))["area_per_channel"]
write_table(pathlib.Path(sys.argv[2]), {"area_per_channel": np.resize(areas, (int(sys.argv[3]), 248))}, {})
"""


def measured(*arguments: object) -> str:
    """The CPU time and the peak memory of a command."""
    line = [sys.executable, "-m", "jaxtpc", *map(str, arguments)]
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{line} failed")
    return f"{duration(usage.ru_utime + usage.ru_stime)}, {usage.ru_maxrss / 1e6:.1f} GB"


def reconstruction(folder: Path, suffix: str) -> list[str]:
    source, events, cells = folder / "few.npz", folder / f"events{suffix}", []
    measured("simulate", "--no-waveforms", "-n", 50_000, "-o", source)
    measured("reconstruct", source, "-o", folder / "o.parquet")  # fills the cache
    for count in SIZES:
        subprocess.run([sys.executable, "-c", COPY, source, events, str(count)], check=True)
        cells.append(measured("reconstruct", events, "-o", folder / "o.parquet"))
    events.unlink()
    return cells


def unfolding(folder: Path, features: int = 6) -> list[str]:
    """With as many data events as simulated ones, for three iterations."""
    random, cells = np.random.default_rng(0), []
    for count in SIZES:
        gen, *noise = random.standard_normal((3, count, features), np.float32)
        np.savez(folder / "mc.npz", gen_x=gen, sim_x=gen + 0.5 * noise[0])
        np.savez(folder / "data.npz", sim_x=0.2 + 1.1 * noise[1])
        files = "--data", folder / "data.npz", "--mc", folder / "mc.npz", "-o", folder / "o.parquet"
        cells.append(measured("unfold", *files, "--iterations", 3))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=[".npz", ".parquet", ".h5", ".csv", "unfold"])
    print("| |", " | ".join(f"{count:,} events" for count in SIZES), "|\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        for part in parser.parse_args().parts:
            cells = unfolding(Path(name)) if part == "unfold" else reconstruction(Path(name), part)
            label = "`unfold`, compiling included" if part == "unfold" else f"`reconstruct`, `{part}`"
            print(f"| {label} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

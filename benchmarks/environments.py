"""Install each peer in a virtual environment of its own, and run its scripts there."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bench import Bench, Failure
from benchmarks.processes import HERE, failed, output_of, run
from benchmarks.rows import Cost, Row

# For each distribution, the arguments of each `pip install`. TensorFlow does not import beside NumPy 2.6.
INSTALLS = {
    "numpy": ["numpy scipy"],
    "elfi": ["elfi==0.8.8"],
    "pyabc": ["pyabc"],
    "sbi": ["torch==2.13.0 sbi"],
    "keras": ["tensorflow-cpu numpy<2.6", "keras>=3"],
    "omnifold": [
        "tensorflow-cpu numpy<2.6 matplotlib pyyaml",
        "--no-deps omnifold",
    ],  # it asks for the larger `tensorflow`
}
OLDER_PYTHON = {"elfi": "python3.12"}  # its NumPy has no build for a later one
FIRST_RELEASE = "3221b1c"
type Arrays = dict[str, np.ndarray]


def installed(folder: Path, package: str) -> tuple[Path, str]:
    """The interpreter that has `package`, and the package's version. An environment that has it is left as it is."""
    python = folder / package / "bin" / "python"
    version = [python, "-I", "-c", f"import importlib.metadata as m; print(m.version({package!r}))"]
    try:
        return python, output_of(version).strip()
    except (Failure, OSError):
        print(f"Installing {package} in {folder / package}", file=sys.stderr)
    if not (base := shutil.which(OLDER_PYTHON.get(package, sys.executable))):
        raise Failure(f"needs {OLDER_PYTHON[package]}")
    output_of([base, "-m", "venv", folder / package])
    for arguments in INSTALLS[package]:
        output_of([python, "-m", "pip", "install", "--quiet", *arguments.split()])
    return python, output_of(version).strip()


def first_release(folder: Path) -> Path:
    """A folder with the source of the first release, from this clone's history. It runs with our own libraries."""
    archive, source = folder / "release.zip", folder / "release"
    output_of(["git", "-C", HERE.parent, "archive", "-o", archive, FIRST_RELEASE, "jaxtpc"])
    shutil.unpack_archive(archive, source)
    return source


def peer(bench: Bench, name: str, script: str, inputs: dict[str, Any], judge: Callable[[Arrays], dict]) -> Row:
    """The row of a script in `peers`, whose name starts with its package's. `judge` turns its outputs into fields
    of the row. A peer that cannot be installed, or fails, gets a row that says so."""
    given, made = bench.folder / "peer-inputs.npz", bench.folder / "peer-outputs.npz"
    np.savez(given, **inputs)
    try:
        python, version = installed(bench.environments, script.partition("_")[0])
        process = run(bench, [python, "-m", f"benchmarks.peers.{script}", given, made], "peers")
    except Failure as failure:
        return failed(name, failure, peer=True)
    outputs = dict(np.load(made))
    cost = Cost(float(outputs["seconds"]), memory=process.memory)
    return Row(name, cost, peer=True, version=version, **judge(outputs))

import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxtpc.cli import main
from jaxtpc.io.tables import read_table

pytestmark = pytest.mark.unoptimised
SCRIPT = Path(__file__).with_name("commands.py")


def jets(random, energy, prefix):
    counts = random.poisson(3 * np.exp(energy / 4)) + 1
    particles = np.column_stack([random.exponential(size=counts.sum()), random.normal(size=(counts.sum(), 2))])
    return {f"{prefix}_particles": particles, f"{prefix}_counts": counts, f"{prefix}_energy": energy}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, make_lab):
    """The inputs, and the outputs of one device."""
    folder, random = tmp_path_factory.mktemp("devices"), np.random.default_rng(0)
    make_lab(folder)
    areas = random.poisson(20, (2500, 7)).astype("f")
    areas[[3, 1500]] = 0
    np.savez(folder / "given.npz", area_per_channel=areas, event=np.arange(2500))
    gen, truth, *blur = random.normal([[0], [0.5], [0], [0]], [[1], [1], [0.5], [0.5]], (4, 3000))
    np.savez(folder / "mc.npz", **jets(random, gen, "gen"), **jets(random, gen + blur[0], "sim"))
    np.savez(folder / "data.npz", **jets(random, truth + blur[1], "sim"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        script = runpy.run_path(str(SCRIPT))
        patch.setattr("jaxtpc.unfolding.omnifold.presets.STEPS", script["STEPS"])
        for name, line in script["LINES"].items():
            with pytest.raises(SystemExit, match="0"):
                main([*line.split(), "-o", f"one_{name}"])
    return folder


def start(folder, *arguments, **environment):
    line = [sys.executable, SCRIPT, folder, *arguments]
    environment = (
        os.environ
        | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache"), "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        | environment
    )
    return subprocess.Popen(line, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def check_agreement(folder, prefix):
    def tables(name):
        [path] = folder.glob(f"{prefix}*_{name}")  # only one process writes
        return read_table(folder / f"one_{name}"), read_table(path)

    for one, many in map(tables, ["events.npz", "positions.npz"]):
        assert list(one) == list(many)
        for name, values in one.items():
            if values.dtype.kind == "f":
                np.testing.assert_allclose(many[name], values, rtol=1e-4, atol=1e-4)
            else:
                np.testing.assert_array_equal(many[name], values)
    (one, many), energy = tables("weights.npz"), np.load(folder / "mc.npz")["gen_energy"]
    assert list(one) == list(many) and list(one)[:4] == ["weight", "weight_0", "weight_1", "weight_2"]
    for name in one:  # the replicas differ from each other by 0.03
        assert np.average(energy, weights=many[name]) == pytest.approx(np.average(energy, weights=one[name]), abs=0.01)
    assert np.average(energy, weights=many["weight"]) == pytest.approx(0.5, abs=0.08)


def test_two_devices_agree_with_one(folder):
    printed, _ = start(folder, "devices", JAX_NUM_CPU_DEVICES="2").communicate(timeout=400)
    assert "share of a batch: 0.5" in printed, printed
    check_agreement(folder, "devices")


def test_two_processes_agree_with_one_and_refuse_different_input(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    slurm = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "localhost", "SLURM_NTASKS": "2", "SLURM_LOCALID": "0"}
    loopback = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    processes = [start(folder, "cluster", "--distributed", SLURM_PROCID=rank, **slurm, **loopback) for rank in "01"]
    try:
        printed = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert all("share of a batch: 0.5" in each and each.count("given different input") == 2 for each in printed), (
        printed
    )
    check_agreement(folder, "cluster")

import os
import re
import runpy
import shutil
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
NEEDS_MPIRUN = pytest.mark.skipif(not shutil.which("ompi_info"), reason="Open MPI's mpirun is not installed")
AS_ANY_USER = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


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
        patch.setattr("jaxtpc.reconstruction.screening.passes.screened", script["unscreened"])
        for name, line in script["LINES"].items():
            with pytest.raises(SystemExit, match="0"):
                main([*line.split(), "-o", f"one_{name}"])
    return folder


def start(*line, **environment):
    environment = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"} | environment
    return subprocess.Popen(line, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def output_of(*processes):
    try:
        return "".join(process.communicate(timeout=400)[0] for process in processes)
    finally:
        for process in processes:
            process.terminate()


def slurm_tasks(count):
    """The variables that `srun` gives each task."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    job = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "localhost", "SLURM_NTASKS": str(count), "SLURM_LOCALID": "0"}
    job |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    return [job | {"SLURM_PROCID": str(rank)} for rank in range(count)]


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


def test_two_devices_agree_with_one_and_their_programs_lower_for_cuda_and_tpu(folder):
    printed = output_of(start(sys.executable, SCRIPT, folder, "devices", JAX_NUM_CPU_DEVICES="2"))
    assert "share of a batch: 0.5" in printed, printed
    assert {"_on_each_device", "replicas", "_trained"} <= set(re.findall(r"(\w+) lowers for 2", printed)), printed
    check_agreement(folder, "devices")


@pytest.mark.parametrize("launcher", ["srun", pytest.param("mpirun", marks=NEEDS_MPIRUN)])
def test_two_processes_agree_with_one_and_refuse_different_input(folder, launcher):
    line = sys.executable, SCRIPT, folder, launcher, "--distributed"
    if launcher == "srun":
        printed = output_of(*(start(*line, **task) for task in slurm_tasks(2)))
    else:
        printed = output_of(start("mpirun", "-n", "2", "--bind-to", "none", "--oversubscribe", *line, **AS_ANY_USER))
    assert (printed.count("share of a batch: 0.5"), printed.count("given different input")) == (2, 4), printed
    check_agreement(folder, launcher)


@pytest.mark.parametrize(
    ("tasks", "message"), [(0, "cannot find the other processes"), (1, "but --distributed joined 1")]
)
def test_a_process_of_an_unknown_launcher_does_not_go_on_alone(tmp_path, tasks, message):
    """MPICH starts two; inside a SLURM step, each could take itself for that step's only task."""
    line = sys.executable, "-m", "jaxtpc", "--distributed", "simulate", "-n", "1", "-o", tmp_path / "events.npz"
    process = start(*line, PMI_SIZE="2", **dict(*slurm_tasks(tasks)))
    assert message in output_of(process) and process.returncode == 2 and not list(tmp_path.iterdir())

"""No accelerator is needed: the programs that one would be given are lowered for it."""

import re

import jax
import numpy as np
import pytest

import jaxtpc
from jaxtpc.parallel import devices, networks, programs
from jaxtpc.reconstruction.api import job_for
from jaxtpc.reconstruction.job import Job
from jaxtpc.reconstruction.methods import likelihood
from jaxtpc.reconstruction.methods.npe import areas
from jaxtpc.reconstruction.methods.summary.table import table_of
from jaxtpc.reconstruction.methods.summary.weights import CONTEXT, NETWORK
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.screening.first_fit import PatternFit

AREAS = np.ones((3, 248))
JETS = np.random.default_rng(0).random((100, 4, 3))
FIT = PatternFit(*np.ones((4, 3)), Gaussian2D(*np.ones((5, 3))), *np.ones((4, 3)))
CALLS = {
    "likelihood": lambda tpc: jaxtpc.reconstruct(AREAS, tpc),
    "two-site": lambda tpc: jaxtpc.reconstruct(AREAS, tpc, "two-site"),
    "bolfi": lambda tpc: jaxtpc.reconstruct(AREAS, tpc, "bolfi"),
    "abc": lambda tpc: jaxtpc.reconstruct(AREAS, tpc, "abc"),
    "whole disc": lambda tpc: likelihood._for_fits(
        job_for({"area_per_channel": AREAS}, tpc, None, 0, None)[0], FIT, np.ones(3, bool), likelihood._broad_answer
    ),
    "npe": lambda tpc: jaxtpc.reconstruct(AREAS, tpc, "npe"),
    "calibrate": lambda tpc: jaxtpc.calibrate(np.full((200, 248), 9.0), tpc),
    "waveforms": lambda tpc: jaxtpc.reconstruct(AREAS, tpc, "abc", simulator="waveforms"),
    "pfn": lambda tpc: jaxtpc.omnifold(0, JETS, JETS, JETS),
}


class Reached(Exception):
    pass


def untrained(job, train, detector, *_):
    if train is not areas.train_on:
        return {"table": table_of(detector), "weights": NETWORK.init(jax.random.key(0), np.ones((1, CONTEXT), "f"))}
    scaling = dict.fromkeys(["mean", "sd", "low", "high"], np.ones(13))
    return scaling | {"density": areas.ESTIMATOR.recipe.density.init(jax.random.key(0), 13)}


def pretend(monkeypatch, gigabytes):
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(type(jax.devices()[0]), "memory_stats", lambda _: {"bytes_limit": gigabytes * 2**30})


@pytest.mark.parametrize("name", CALLS)
def test_the_main_programs_lower_for_cuda_and_tpu(xenon1t, monkeypatch, name):
    def executable(function, program, leaves, _):
        if program.function.__name__ == "_stray_shape":
            return function
        if program.function.__name__ in ("_initial_variables", "logits_of", "_before_pull", "_table"):
            return lambda *_: jax.tree.map(
                lambda like: np.zeros(like.shape, like.dtype), jax.eval_shape(function, *leaves)
            )
        raise Reached(function, leaves)

    pretend(monkeypatch, 1)
    monkeypatch.setattr(Job, "trained", untrained)
    monkeypatch.setattr(programs, "_executables", lambda program: {})
    monkeypatch.setattr(programs, "executable", executable)
    with pytest.raises(Reached) as reached:
        CALLS[name](xenon1t)
    flat, leaves = reached.value.args
    exported = jax.export.export(flat, platforms=["cuda", "tpu"])(*leaves)  # it refuses any call back to the host
    assert exported.platforms == ("cuda", "tpu")
    products = re.findall(r"stablehlo\.dot_general .*xf32>", exported.mlir_module())
    if name not in ("npe", "pfn", "waveforms"):
        assert products and not [each for each in products if "HIGHEST" not in each]


@pytest.mark.parametrize(("gigabytes", "scale", "runs"), [(0.1, 1, 1), (12, 64, 8), (60, 256, 32)])
def test_chunks_follow_the_devices_memory(monkeypatch, gigabytes, scale, runs):
    pretend(monkeypatch, gigabytes)
    assert (devices.scale(), networks.runs_at_once(100, 2**28), networks.runs_at_once(1, 2**28)) == (scale, runs, 1)

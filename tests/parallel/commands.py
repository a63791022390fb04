"""Run by the tests on several devices, and as each of two processes: `commands.py FOLDER PREFIX [--distributed]`."""

import os
import sys
from contextlib import suppress
from functools import partial

import jax
import numpy as np

import jaxtpc
from jaxtpc.cli import main
from jaxtpc.parallel import cluster, devices, networks, programs
from jaxtpc.reconstruction import stream
from jaxtpc.reconstruction.screening import passes
from jaxtpc.unfolding.omnifold import presets
from jaxtpc.unfolding.uncertainty import replicas

STEPS = 100
LINES = {
    "events.npz": "simulate -n 2500 --electrons 5-200 --no-waveforms --detector lab.toml",
    "positions.npz": "reconstruct given.npz --method centroid --detector lab.toml",
    "weights.npz": "unfold --data data.npz --mc mc.npz --model pfn --iterations 2 --bootstrap 3",
}


def unscreened(job):
    """Screening is shared out as any method is, and would be most of the compiling."""
    return job.narrowed(), np.zeros(len(job.rows), np.int32)


def lower_for_accelerators_too():
    """Print how many devices each program spans when it is lowered for CUDA and TPU."""
    executable, side_by_side = programs.executable, replicas.side_by_side

    def lower(name, jitted, *arguments):
        print(f"{name} lowers for {jax.export.export(jitted, platforms=['cuda', 'tpu'])(*arguments).nr_devices}")

    def program(jitted, identity, leaves, interpret):
        lower(jitted.__name__, jitted, *leaves)
        return executable(jitted, identity, leaves, interpret)

    def runs(function, shared, each, size):
        stacked = jax.tree.map(lambda field: jax.numpy.stack([field] * size), each[0])
        mapped = jax.jit(lambda shared, stacked: jax.vmap(partial(function, shared))(stacked))
        whole, split = (devices.along(jax.devices(), axis) for axis in (None, 0))
        lower("replicas", mapped, jax.device_put(shared, whole), jax.device_put(stacked, split))
        replicas.side_by_side = side_by_side
        return side_by_side(function, shared, each, size)

    programs.executable, replicas.side_by_side = program, runs


if __name__ == "__main__":
    folder, prefix, *flags = sys.argv[1:]
    os.chdir(folder)
    networks.LEAST_SHARE, stream.ROWS, presets.STEPS = 8, 2200, STEPS
    cluster.BLOCK, passes.screened = 2**15, unscreened
    if not flags:
        lower_for_accelerators_too()
    split, teams = networks.Team.split, []
    networks.Team.split = lambda team, batches: teams.append(split(team, batches)) or teams[-1]
    for index, (name, line) in enumerate(LINES.items()):
        with suppress(SystemExit):
            main(
                [
                    *(flags if index == 0 else []),
                    *line.split(),
                    "-o",
                    f"{prefix}{jax.process_index() if index else ''}_{name}",
                ]
            )
    particles = teams[0][0].batch.particles
    print("share of a batch:", particles.addressable_shards[0].data.size / particles.size)
    if cluster.size() > 1:
        areas = np.ones((5000, 7))
        for events, method in [
            (areas + (np.arange(5000) == 77 * jax.process_index())[:, None], "centroid"),
            (areas, ["centroid", "max-pmt"][jax.process_index()]),
        ]:
            try:
                jaxtpc.reconstruct(events, "lab.toml", method)
            except jaxtpc.InputError as error:
                print(error)

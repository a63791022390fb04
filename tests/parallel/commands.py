"""Run by the tests on several devices, and as each of two processes: `commands.py FOLDER PREFIX [--distributed]`."""

import os
import sys
from contextlib import suppress

import jax
import numpy as np

import jaxtpc
from jaxtpc.cli import main
from jaxtpc.parallel import cluster, networks
from jaxtpc.reconstruction import stream
from jaxtpc.reconstruction.screening import passes
from jaxtpc.unfolding.omnifold import presets

STEPS = 100
LINES = {
    "events.npz": "simulate -n 2500 --electrons 5-200 --no-waveforms --detector lab.toml",
    "positions.npz": "reconstruct given.npz --method centroid --detector lab.toml",
    "weights.npz": "unfold --data data.npz --mc mc.npz --model pfn --iterations 2 --bootstrap 3",
}


def unscreened(job):
    """Screening is shared out as any method is, and would be most of the compiling."""
    return job.narrowed(), np.zeros(len(job.rows), np.int32)


if __name__ == "__main__":
    folder, prefix, *flags = sys.argv[1:]
    os.chdir(folder)
    networks.LEAST_SHARE, stream.ROWS, presets.STEPS = 8, 2200, STEPS
    cluster.BLOCK, passes.screened = 2**15, unscreened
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

"""Pseudo-experiments from the Z+jet samples: data and simulation never share an event."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxtpc.unfolding.inputs.files import Sources, read_study
from jaxtpc.unfolding.inputs.study import Process, Study, joined
from jaxtpc.unfolding.scores import triangular

MASS_EDGES = np.linspace(100, 300, 51)


class Samples(NamedTuple):
    sm: Process
    signals: dict[str, Process]

    @staticmethod
    def read(folder: Path, with_particles: bool = False) -> "Samples":
        sm, signals = sorted(folder.glob("sm_?.npz")), sorted(folder.glob("h*.npz"))
        study, _ = read_study(Sources(sm[:1], sm, signals), with_particles=with_particles)
        return Samples(study.mc, dict(study.signals))

    def split(self, seed: int, events: int, signal: str, share: float, simulated: int | None = None) -> Study:
        """So many data `events`, this `share` of them from `signal`. The rest are the simulation, or so many
        `simulated` of the Standard Model's, with all signals offered."""
        random, injected = np.random.default_rng(seed), round(share * events)
        (seen, mc), (extra, offered) = (
            parted(random, self.sm, events - injected),
            parted(random, self.signals[signal], injected),
        )
        data, truth = joined([seen, extra])
        mc = parted(random, mc, simulated)[0] if simulated else mc
        return Study(data, mc, self.signals | {signal: offered}, truth=truth)


def parted(random: np.random.Generator, process: Process, count: int) -> tuple[Process, Process]:
    """So many of the events, and the rest."""
    chosen = random.permutation(len(process.gen)) < count
    first, second = (Process(process.sim.take(mask), process.gen.take(mask)) for mask in (chosen, ~chosen))
    return first, second


def mass_scores(study: Study, weights: np.ndarray, peak: float = 250) -> tuple[float, float]:
    """1000 Δ of m(Z+jet), and the yield within 5 GeV of the `peak` over the true one."""
    unfolded, true = study.simulated().gen.column("m_zjet"), study.truth.column("m_zjet")
    delta = triangular(np.histogram(unfolded, MASS_EDGES, weights=weights)[0], np.histogram(true, MASS_EDGES)[0])
    return delta, weights[abs(unfolded - peak) < 5].sum() / (abs(true - peak) < 5).sum()

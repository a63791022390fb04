"""The samples of one unfolding, kept together for the report."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtpc.unfolding.omnifold import omnifold
from jaxtpc.unfolding.result import Unfolding
from jaxtpc.unfolding.samples import Sample, sample_of


class Study(NamedTuple):
    """`truth` is the data's particle level, where that is known. It only scores the result."""

    data: Sample
    data_weights: np.ndarray
    truth: Sample | None
    sim: Sample
    gen: Sample
    prior_weights: np.ndarray

    def unfold(self, seed: int, **options: Any) -> Unfolding:
        options |= {"data_weights": self.data_weights, "prior_weights": self.prior_weights}
        return omnifold(jax.random.key(seed), self.data, self.sim, self.gen, **options)


def toy_study(seed: int, count: int = 30_000) -> Study:
    """A falling spectrum and a peak. The simulation's are too soft and too wide; the detector blurs and shifts."""
    random = np.random.default_rng(seed)

    def levels(slope: float, centre: float, width: float) -> tuple[Sample, Sample]:
        energy, mass = random.gamma(3, slope, count), random.normal(centre, width, count)
        seen = {"energy": energy * random.lognormal(-0.1, 0.15, count), "mass": mass + random.normal(-1, 2.5, count)}
        return sample_of(seen), sample_of({"energy": energy, "mass": mass})

    (data, truth), (sim, gen) = levels(12, 92, 4), levels(10, 90, 5)
    return Study(data, np.ones(count), truth, sim, gen, np.ones(count))

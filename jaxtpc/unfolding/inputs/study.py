"""The samples of one unfolding, checked against each other."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jaxtpc.errors import InputError, concerning, unknown
from jaxtpc.unfolding.histograms.sources import OWN_REPLICA, OWN_SOURCES, sources_in, stem_of
from jaxtpc.unfolding.inputs.encoding import particle_column_names
from jaxtpc.unfolding.samples import Sample, events_of, pooled, sample_of, weights_of

FEWEST_EVENTS = 20
# How much of the data may lie beyond the simulation's range in one feature, by a margin in units of that range.
MOST_OUTSIDE = {0.0: 0.25, 0.25: 0.02}


class Process(NamedTuple):
    """Simulated events at both levels: row i of each is one event."""

    sim: Sample
    gen: Sample

    def in_name_order(self) -> "Process":
        return Process(self.sim.in_name_order(), self.gen.in_name_order())

    def with_prior(self, weights: Any, name: str = "weight") -> "Process":
        """With other particle-level weights, which those of the detector level follow in proportion.

        A fake has no particle level. It takes the new weight only if that stands for both levels.
        """
        both = self.gen.passes & self.sim.passes
        shared = not name.startswith("gen_") and np.array_equal(self.sim.weights[both], self.gen.weights[both])
        new = weights_of(weights, self.gen.passes | (self.sim.passes & shared), name)
        response = np.divide(self.sim.weights, self.gen.weights, out=1.0 * self.sim.passes, where=self.gen.weights != 0)
        sim = np.where(self.gen.passes | shared, new * response, self.sim.weights)
        return Process(replace(self.sim, weights=sim), replace(self.gen, weights=new * self.gen.passes))


@dataclass(frozen=True)
class Study:
    """`truth` is the data's particle level, where that is known: it only scores the result. Each of the
    `variations` is the same study with one thing changed, which may be a factor on the `luminosity`. The `hidden`
    variables of the Generation are only for checks."""

    data: Sample
    mc: Process
    signals: Mapping[str, Process] = field(default_factory=dict)
    background: Sample | None = None
    angles: Collection[str] = ()
    truth: Sample | None = None
    variations: Mapping[str, "Study"] = field(default_factory=dict)
    luminosity: float = 1.0
    hidden: Mapping[str, np.ndarray] = field(default_factory=dict)

    def in_name_order(self) -> "Study":
        """With the features of its own samples sorted; not those of its variations."""
        return replace(
            self,
            data=self.data.in_name_order(),
            mc=self.mc.in_name_order(),
            signals={name: process.in_name_order() for name, process in self.signals.items()},
            background=None if self.background is None else self.background.in_name_order(),
        )

    def simulated(self) -> Process:
        """The rows of the result: the Generation, then each signal."""
        return joined([self.mc, *self.signals.values()])

    def process_of_each(self) -> np.ndarray:
        """For each of those rows, 0 for the Generation and 1, 2, ... for the signals."""
        sizes = [len(process.gen) for process in (self.mc, *self.signals.values())]
        return np.repeat(np.arange(len(sizes)), sizes)

    def observed(self) -> Sample:
        """The data, then the background with its weights negated."""
        subtracted = [] if self.background is None else [replace(self.background, weights=-self.background.weights)]
        return pooled([self.data, *subtracted])

    def is_data(self) -> np.ndarray:
        """For each of those rows, false for the background."""
        return np.repeat([True, False], [len(self.data), 0 if self.background is None else len(self.background)])


def joined(processes: Sequence[Process]) -> Process:
    return Process(*(pooled(level) for level in zip(*processes, strict=True)))


def process_of(sim: Any, gen: Any, like: Process | None = None, weights: Any = None) -> Process:
    """From two of whatever `sample_of` takes, perhaps with `weights` for both."""
    with concerning("sim"):
        seen = events_of(sim, "sim", gen, weights)
    with concerning("gen"):
        made = events_of(gen, "gen", sim, weights)
    if made.weights is None and seen.weights is not None:
        raise InputError("sim has weights and gen has none; give gen the same, or ones")
    samples = []
    for name, events, model in zip(Process._fields, (seen, made), like or (None, None), strict=True):
        with concerning(name):
            samples.append(sample_of(events) if model is None else sample_like(events, model))
    return paired(samples[0], samples[1], borrowed=seen.weights is None and made.weights is not None)


def study_of(data: Any, mc: Process, background: Any = None, data_weights: Any = None) -> Study:
    """With the data and the background, from whatever `sample_of` takes, matched to the simulation's features."""
    with concerning("data"):
        observed = sample_like(events_of(data, "sim", None, data_weights, mc.sim.layout), mc.sim)
    with concerning("background"):
        subtracted = (
            None if background is None else sample_like(events_of(background, "sim", features=mc.sim.layout), mc.sim)
        )
    return Study(observed, mc, background=subtracted)


def paired(sim: Sample, gen: Sample, borrowed: bool) -> Process:
    """With `borrowed`, only `gen` was given weights, and `sim` takes them."""
    if len(sim) != len(gen):
        raise InputError(f"sim has {len(sim)} events and gen {len(gen)}; each row must be the same event in both")
    if borrowed and (sim.passes & ~gen.passes).any():
        raise InputError("only the particle level has weights, which leaves the fakes with none; give sim_weight too")
    return Process(replace(sim, weights=gen.weights * sim.passes) if borrowed else sim, gen)


def sample_like(given: Any, model: Sample) -> Sample:
    """With the features of `model`, and with particles only if that has them."""
    sample = sample_of(given, model.layout, model.optional, list(model.collections) or None)
    sets = {name: each for name, each in sample.particle_sets.items() if name in model.particle_sets}
    return replace(sample, names=model.names, named=model.named).with_particles(sets)


def check(study: Study) -> None:
    """Refuse samples that are too small, that cancel out, or that the simulation cannot reach."""
    signals = {f"signal {name!r}": process for name, process in study.signals.items()}
    for name, process in {"the simulation": study.mc, **signals}.items():
        with concerning(name):
            _check_weights(process.sim.weights * (process.gen.weights != 0), "that pass both levels ")
            _check_weights(process.gen.weights)
    sim, gen = study.simulated()
    known = [*sim.names, *gen.names, *particle_column_names(sim), *particle_column_names(gen)]
    if strange := [name for name in study.angles if name not in known]:
        raise unknown("angle", strange[0], dict.fromkeys(known))
    with concerning("data"):
        _check_weights(study.data.weights)
        if study.background is not None and study.observed().weights.sum() <= 0:
            raise InputError(
                f"weighs {study.data.weights.sum():g}, and the background {study.background.weights.sum():g}; "
                "give the background's weights in data events"
            )
        _check_reach(study.data, sim if study.background is None else pooled([sim, study.background]), study.angles)


def check_variations(study: Study) -> None:
    sources_in(f"weight_{name}" for name in study.variations)
    for name, varied in study.variations.items():
        with concerning(f"variation {name!r}"):
            # A user's own estimate of the regularisation adds to ours.
            is_kept = stem_of(name) in OWN_SOURCES and (
                stem_of(name) != "regularisation" or "_hessian_" in name.lower()
            )
            if not name or OWN_REPLICA.fullmatch(name) or is_kept:
                raise InputError("that name is kept for the replicas and their errors; choose another")
            check(varied)


def _check_weights(weights: np.ndarray, which: str = "") -> None:
    if (usable := np.count_nonzero(weights)) < FEWEST_EVENTS:
        raise InputError(f"has {usable} events {which}with a weight; unfolding needs at least {FEWEST_EVENTS}")
    if weights.sum() <= 0:
        raise InputError(f"its weights sum to {weights.sum():g}; the total must be positive")


def _check_reach(data: Sample, sim: Sample, angles: Collection[str]) -> None:
    weights = abs(data.weights)
    for name, observed, simulated in zip(sim.names, data.features.T, sim.features.T, strict=True):
        if name in angles or np.isnan(simulated).all():
            continue
        low, high = np.nanmin(simulated), np.nanmax(simulated)
        rounding = 1e-6 * max(abs(low), abs(high))  # the same constant may come in float32 and in float64
        beyond = np.maximum(low - observed, observed - high) - rounding
        for margin, share in MOST_OUTSIDE.items():
            if np.average(beyond > margin * (high - low), weights=weights) > share + 3 / min(len(sim), len(data)):
                raise InputError(
                    f"{np.average(beyond > 0, weights=weights):.0%} of the events lie outside the simulation's range "
                    f"of feature {name!r}, {low:.4g} to {high:.4g}. With no overlap, no weights can reach them; "
                    "check the units, cut that region from the data, or simulate it"
                )

"""A systematic variation, as a study with one thing changed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxtpc.errors import InputError, concerning
from jaxtpc.unfolding.inputs.study import Process, Study, process_of, sample_like
from jaxtpc.unfolding.samples import Sample, events_of, weights_of


@dataclass(frozen=True)
class Variation:
    """A systematic variation of the inputs of `omnifold`. Whatever it does not name stays nominal.

    `weights` replaces the prior weights, and `sim_weights` only those of the detector level. `sim` is another detector
    level for the same events; with `gen`, another simulation. `background` is a factor on its normalisation, or another
    sample. `luminosity` is a factor on the data's: the background rises with it, and the result falls.

    >>> variations = {"top_up": Variation(background=1.1), "top_down": Variation(background=0.9)}
    """

    weights: Any = None
    sim_weights: Any = None
    sim: Any = None
    gen: Any = None
    background: Any = None
    luminosity: float = 1.0


def varied_study(study: Study, like: Process, given: Any) -> Study:
    """From a `Variation`, a pair (sim, gen) or other prior weights. New samples have their features `like` these."""
    if not isinstance(given, Variation):
        is_pair = isinstance(given, tuple | list) and len(given) == 2
        given = Variation(sim=given[0], gen=given[1]) if is_pair else Variation(weights=given)
    mc, background = study.mc, study.background
    if given.gen is not None:
        if given.sim is None:
            raise InputError("has gen and no sim; give both levels of another simulation")
        mc = process_of(given.sim, given.gen, like=like).in_name_order()
    elif given.sim is not None:
        mc = mc._replace(sim=_detector_level(given.sim, mc, like.sim))
    if given.weights is not None:
        mc = mc.with_prior(given.weights)
    if given.sim_weights is not None:
        mc = mc._replace(sim=replace(mc.sim, weights=weights_of(given.sim_weights, mc.sim.passes, "sim_weights")))
    factor = _factor("luminosity", given.luminosity)
    if isinstance(given.background, int | float | np.number):
        if background is None:
            raise InputError("scales the background, and there is none; give `background`")
        factor *= _factor("background", given.background) if given.background else 0
    elif given.background is not None:
        with concerning("background"):
            events = events_of(given.background, "sim", features=like.sim.layout)
            background = sample_like(events, like.sim).in_name_order()
    background = None if background is None else replace(background, weights=factor * background.weights)
    return replace(study, mc=mc, background=background, luminosity=given.luminosity)


def _detector_level(given: Any, mc: Process, like: Sample) -> Sample:
    """Unless it has weights of its own, each event keeps its weight."""
    with concerning("sim"):
        events = events_of(given, "sim", features=like.layout)
        sim = sample_like(events, like).in_name_order()
        if len(sim) != len(mc.sim):
            raise InputError(
                f"has {len(sim)} events, and the simulation {len(mc.sim)}; give gen too, if they are others"
            )
    if events.passes is None and not mc.sim.passes.all():
        raise InputError("sim does not say which events pass, as the simulation does; give Events(sim, passes=...)")
    kept = np.where(mc.sim.passes, mc.sim.weights, mc.gen.weights) * sim.passes
    # An event that nominally fails both levels has lost its weight.
    if events.weights is None and (new := sim.passes & ~mc.sim.passes & ~mc.gen.passes).any():
        if np.ptp(known := mc.sim.weights[mc.sim.passes]):
            raise InputError("sim passes events that have no weight at either level; give Events(sim, weights=...)")
        kept = np.where(new, known[0], kept)
    return replace(sim, weights=kept) if events.weights is None else sim


def _factor(name: str, value: Any) -> float:
    if not (isinstance(value, int | float | np.number) and 0 < value < np.inf):
        raise InputError(f"its {name} is {value!r}; give a positive factor, such as 1.02")
    return float(value)

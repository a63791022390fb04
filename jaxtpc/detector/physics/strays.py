"""The mean hit pattern of stray electrons, which follows from the light collection map."""

from dataclasses import replace

import jax
import numpy as np

from jaxtpc.detector.physics.grid import Grid
from jaxtpc.detector.physics.model import ForwardModel
from jaxtpc.detector.physics.optics import Pattern, PerTopTube, sunflower
from jaxtpc.parallel.programs import run


def with_pattern[Model: ForwardModel](detector: Model, pattern: Pattern | Grid) -> Model:
    """The detector with another light collection map, and the `stray_shape` that follows from it."""
    changed = replace(detector, pattern=pattern, stray_shape=np.ones(detector.tubes.n_top, "f"))  # type: ignore[arg-type]
    return replace(changed, stray_shape=run(_stray_shape, changed))


def _stray_shape(detector: ForwardModel) -> PerTopTube:
    """The light collection averaged over the disc, by quasi-Monte Carlo, relative to its mean on the axis."""
    x, y = (detector.radius * unit for unit in sunflower(32 * max(detector.tubes.n_top, 32)))
    return jax.vmap(detector.light_collection)(x, y).mean(axis=0) / detector.mean_light_collection()

"""How the light that a detector collects follows from where its top tubes are."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtpc.detector.physics.grid import Grid
from jaxtpc.detector.physics.model import ForwardModel
from jaxtpc.detector.physics.optics import PatternFormula, Scalar
from jaxtpc.detector.physics.strays import with_pattern
from jaxtpc.errors import InputError
from jaxtpc.parallel.programs import is_traced, run

NODES = 97  # a side, of the new light yield map
FURTHEST = 1 + 3 / (NODES - 1)  # times the radius: the nodes of every cell that the wall cuts


def with_geometry[Model: ForwardModel](detector: Model, height: Any, positions: Any) -> Model:
    """With the top tubes at this height and these positions, where given, and the light that they collect there."""
    pattern, tubes = detector.pattern, detector.tubes
    if not isinstance(pattern, PatternFormula):
        raise InputError("the detector's pattern is a map, which cannot follow its tubes; describe it by a [pattern]")
    height = jnp.asarray(pattern.width if height is None else height, jnp.float32)
    positions = jnp.asarray(tubes.position if positions is None else positions, jnp.float32)
    if height.shape or not (is_traced(height) or 0 < float(height) < np.inf):
        raise InputError("height must be one positive number, in cm")
    if positions.shape not in [(tubes.n_top, 2), (len(tubes), 2)]:
        raise InputError(f"positions has shape {positions.shape}; give (x, y) for the {tubes.n_top} top tubes, or all")
    if not (is_traced(positions) or np.isfinite(positions).all()):
        raise InputError("positions must be finite, in cm")
    return run(_moved, detector, height, positions)


def _moved(detector: ForwardModel, height: Scalar, positions: jax.Array) -> ForwardModel:
    """A tube's solid angle spreads in proportion to its height, and falls as the inverse square. The diffuse light
    stays as it is, and so does the mean light on the bottom array."""
    old: Any = detector.pattern
    scale = height / old.width
    pattern = replace(
        old,
        width=height,
        direct=old.direct / scale**2,
        mirror_width=old.mirror_width * scale,
        mirror=old.mirror / scale**2,
    )
    tubes = replace(detector.tubes, position=jnp.asarray(detector.tubes.position).at[: len(positions)].set(positions))
    moved = with_pattern(replace(detector, tubes=tubes), pattern)

    def yield_and_gain(x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
        s2 = (x, y) if detector.yield_at_s2 else detector.to_s2(x, y, 0 * x)
        before, after = (
            (tubes.efficiency[: tubes.n_top] * each.light_collection(*s2)).sum() for each in (detector, moved)
        )
        return replace(detector, yield_at_s2=False).photons(x, y) / detector.photons_per_electron, after / before

    u, v = np.mgrid[-1 : 1 : NODES * 1j, -1 : 1 : NODES * 1j].reshape(2, -1).astype(np.float32)  # type: ignore[misc]
    rho, corner = np.hypot(u, v), jnp.full(2, detector.radius)
    inward = FURTHEST / np.maximum(rho, FURTHEST)
    light_yield, gain = jax.vmap(yield_and_gain)(detector.radius * (inward * u), detector.radius * (inward * v))
    mean_gain = (light_yield * gain)[rho <= 1].sum() / light_yield[rho <= 1].sum()
    total_gain = 1 + detector.top_fraction * (mean_gain - 1)
    return replace(
        moved,
        light_yield=Grid((light_yield * gain / mean_gain).reshape(NODES, NODES, 1), -corner, corner),
        photons_per_electron=detector.photons_per_electron * total_gain,
        top_fraction=jnp.minimum(detector.top_fraction * mean_gain / total_gain, 1),
    )

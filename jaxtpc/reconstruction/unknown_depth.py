"""Events whose drift time is NaN: their estimates are those at the surface, and their intervals span every depth."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.io.columns import Fields
from jaxtpc.parallel.events import Chunk, map_events
from jaxtpc.reconstruction.job import Answer, Job, filled, interval

CHUNK = Chunk(128, 16)
DEPTHS = np.linspace(0, 1, 17, dtype=np.float32)  # as shares of the drift length
CHARGES = "electrons", "electrons_2", "total_electrons"


def over_all_depths(job: Job, answers: Fields) -> Fields:
    """A method's answers, widened where `z` is NaN."""
    if "r_sd" not in answers or not (unknown := np.isnan(answers["z"])).any():
        return answers
    shared = job.detector, np.float32(job.fiducial_radius or 0)
    given = {name: values for name, values in answers.items() if name.startswith(("x", "y", "r", "p_fid", *CHARGES))}
    return filled(answers, unknown, map_events(_widened, shared, given, np.flatnonzero(unknown), CHUNK))


def spanning(columns: Iterable[Scalar], shifts: Array) -> tuple[Scalar, ...]:
    """The four columns of a value that may be off by anything between its `shifts`."""
    value, sd, low, high = columns
    down, up = jnp.minimum(shifts.min(), 0), jnp.maximum(shifts.max(), 0)
    return value, jnp.sqrt(sd**2 + (up**2 + up * down + down**2) / 3), low + down, high + up


def _widened(detector: Detector, fiducial_radius: Scalar, answer: Answer) -> Answer:
    """Under a uniform prior, a depth's weight is the area there whose S2s fall within a standard deviation of this one.
    That is 0 where the field keeps electrons from coming out so far."""
    r_s2, depths = radius_of(answer["x_s2"], answer["y_s2"]), detector.drift_length * DEPTHS
    cos, sin = answer["x_s2"] / r_s2, answer["y_s2"] / r_s2

    def source_radius(r: Scalar, depth: Scalar) -> Scalar:
        return radius_of(*detector.from_s2(r * cos, r * sin, depth))

    ends = jnp.maximum(r_s2 + answer["r_sd"] * np.float32([-1, 1]), 1e-3 * answer["r_sd"])
    inner, outer = jax.vmap(jax.vmap(source_radius, (None, 0)), (0, None))(ends, depths)
    weight = jnp.maximum(outer**2 - inner**2, 0) * np.float32([0.5, *[1] * (len(DEPTHS) - 2), 0.5])
    r, half_width = (inner + outer) / 2, jnp.maximum(outer - inner, 1e-3 * answer["r_sd"]) / 2
    # The depth after the last possible one counts too, since the true limit lies between them.
    is_possible = jnp.append(True, weight[:-1] > 1e-3 * weight.max())
    outward = jnp.where(is_possible, r - r[0], 0)
    light = jax.vmap(detector.photons_from_depth)(r * cos, r * sin, depths)
    more = jnp.where(is_possible, light[0] / light - 1, 0)

    shifts = {"x": cos * outward, "y": sin * outward, "r": outward}
    for name in (name for name in CHARGES if f"{name}_sd" in answer):
        lost = answer[f"{name}_high"] * more  # on the way up, with a negative binomial's scatter
        shifts[name] = jnp.where(answer[f"{name}_sd"] > 0, lost + jnp.sqrt(jnp.maximum(lost * (1 + more), 0)), 0)
    columns: Answer = {}
    for name, each in shifts.items():
        value, sd, low, high = spanning((answer[column] for column in interval(name, 0, 0, 0, 0)), each)
        most = jnp.inf if name in CHARGES else detector.radius
        columns |= interval(name, value, sd, jnp.maximum(low, -most), jnp.minimum(high, most))
    if "p_fiducial" in answer:
        within = (weight * ndtr((fiducial_radius - r) / half_width)).sum() / weight.sum()
        columns["p_fiducial"] = jnp.where(weight.sum() > 0, within, answer["p_fiducial"])
    return columns

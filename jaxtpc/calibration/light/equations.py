"""The score and the Fisher information of the light's parameters, with each event's position and total profiled out.

The parameters are, for each of `TUBE_KINDS`, one for every top tube; then the coefficients of the shared terms; and
last the two of the common saturation.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.calibration.light.model import EventFit, LightMap
from jaxtpc.calibration.light.terms import OWN, own_terms, shared_terms
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.parallel.devices import in_threads, lapack_on_one_thread
from jaxtpc.parallel.programs import run

TUBE_KINDS = "factor", "threshold", "saturation", *OWN
CHUNK, BLOCK = 128, 1024  # events in a call, and in one product of matrices


class Equations(NamedTuple):
    """`diagonal` is that of the information if positions were known. `sideways` are, for some of the events, the
    derivatives of the position across the radius."""

    score: np.ndarray
    diagonal: np.ndarray
    information: np.ndarray | None
    sideways: np.ndarray


class _Sums(NamedTuple):
    score: Float[Array, " parameters"]
    own: Float[Array, "kinds kinds top"]
    cross: Float[Array, "kinds top shared"]
    shared: Float[Array, "shared shared"]


def equations(light_map: LightMap, reach: float, fits: EventFit, free: np.ndarray | None) -> Equations:
    """The information is that of the `free` parameters, and is left out if they are
    None, since it is most of the work. `reach` is the area (pe) at which the saturation is measured."""

    def of_block(rows: np.ndarray) -> tuple[_Sums, np.ndarray | float, np.ndarray]:
        parts = []
        for some in np.split(np.resize(rows, len(rows) + -len(rows) % CHUNK), range(CHUNK, len(rows), CHUNK)):
            counted = (np.arange(CHUNK) < len(rows) - CHUNK * len(parts)).astype("f")
            chunk = jax.tree.map(lambda field, some=some: field[some], fits)
            parts.append(jax.device_get(run(_of_chunk, light_map, np.float32(reach), chunk, counted)))
        sums, absorbed, sideways = zip(*parts, strict=True)
        if free is None:
            return _total(sums), 0.0, sideways[0]
        stacked = np.concatenate([each[:, free] for each in absorbed])
        return _total(sums), (stacked.T @ stacked).astype(float), sideways[0]

    rows = np.arange(len(fits.area))
    total, absorbed, sideways = None, 0.0, []
    with lapack_on_one_thread():
        for sums, lost, some in in_threads(of_block, np.split(rows, range(BLOCK, len(rows), BLOCK))):
            total, absorbed = _total([sums] if total is None else [total, sums]), absorbed + lost
            sideways.append(some)
    assert total is not None
    diagonal = np.concatenate([np.einsum("jjt->jt", total.own).ravel(), np.diag(total.shared)])
    information = None if free is None else _known_positions(total)[np.ix_(free, free)] - absorbed
    return Equations(total.score, diagonal, information, np.concatenate(sideways))


def nuisance_basis(fit: EventFit) -> Float[Array, "3 top"]:
    """Orthonormal rows that span what the total and the position can absorb of the tubes' pulls."""
    root = jnp.sqrt(fit.information)
    done: list[Array] = []
    for vector in (root, root * fit.slope_x, root * fit.slope_y):
        vector = vector - sum(other * (other * vector).sum() for other in done)
        done.append(vector / jnp.sqrt((vector**2).sum() + 1e-20))
    return jnp.stack(done)


def _total(parts: "list[_Sums] | tuple[_Sums, ...]") -> _Sums:
    return jax.tree.map(lambda *fields: np.sum(fields, axis=0, dtype=float), *parts)


def _known_positions(sums: _Sums) -> np.ndarray:
    kinds, top, _ = sums.cross.shape
    own, tube = np.zeros((kinds, top, kinds, top)), np.arange(top)
    own[:, tube, :, tube] = np.moveaxis(sums.own, -1, 0)
    cross = sums.cross.reshape(kinds * top, -1)
    return np.block([[own.reshape(kinds * top, -1), cross], [cross.T, sums.shared]])


def _of_chunk(light_map: LightMap, reach: Scalar, fits: EventFit, counted: Array) -> tuple[_Sums, Array, Array]:
    """The sums; the rows whose Gram matrix is the information that the nuisance parameters take (a Schur complement);
    and the `sideways` rows."""
    fits = fits._replace(information=counted[:, None] * fits.information)
    own, shared, rows = jax.vmap(_design, (None, None, 0))(light_map, reach, fits)
    by_parameter = jnp.concatenate(
        [
            (rows[:, :, None] * own[:, None]).reshape(*rows.shape[:2], -1),
            jnp.einsum("ert,ekt->erk", rows, shared, precision="highest"),
        ],
        axis=-1,
    )
    weighted = fits.information[:, None] * own
    by_tube = jnp.transpose(shared, (2, 0, 1))
    scaled = (by_tube * jnp.sqrt(fits.information.T)[..., None]).reshape(-1, shared.shape[1])
    sums = _Sums(
        by_parameter[:, 0].sum(axis=0),
        (weighted[:, :, None] * own[:, None]).sum(axis=0),
        jnp.einsum("ejt,tek->jtk", weighted, by_tube, precision="highest"),
        jnp.matmul(scaled.T, scaled, precision="highest"),
    )
    return sums, jax.lax.collapse(by_parameter[:, 2:], 0, 2), by_parameter[:, 1]


def _design(light_map: LightMap, reach: Scalar, fit: EventFit) -> tuple[Array, Array, Array]:
    """The derivatives of each tube's log mean in its own parameters and in the shared ones; and five rows to contract
    those with: for the score, for the position across the radius, and for the three nuisance parameters."""
    detector, (x, y, *_) = light_map.detector, fit.normal
    tubes, top = detector.tubes, detector.tubes.n_top
    assert tubes.saturation_area is not None
    mean, sharpness = jnp.maximum(fit.mean[:top], 1e-9), tubes.saturation_sharpness
    log_level = jnp.log(tubes.recorded_per_pe[:top] * mean / reach)
    level = jnp.exp(sharpness * log_level) / sharpness
    loss = level * jnp.exp(sharpness * jnp.log(reach / tubes.saturation_area[:top]))
    by_sharpness = (1 / sharpness + loss) * jnp.log1p(sharpness * loss) - sharpness * loss * log_level
    own = jnp.stack([jnp.ones(top), fit.slope_threshold, -loss, *own_terms(detector, x, y)])
    under = shared_terms(detector, *tubes.position[:top].T)
    shared = [term - at_tube for term, at_tube in zip(shared_terms(detector, x, y), under, strict=True)]

    root, basis = jnp.sqrt(fit.information), nuisance_basis(fit)
    pull = root * (fit.area[:top] / mean - 1)
    pull -= (basis * (basis * pull[None]).sum(axis=1, keepdims=True)).sum(axis=0)
    across = fit.normal.times(-y / radius_of(x, y), x / radius_of(x, y))
    sideways = root * (across[0] * fit.slope_x + across[1] * fit.slope_y)
    return own, jnp.stack([*shared, -level, by_sharpness]), root[None] * jnp.vstack([pull, sideways, basis])

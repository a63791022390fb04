"""The score and the Fisher information of the light's parameters, with each event's position and total profiled out.

The parameters are, for each of `TUBE_KINDS`, one for every top tube; then the coefficients of the shared terms; and
last the two of the common saturation.
"""

from collections.abc import Iterator
from operator import itemgetter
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
ROUNDING = 1e-5  # times the diagonal, for more than float32 leaves wrong in the information
CHUNK, BLOCK = 64, 1024  # events in a call, and in one product of matrices


class Information(NamedTuple):
    """The `matrix` for the parameters that are `free`, from events whose tubes had this `total` information; and, for
    some of those events, the derivatives of the position across the radius."""

    free: np.ndarray
    matrix: np.ndarray
    total: float
    sideways: np.ndarray


class _Sums(NamedTuple):
    own: Float[Array, "top kinds kinds"]
    cross: Float[Array, "top kinds shared"]
    shared: Float[Array, "shared shared"]


def score(light_map: LightMap, reach: float, fits: EventFit) -> np.ndarray:
    """`reach` is the area (pe) at which the saturation is measured."""

    def of_block(rows: np.ndarray) -> np.ndarray:
        return sum(np.float64(run(_score, light_map, np.float32(reach), chunk)) for chunk in _chunks(fits, rows))  # type: ignore[return-value]

    return sum(in_threads(of_block, _blocks(fits)))  # type: ignore[return-value]


def information(light_map: LightMap, reach: float, fits: EventFit, free: np.ndarray) -> Information:
    """That for known positions, less what the nuisance parameters take: a Schur complement."""

    def of_block(rows: np.ndarray) -> tuple[_Sums, np.ndarray, np.ndarray]:
        parts = (run(_design, light_map, np.float32(reach), chunk) for chunk in _chunks(fits, rows))
        sums, lost = _Sums(0.0, 0.0, 0.0), []  # type: ignore[arg-type]
        for own, shared, weights in map(jax.device_get, parts):
            by_parameter = np.concatenate(
                [(weights[:, :, None] * own[:, None]).reshape(*weights.shape[:2], -1), weights @ shared.mT], axis=-1
            )
            lost.append(by_parameter if len(free) == by_parameter.shape[-1] else by_parameter[..., free])
            sums = _added(sums, _known_positions(own, shared))
        stacked = np.concatenate([each[:, 1:] for each in lost]).reshape(-1, len(free))
        return sums, stacked.T @ stacked, lost[0][:, 0].copy()

    total, absorbed, sideways = _Sums(0.0, 0.0, 0.0), np.zeros((len(free),) * 2), []  # type: ignore[arg-type]
    with lapack_on_one_thread():
        for sums, lost, some in in_threads(of_block, _blocks(fits)):
            total = _added(total, sums)
            absorbed += lost
            sideways.append(some)
    known = _assembled(total)[np.ix_(free, free)]
    matrix = known - absorbed + np.diag(ROUNDING * np.diag(known))
    return Information(free, matrix, fits.information.sum(dtype=float), np.concatenate(sideways))


def nuisance_basis(fit: EventFit) -> Float[Array, "3 top"]:
    """Orthonormal rows that span what the total and the position can absorb of the tubes' pulls."""
    root = jnp.sqrt(fit.information)
    done: list[Array] = []
    for vector in (root, root * fit.slope_x, root * fit.slope_y):
        vector = vector - sum(other * (other * vector).sum() for other in done)
        done.append(vector / jnp.sqrt((vector**2).sum() + 1e-20))
    return jnp.stack(done)


def _blocks(fits: EventFit) -> list[np.ndarray]:
    return np.split(np.arange(len(fits.area)), range(BLOCK, len(fits.area), BLOCK))


def _chunks(fits: EventFit, rows: np.ndarray) -> Iterator[EventFit]:
    """Of one size. The last is filled up with events that have no information."""
    for start in range(0, len(rows), CHUNK):
        if len(some := rows[start : start + CHUNK]) == CHUNK:
            yield jax.tree.map(itemgetter(slice(some[0], some[-1] + 1)), fits)
        else:
            chunk = jax.tree.map(itemgetter(np.resize(some, CHUNK)), fits)
            yield chunk._replace(information=chunk.information * (np.arange(CHUNK) < len(some))[:, None])


def _added(sums: _Sums, more: _Sums) -> _Sums:
    return _Sums(*(np.add(old, new, dtype=float) for old, new in zip(sums, more, strict=True)))


def _known_positions(own: np.ndarray, shared: np.ndarray) -> _Sums:
    by_tube, of_shared = (np.ascontiguousarray(each.transpose(2, 1, 0)) for each in (own, shared))
    return _Sums(by_tube @ by_tube.mT, by_tube @ of_shared.mT, (shared @ shared.mT).sum(axis=0))


def _assembled(sums: _Sums) -> np.ndarray:
    top, kinds, _ = sums.cross.shape
    own, tube = np.zeros((kinds, top, kinds, top)), np.arange(top)
    own[:, tube, :, tube] = sums.own
    cross = np.swapaxes(sums.cross, 0, 1).reshape(kinds * top, -1)
    return np.block([[own.reshape(kinds * top, -1), cross], [cross.T, sums.shared]])


def _score(light_map: LightMap, reach: Scalar, fits: EventFit) -> Array:
    def of_event(fit: EventFit) -> tuple[Array, Array]:
        (own, shared), basis, top = _slopes(light_map, reach, fit), nuisance_basis(fit), len(fit.information)
        pull = jnp.sqrt(fit.information) * (fit.area[:top] / jnp.maximum(fit.mean[:top], 1e-9) - 1)
        pull -= (basis * (basis * pull[None]).sum(axis=1, keepdims=True)).sum(axis=0)
        return (own * pull[None]).ravel(), jnp.matmul(shared, pull, precision="highest")

    return jnp.concatenate([each.sum(axis=0) for each in jax.vmap(of_event)(fits)])


def _design(light_map: LightMap, reach: Scalar, fits: EventFit) -> tuple[Array, Array, Array]:
    """The `_slopes`, and four rows to contract them with: for the position across the radius, and for the three
    nuisance parameters."""

    def of_event(fit: EventFit) -> tuple[Array, Array, Array]:
        x, y, *_ = fit.normal
        across = fit.normal.times(-y / radius_of(x, y), x / radius_of(x, y))
        sideways = jnp.sqrt(fit.information) * (across[0] * fit.slope_x + across[1] * fit.slope_y)
        return *_slopes(light_map, reach, fit), jnp.vstack([sideways, nuisance_basis(fit)])

    return jax.vmap(of_event)(fits)


def _slopes(light_map: LightMap, reach: Scalar, fit: EventFit) -> tuple[Array, Array]:
    """The derivatives of each tube's pull in its own parameters, and in the shared ones."""
    detector, (x, y, *_) = light_map.detector, fit.normal
    tubes, top, root = detector.tubes, detector.tubes.n_top, jnp.sqrt(fit.information)
    assert tubes.saturation_area is not None
    sharpness = tubes.saturation_sharpness
    log_level = jnp.log(tubes.recorded_per_pe[:top] * jnp.maximum(fit.mean[:top], 1e-9) / reach)
    level = jnp.exp(sharpness * log_level) / sharpness
    loss = level * jnp.exp(sharpness * jnp.log(reach / tubes.saturation_area[:top]))
    by_sharpness = (1 / sharpness + loss) * jnp.log1p(sharpness * loss) - sharpness * loss * log_level
    own = [1, fit.slope_threshold, -level, *own_terms(detector, x, y)]
    under = shared_terms(detector, *tubes.position[:top].T)
    shared = [term - at_tube for term, at_tube in zip(shared_terms(detector, x, y), under, strict=True)]
    return jnp.stack([root * each for each in own]), jnp.stack(
        [root * each for each in (*shared, -level, by_sharpness)]
    )

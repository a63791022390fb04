"""The likelihood of the method `likelihood`, as a function for users' own models and fits.

An event is first fitted as that method fits it, which gives the tubes' response, the light that explains the total
area, and the widening by stray electrons and model errors. The likelihood anywhere else follows from those.
"""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.detector.physics.tubes import LEAST_AREA, PerTube
from jaxtpc.detector.simulation.interactions import in_batches
from jaxtpc.errors import InputError
from jaxtpc.parallel.programs import is_traced, run
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.pattern.best_fit import fit_at
from jaxtpc.reconstruction.pattern.charge import drift_variance, live_share, on_live_tubes
from jaxtpc.reconstruction.pattern.fit import STEP_TOLERANCE, HitPattern, search, step_towards
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D

BATCH = 256
LEFT_OUT = 2 * LEAST_AREA  # stands for NaN, which would reach the gradients
LEGENDRE_NODES, LEGENDRE_WEIGHTS = np.array(np.polynomial.legendre.leggauss(8), np.float32)


class FittedEvent(NamedTuple):
    """What an event's likelihood needs that does not depend on its position and charge."""

    event: Event
    pattern: HitPattern
    least_deviance: Scalar
    widening: Scalar  # by stray electrons
    measured: Gaussian2D  # the S2's position, with that widening
    with_errors: Gaussian2D  # and with those of the light map's position and of the distortion
    photons: Scalar  # on live tubes
    relative_variance: Scalar
    constant: Scalar
    usable: Array


def log_likelihood(
    detector: Detector | str | Path, areas: Any, x: Any, y: Any, electrons: Any, depth: Any = 0.0
) -> Float[Array, "..."]:
    """The log-likelihood of `areas` (..., tubes) in pe, for `electrons` made at `x`, `y` and `depth` (cm).

    The arguments broadcast, and each event gives one number. It is the likelihood that the method `likelihood` uses,
    with the detector's own errors and without screening. It works under `jit`, `vmap` and `grad`, in the event and in
    the detector. Tubes that are dead, NaN or saturated are left out, and an event with no light on top gives NaN.

    >>> from jaxtpc import expected_signal
    >>> areas = expected_signal("xenon1t", 10.0, 0.0, 100)
    >>> int(log_likelihood("xenon1t", areas, jnp.arange(20.0), 0.0, 100).argmax())
    10
    """
    detector = Detector.load(detector)
    tubes, top = len(detector.tubes), detector.tubes.n_top
    try:
        areas, *point, depth = (jnp.asarray(_array(each), float) for each in (areas, x, y, electrons, depth))
        np.broadcast_shapes(areas.shape[:-1], *(each.shape for each in (*point, depth)))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"areas, x, y, electrons and depth must be numbers whose shapes broadcast ({error})"
        ) from error
    if areas.shape[-1:] not in [(tubes,), (top,)]:
        raise InputError(f"areas has shape {areas.shape}, but the detector has {tubes} tubes, {top} on top")
    if not is_traced((detector, depth)) and np.any(
        abs(np.asarray(depth) / float(detector.drift_length) - 0.5) > 0.5 + 1e-6
    ):
        raise InputError(f"depth must be from 0 to {detector.drift_length:g} cm; it is minus z")
    return run(_log_likelihoods, detector, areas, depth, point)


def _array(values: Any) -> Any:
    """A column of a table as an array, and anything else as it is."""
    return values.to_numpy() if hasattr(values, "to_numpy") else values


def _log_likelihoods(detector: Detector, areas: Array, depth: Array, point: list[Array]) -> Array:
    """Each event is fitted once, however many points it is evaluated at."""
    shape, given = np.broadcast_shapes(areas.shape[:-1], depth.shape), areas.shape[-1]
    areas = jnp.broadcast_to(areas, (*shape, given)).reshape(-1, given)
    areas = jnp.pad(areas, [(0, 0), (0, len(detector.tubes) - given)], constant_values=np.nan)
    events = areas, jnp.broadcast_to(depth, shape).ravel()
    fits = in_batches(jax.checkpoint(lambda event: _fitted(detector, *event)), events, BATCH)
    rows, *point = jnp.broadcast_arrays(np.arange(len(areas)).reshape(shape), *point)

    def at(row: Array, *point: Scalar) -> Scalar:
        return _at(detector, jax.tree.map(lambda field: field[row], fits), *point)

    return jax.vmap(at)(*map(jnp.ravel, (rows, *point))).reshape(rows.shape)


def _fitted(detector: Detector, areas: PerTube, depth: Scalar) -> FittedEvent:
    event, usable = _usable_event(jax.lax.stop_gradient(detector), areas, depth)
    detector = event.own_detector(detector)
    area, live = event.seen_on_top(detector)
    fixed, rough = jax.lax.stop_gradient((detector, HitPattern.of(detector, area, live)))
    fit = fit_at(detector, event, *search(fixed, rough, STEP_TOLERANCE))
    x, y, multimodal, top_light, light, pattern, local, widening, *_ = fit
    with_errors = fit.normal.with_model_errors(detector, depth)
    # Several modes have no common centre, so there the model's errors widen them all, as strays do.
    widening = jnp.where(multimodal, (with_errors.xx + with_errors.yy) / (local.normal.xx + local.normal.yy), widening)
    measured = local.normal.widened(widening)
    with_errors = jax.tree.map(partial(jnp.where, multimodal), measured, with_errors)
    least_deviance = _deviance(detector, pattern, *step_towards(detector, local.normal, x, y)[:2])
    constant = (
        _normalisation(detector, event, pattern)
        + _split_between_arrays(detector, event, light.photons * detector.shares_of(top_light))
        - (least_deviance + jnp.log(_determinant(with_errors) / _determinant(local.normal))) / 2
    )
    total = on_live_tubes(detector, event, light, top_light)
    return FittedEvent(event, pattern, least_deviance, widening, measured, with_errors, *total, constant, usable)


def _usable_event(detector: Detector, areas: PerTube, depth: Scalar) -> tuple[Event, Array]:
    """An event that has no answer is replaced by an even one, so that it costs no other event its gradient."""
    event = Event(jnp.where(jnp.isnan(areas) | (detector.tubes.alive == 0), LEFT_OUT, areas), depth, jnp.int32(0))
    area, _ = event.seen_by(detector)
    total, on_top = area.sum(), area[: detector.tubes.n_top].sum()
    usable = (on_top > 0) & (total > 0) & jnp.isfinite(event.area).all() & jnp.isfinite(depth)
    return event._replace(area=jnp.where(usable, event.area, 1), depth=jnp.where(usable, depth, 0)), usable


def _at(detector: Detector, fit: FittedEvent, x: Scalar, y: Scalar, electrons: Scalar) -> Scalar:
    known = fit.usable & jnp.isfinite(x + y + electrons)
    x, y, charge = jnp.where(known, x, 0), jnp.where(known, y, 0), jnp.where(known & (electrons > 0), electrons, 1)
    detector, depth = fit.event.own_detector(detector), fit.event.depth
    s2 = detector.to_s2(x, y, depth)
    seen = live_share(detector, fit.event, detector.top_light(*s2))
    implied = fit.photons / (seen * detector.photons_from_depth(x, y, depth))
    value = fit.constant + _of_position(detector, fit, *s2) + _of_charge(detector, fit, implied, charge)
    return jnp.where(known, jnp.where(electrons > 0, value, -jnp.inf), jnp.nan)


def _of_position(detector: Detector, fit: FittedEvent, x: Scalar, y: Scalar) -> Scalar:
    """Relative to the best fit. The displacement of the light by the model's errors is profiled out: with their
    covariance E and the fit's C, it is E (C + E)⁻¹ of the way to the best fit."""
    whole = fit.with_errors
    errors = Gaussian2D(x, y, *(a - b for a, b in zip(whole[2:], fit.measured[2:], strict=True)))
    across, along = whole.times(whole.y - y, x - whole.x)
    pull = -along / _determinant(whole), across / _determinant(whole)
    shift_x, shift_y = errors.times(*pull)
    excess = _deviance(detector, fit.pattern, x + shift_x, y + shift_y) - fit.least_deviance
    return -(excess / fit.widening + errors.variance_along(*pull)) / 2


def _deviance(detector: Detector, pattern: HitPattern, x: Scalar, y: Scalar) -> Scalar:
    """-2 `multinomial_log_likelihood` plus a constant, as 2 Σ (μ - a - a log(μ / a)) / φ. Each term is small near the
    best fit, so float32 resolves it in an event of any size."""
    area, light = pattern.area, pattern.weight * detector.top_light(x, y)
    mean, lit = area.sum() * light / light.sum(), (area != 0) & (light > 0)
    ratio = jnp.where(lit, mean, 1) / jnp.where(lit, abs(area), 1)
    return 2 * jnp.where(lit, abs(area) * ratio - area - area * jnp.log(ratio), mean).sum() / detector.tubes.dispersion


def _of_charge(detector: Detector, fit: FittedEvent, implied: Scalar, electrons: Scalar) -> Scalar:
    """The quasi-likelihood ∫ (implied - e) / variance(e) de, from the electrons that the total area implies.

    Counting makes the variance grow as e, which alone would give Poisson's likelihood. The model's errors add a share
    that grows as e².
    """
    area, _ = fit.event.seen_by(detector)
    variance = fit.relative_variance + drift_variance(detector, implied, fit.event.depth)
    of_errors = sum(error**2 for error in detector.charge_error(fit.event.depth))
    share = jnp.minimum((of_errors + ((detector.tubes.model_error * area / area.sum()) ** 2).sum()) / variance, 0.999)
    half = jnp.log(electrons / implied) / 2
    excess = jnp.expm1(half * (1 + LEGENDRE_NODES))
    integral = half * (LEGENDRE_WEIGHTS * excess / (1 + share * excess)).sum()
    return -integral / variance - jnp.log(2 * np.pi * variance * area.sum() ** 2) / 2


def _normalisation(detector: Detector, event: Event, pattern: HitPattern) -> Scalar:
    """The saddlepoint approximation of the factor that makes exp(-deviance / 2) a density of the recorded areas."""
    lit = pattern.area > 0
    variance: PerTopTube = detector.tubes.dispersion * jnp.where(lit, pattern.area / pattern.tube_weight**2, 0)
    slope = jax.jvp(detector.tubes.true_area, (event.area,), (jnp.ones_like(event.area),))[1][: len(lit)]
    recorded = jnp.where(lit, 2 * np.pi * variance / jnp.where(lit, slope, 1) ** 2, 1)
    return (jnp.log(2 * np.pi * variance.sum()) - jnp.log(recorded).sum()) / 2


def _split_between_arrays(detector: Detector, event: Event, photons: PerTube) -> Scalar:
    """The normal density of the top array's area, given the total. It only serves fits of the detector."""
    (area, live), top = event.seen_by(detector), detector.tubes.n_top
    mean, variance = detector.tubes_at(event.depth).area_moments(photons)
    on_top = (live * mean)[:top].sum() / (live * mean).sum()
    contrast = live * jnp.where(np.arange(len(area)) < top, 1 - on_top, -on_top)
    both = live[top:].sum() > 0
    spread = jnp.where(both, (contrast**2 * variance).sum(), 1)
    return jnp.where(both, -((contrast * area).sum() ** 2 / spread + jnp.log(2 * np.pi * spread)) / 2, 0)


def _determinant(normal: Gaussian2D) -> Scalar:
    return normal.xx * normal.yy - normal.xy**2

"""What is wrong with a suspect event: its faulty tubes, its misfit, and whether it is one S2 at all."""

from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar, radius_of
from jaxtpc.reconstruction.events import STATUSES, Event
from jaxtpc.reconstruction.misfit import MOST_MISFIT, SHIFT, SHIFT_AT_WALL, Misfit
from jaxtpc.reconstruction.screening.bottom import BottomArray
from jaxtpc.reconstruction.screening.counts import Counts
from jaxtpc.reconstruction.screening.evidence import MisfitPosterior, misfit_posterior
from jaxtpc.reconstruction.screening.rivals import has_second_site, is_even
from jaxtpc.reconstruction.screening.robust import Expectation, robust_fit
from jaxtpc.reconstruction.screening.saturation import saturated_tubes, without_brightest

GROSS = 0.99  # the posterior chance of a misfit beyond `MOST_MISFIT` that gives a status
ABSURD = 3.0  # times the light of all other tubes
UNSEEN_SATURATION = 0.25  # the light that tubes lose and still pass for good, as a share of what the others lose
MOST_SATURATION = 0.5  # of the light


class Diagnosis(NamedTuple):
    faulty: Array
    misfit: Misfit
    status: Array


class _Candidate(NamedTuple):
    """A fit, and the top tubes that it uses."""

    expected: Expectation
    used: PerTopTube


def diagnose(detector: Detector, _: Scalar | None, event: Event) -> Diagnosis:
    (area, live), fit = event.seen_on_top(detector), robust_fit(detector, event)
    dead, has_dead = _systematic_sample(fit.dead), fit.dead.max() > 0.9
    outlier = (live > 0) & (fit.good + fit.dead <= 0.5)
    hot = outlier & (area > fit.expected.mean)
    linear = _Candidate(fit.expected, jnp.where(dead | outlier, 0, live))
    dim = _Candidate(*without_brightest(detector, area, linear.used, fit.expected))
    of_all, of_dim = _posteriors(detector, area, has_dead, linear, dim)
    bright = jnp.where(fit.expected.is_bright & (area > 0), live, 0)
    low = saturated_tubes(detector, Counts.of(detector, area, dim.expected.mean, bright), outlier, of_all, of_dim)
    saturating = dim._replace(used=jnp.where(dead | hot | low, 0, live))
    (expected, used), posterior = jax.tree.map(partial(jnp.where, low.any()), (saturating, of_dim), (linear, of_all))

    bottom, (every, _) = BottomArray.of(detector, event, expected.mean.sum()), event.seen_by(detector)
    faulty = jnp.concatenate([used == 0, bottom.faulty(has_dead)])
    kept, missing = jnp.where(faulty, 0, every).sum(), (live - used) * expected.mean
    lost = jnp.where(area > 0, jnp.maximum(missing - area, 0), 0).sum() / (kept + missing.sum())
    rival = is_even(detector, area, expected.mean, used, dead) | has_second_site(detector, area, expected, used, hot)
    faults = {
        "absurd tube": jnp.where(faulty, abs(every), 0).max() > ABSURD * kept,
        "does not fit one S2": rival | ~(posterior.gross < GROSS),
        "saturated": lost > MOST_SATURATION,
    }
    status = jnp.select(list(faults.values()), [STATUSES.index(name) for name in faults])

    # Where tubes saturate, the two fits differ by about as much as the second is off.
    shift = jnp.hypot(expected.normal.x - fit.expected.normal.x, expected.normal.y - fit.expected.normal.y) / 2
    misfit = _misfit(detector, area, _Candidate(expected, used), posterior)
    misfit = misfit._replace(
        position=jnp.hypot(misfit.position, shift), charge=jnp.hypot(UNSEEN_SATURATION * lost, bottom.imbalance / kept)
    )
    return Diagnosis(faulty & jnp.isfinite(kept + shift), jax.tree.map(jnp.nan_to_num, misfit), status)


def _posteriors(detector: Detector, area: PerTopTube, has_dead: Array, *fits: _Candidate) -> list[MisfitPosterior]:
    """Of each fit's misfit, by one piece of compiled code."""

    def one(fit: _Candidate) -> MisfitPosterior:
        counts = Counts.of(detector, area, fit.expected.mean, fit.used)
        return misfit_posterior(detector, counts, fit.expected.dof, has_dead)

    found = jax.vmap(one)(jax.tree.map(lambda *fields: jnp.stack(fields), *fits))
    return [jax.tree.map(itemgetter(index), found) for index in range(len(fits))]


def _misfit(detector: Detector, area: PerTopTube, fit: _Candidate, posterior: MisfitPosterior) -> Misfit:
    """Methods know an even error alone. A diffuse one multiplies every variance by a factor, so the same weights come
    from an even error whose square is smaller by that factor, and what is then missing goes to the position."""
    error = jax.tree.map(lambda part: part * jnp.minimum(MOST_MISFIT / posterior.size, 1), posterior.error)
    whole = error._replace(even=jnp.hypot(detector.tubes.model_error, error.even))
    factor = Counts.of(detector, area, fit.expected.mean, fit.used).overdispersion(error)
    normal = fit.expected.refitted(detector, area, fit.used, whole).normal
    size, to_wall = jnp.hypot(*error), detector.radius - radius_of(normal.x, normal.y)
    unseen = detector.pitch * (SHIFT * size + SHIFT_AT_WALL * error.diffuse * jnp.exp(-to_wall / detector.pitch))
    position = jnp.sqrt(unseen**2 + (1 - 1 / factor) * (normal.xx + normal.yy) / 2)
    return Misfit(size, error.even / factor**0.5, position, 0 * size)


def _systematic_sample(chance: PerTopTube) -> Array:
    """Those that are likelier than not, and as many of the others as their chances add up to: tubes too dim to show
    that they are dead still take their share of the charge."""
    rest = jnp.where(chance > 0.5, 0, chance)
    return (chance > 0.5) | (jnp.diff(jnp.round(jnp.cumsum(rest)), prepend=0) > 0)

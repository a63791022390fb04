"""The default BOLFI: for many events at a time, rounds of acquiring parameters, simulating and summarising.

Each of the three is a program of its own. So the last two compile only once, for the observed events, the simulated
ones and those from which the summary is learned.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.inference.bolfi.local import concluded, sampled
from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.importance import Ellipsoid, ImportanceSample
from jaxtpc.inference.priors import Prior
from jaxtpc.parallel.devices import in_turn_on_cpu, width
from jaxtpc.parallel.events import Chunk, map_events
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Answer, Job
from jaxtpc.reconstruction.methods.likelihood_free.answer import answer_of
from jaxtpc.reconstruction.methods.likelihood_free.prior import prior_and_region
from jaxtpc.reconstruction.methods.summary.examples import GROUP, simulated_like
from jaxtpc.reconstruction.methods.summary.fit import PatternSummary, Summariser, thorough_summaries

ROUNDS = 6
SIMULATIONS = ROUNDS * GROUP
CHUNK, PIECE = Chunk(1, 32), 128  # the second is for each core


def in_rounds(job: Job, summariser: Summariser, simulator: str, charge_prior: str, part: Callable[[Any], Any]) -> Any:
    """That `part` of the columns and of the fields of each position's `Posterior`."""
    found, progress = [], job.progress or (lambda count: None)
    for rows in np.array_split(job.rows, max(-(-len(job.rows) // (PIECE * width())), 1)):
        piece = job._replace(rows=rows, progress=None).narrowed()
        found.append(part(_of_piece(piece, summariser, simulator, charge_prior)))
        progress(len(rows))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *found)


def compared(detector: Detector, summary: PatternSummary, infers_charge: bool) -> Array:
    """The fitted position and the variance-stabilising root of the total area. The looser a fit that lies beyond the
    wall, the closer it is put to the wall: such fits have long tails."""
    normal = summary.normal
    kept, inside = (
        1 / (1 + (normal.xx + normal.yy) * (4 / detector.pitch) ** 2),
        normal.within(detector.radius, normal[:2]),
    )
    position = (at_wall + kept * (free - at_wall) for at_wall, free in zip(inside[:2], normal[:2], strict=True))
    return jnp.stack([*position, jnp.sqrt(summary.area)][: 2 + infers_charge])


def _of_piece(job: Job, summariser: Summariser, simulator: str, charge_prior: str) -> tuple[Answer, dict[str, Any]]:
    (detector, events, *_), key = job, jax.random.key(job.seed)
    count, dim, blank = len(job.rows), 2 + (job.electrons is None), partial(np.full, fill_value=np.nan, dtype="f")
    observed = thorough_summaries(detector, summariser, events)
    simulated = jax.tree.map(lambda _: blank((count, SIMULATIONS)), observed)
    theta, interactions = np.zeros((count, SIMULATIONS, dim), "f"), blank((count, SIMULATIONS, 3))
    region, acquired = Ellipsoid._make([blank((count, dim)), blank((count, dim, dim))]), _ACQUIRED[charge_prior]
    for batch in range(ROUNDS + 1):
        given = events, observed, simulated, theta, np.full(count, batch * GROUP, np.int32), region
        # `job.run` would round otherwise for a small file, and so change every draw.
        last, proposed, evidence = map_events(acquired, (detector, job.electrons), given, job.rows, CHUNK)
        if batch < ROUNDS:
            new, region = np.s_[:, batch * GROUP : (batch + 1) * GROUP], last[0].moments
            theta[new], interactions[new] = proposed
            alike, _ = simulated_like(key, detector, events, interactions[new], batch, simulator)
            found = thorough_summaries(detector, summariser, alike)
            for field, values in zip(jax.tree.leaves(simulated), jax.tree.leaves(found), strict=True):
                field[new] = values.reshape(count, GROUP)
    answer, position = job._replace(events=(events, *last)).run(_concluded, CHUNK)
    return answer, position | {"evidence": evidence._replace(theta=interactions)}


def _acquired(charge_prior: str, detector: Detector, electrons: Scalar | None, given: tuple[Any, ...]) -> Any:
    """What `_concluded` takes; the next batch, as parameters and as x, y and electrons; and the evidence."""

    def one(
        detector: Detector,
        electrons: Scalar | None,
        event: Event,
        observed: PatternSummary,
        simulated: PatternSummary,
        theta: Array,
        filled: Array,
        region: Ellipsoid,
    ) -> Any:
        prior, first = prior_and_region(detector, electrons, event, observed, charge_prior)
        region = jax.tree.map(partial(jnp.where, filled > 0), region, first)
        vector, rows = (compared(detector, each, prior.infers_charge).T for each in (observed, simulated))
        evidence = Evidence.of(theta, rows, jnp.zeros(SIMULATIONS))._replace(filled=filled)
        scale = _noise_scale(detector, event.depth, observed, simulated)[:, : theta.shape[1]]
        sample, loss = sampled(Prior.of(prior.parts), vector, evidence, scale, region)
        batch, electrons_of = sample.resampled(GROUP), jax.vmap(prior.electrons)
        proposed = batch, jnp.column_stack([batch[:, :2], electrons_of(batch)])
        return (sample, loss, electrons_of(sample.points)), proposed, evidence

    return in_turn_on_cpu(one)(given[0].own_detector(detector), electrons, *given)


_ACQUIRED = {name: partial(_acquired, name) for name in ("log-uniform", "log-normal", "poisson")}


def _noise_scale(detector: Detector, depth: Scalar, observed: PatternSummary, simulated: PatternSummary) -> Array:
    """Of the three summaries. A simulation that happens to be dimmer than the observation has a noisier position."""
    floor = observed.normal.with_model_errors(detector, depth)
    variance = observed.normal.xx + observed.normal.yy
    ratio = 1 + (observed.area / simulated.area - 1) * variance / (floor.xx + floor.yy)
    return jnp.where(
        np.array([[True, True, False]]) & (ratio > 0)[:, None], jnp.sqrt(jnp.clip(ratio, 0.1, 10))[:, None], 1
    )


def _concluded(
    detector: Detector, _: Scalar | None, given: tuple[Event, ImportanceSample, Array, Array]
) -> tuple[Answer, dict[str, Any]]:
    event, sample, least_loss, electrons = given
    posterior = concluded(sample, least_loss)
    position = {"samples": posterior.samples[:, :2], "weights": posterior.weights, "code": posterior.code}
    return answer_of(detector, event, posterior, electrons), position

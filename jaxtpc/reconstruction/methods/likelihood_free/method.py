"""BOLFI and ABC-PMC on the detector's simulator, many events at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.detector.simulation.sources import SIMULATORS
from jaxtpc.inference.abc import pmc
from jaxtpc.inference.bolfi.api import run, strategy_for
from jaxtpc.inference.discrepancies import bray_curtis, energy
from jaxtpc.inference.posterior import Posterior
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.problem import distance_of
from jaxtpc.inference.tracing import traced
from jaxtpc.io.columns import Fields
from jaxtpc.parallel.devices import in_turn_on_cpu, lapack_on_one_thread
from jaxtpc.parallel.events import Chunk
from jaxtpc.parallel.keys import philox_key
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Answer, Job
from jaxtpc.reconstruction.methods.likelihood_free.answer import answer_of
from jaxtpc.reconstruction.methods.likelihood_free.prior import EventPrior, event_prior
from jaxtpc.reconstruction.methods.likelihood_free.rounds import SIMULATIONS, compared, in_rounds
from jaxtpc.reconstruction.methods.summary.fit import Summariser, thorough_summaries, thorough_summary
from jaxtpc.reconstruction.methods.summary.learning import summariser_for
from jaxtpc.reconstruction.methods.summary.suspects import suspects
from jaxtpc.reconstruction.pattern.fit import best_position
from jaxtpc.reconstruction.screening.passes import screened

LEARNED = "mahalanobis", "scaled"
ABC = {"default": (10_000, 600), "paper": (200_000, None)}  # the most simulations, and the particles


@jax.tree_util.register_static
@dataclass(frozen=True)
class Settings:
    method: str
    preset: str
    discrepancy: str
    simulator: str
    charge_prior: str

    @staticmethod
    def of(job: Job, method: str, preset: str = "default", **given: str) -> "Settings":
        """What is not given follows the preset."""
        if preset == "paper":
            discrepancy, prior = "energy" if job.electrons is None else "bray-curtis", "log-normal"
        else:
            discrepancy, prior = "mahalanobis" if method == "bolfi" else "scaled", "log-uniform"
        return replace(Settings(method, preset, discrepancy, "areas", prior), **given)


def columns(job: Job, method: str, **options: str) -> Fields:
    """Posterior means, standard deviations and 95% HPD intervals, with the worst ESS and, for BOLFI, R-hat."""
    found, status = _run(job, Settings.of(job, method, **options), itemgetter(0))
    return found | {"status": status}


def posteriors(job: Job, method: str, **options: str) -> list[Posterior]:
    """The posteriors of (x, y) that `columns` summarises. BOLFI's evidence is over (x, y, electrons)."""
    found, _ = _run(job, Settings.of(job, method, **options), itemgetter(1))
    return [Posterior(**jax.tree.map(itemgetter(row), found)) for row in range(len(job.rows))]


bolfi, abc = partial(columns, method="bolfi"), partial(columns, method="abc")


def _pattern_and_energy(n_top: int, observed: Array, simulated: Array) -> Array:
    """The discrepancy of arXiv:1810.09930, Sec. 4.3: the energy distance alone knows nothing of position."""
    return bray_curtis(observed[:n_top], simulated[:n_top]) + energy(observed, simulated)


def _run(job: Job, settings: Settings, part: Callable[[Any], Any]) -> tuple[Any, np.ndarray]:
    """That `part` of the answers for the screened events, and each one's status."""
    summariser, suspect = None, None
    if settings.discrepancy in LEARNED:
        summariser = summariser_for(job, settings.simulator)
        summary = thorough_summaries(job.detector, summariser, job.events, job.rows)
        suspect = suspects(job, summariser.table, job.for_all_events(summary))
    job, status = screened(job, suspect)
    with lapack_on_one_thread():
        if summariser and (settings.method, settings.preset) == ("bolfi", "default"):
            return in_rounds(job, summariser, settings.simulator, settings.charge_prior, part), status
        model = settings, jax.random.key(job.seed), job.detector, summariser
        return job.run(_answer_and_position, Chunk(1), model, part=part), status


def _answer_and_position(
    model: tuple[Settings, Array, Detector, Summariser | None], electrons: Scalar | None, event: Event
) -> tuple[Answer, dict[str, Any]]:
    """The columns, and the fields of the `Posterior` of the position."""

    def one(
        key: Array, detector: Detector, summariser: Summariser | None, electrons: Scalar | None, event: Event
    ) -> tuple[Answer, dict[str, Any]]:
        s2 = best_position(detector, *event.seen_on_top(detector))
        prior = event_prior(detector, electrons, event, s2, settings.preset, settings.charge_prior)
        posterior = _posterior(
            jax.random.fold_in(philox_key(key), event.row), detector, summariser, event, prior, settings
        )
        position = {"samples": posterior.samples[:, :2], "weights": posterior.weights, "code": posterior.code}
        if (tried := posterior.evidence) is not None:
            theta = jnp.column_stack([tried.theta[:, :2], jax.vmap(prior.electrons)(tried.theta)])
            position["evidence"] = tried._replace(theta=theta)
        return answer_of(detector, event, posterior, jax.vmap(prior.electrons)(posterior.samples)), position

    settings, key, detector, summariser = model
    return (in_turn_on_cpu(one) if settings.method == "abc" else one)(key, detector, summariser, electrons, event)


def _posterior(
    key: Array, detector: Detector, summariser: Summariser | None, event: Event, prior: EventPrior, settings: Settings
) -> Posterior:
    live, top, simulate = event.seen_by(detector)[1] > 0, detector.tubes.n_top, SIMULATORS[settings.simulator]

    def summary(recorded: Array) -> Array:
        alike = event._replace(area=jnp.where(live, recorded, jnp.nan))
        area, _ = alike.seen_by(detector)
        if summariser is None:
            return area if settings.discrepancy == "energy" else area[:top]
        return compared(detector, thorough_summary(detector, summariser, alike), prior.infers_charge)

    def draw(key: Array, theta: Array) -> Array:
        return summary(
            simulate(key, detector, theta[0], theta[1], prior.electrons(theta), event.depth)["area_per_channel"]
        )

    observed, joined = summary(event.area), Prior.of(prior.parts)
    distance: Any = partial(_pattern_and_energy, top) if settings.discrepancy == "energy" else settings.discrepancy
    simulate_rows = traced(draw, key, joined.dim, (draw,))
    if settings.method == "abc":
        plan = pmc.Plan.of(settings.preset, *ABC[settings.preset])
        return pmc.run(key, pmc.Task(plan, joined, observed, distance_of(distance, "scaled")), simulate_rows)
    strategy = strategy_for(prior.parts, observed, distance, SIMULATIONS, "lcb", settings.preset)
    return run(key, replace(strategy, is_regular=True), simulate_rows)

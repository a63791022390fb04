"""BOLFI and ABC-PMC on the detector's simulator, many events at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.detector.simulation.sources import SIMULATORS
from jaxtpc.inference.abc import pmc
from jaxtpc.inference.bolfi.api import run, strategy_for
from jaxtpc.inference.discrepancies import bray_curtis, energy
from jaxtpc.inference.posterior import Posterior, Status
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.problem import distance_of
from jaxtpc.inference.tracing import traced
from jaxtpc.io.columns import Fields
from jaxtpc.parallel.devices import in_turn_on_cpu, lapack_on_one_thread
from jaxtpc.parallel.events import Chunk
from jaxtpc.parallel.keys import philox_key
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Answer, Job, interval
from jaxtpc.reconstruction.methods.likelihood_free.prior import EventPrior, event_prior
from jaxtpc.reconstruction.methods.summary.fit import Summariser, thorough_summary
from jaxtpc.reconstruction.methods.summary.learning import summariser_for

BOLFI_SIMULATIONS = 300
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

    @property
    def chunk(self) -> Chunk:
        return Chunk(8 if (self.method, self.preset, self.simulator) == ("bolfi", "default", "areas") else 1)


def columns(job: Job, method: str, **options: str) -> Fields:
    """Posterior means, standard deviations and 95% HPD intervals, with the worst ESS and, for chains, R-hat."""
    return _run(job, Settings.of(job, method, **options), itemgetter(0))


def posteriors(job: Job, method: str, **options: str) -> list[Posterior]:
    """The posteriors of (x, y) that `columns` summarises. BOLFI's evidence is over (x, y, electrons)."""
    found = _run(job, Settings.of(job, method, **options), itemgetter(1))
    return [Posterior(**jax.tree.map(itemgetter(row), found)) for row in range(len(job.rows))]


bolfi, abc = partial(columns, method="bolfi"), partial(columns, method="abc")


def _pattern_and_energy(n_top: int, observed: Array, simulated: Array) -> Array:
    """The discrepancy of arXiv:1810.09930, Sec. 4.3: the energy distance alone knows nothing of position."""
    return bray_curtis(observed[:n_top], simulated[:n_top]) + energy(observed, simulated)


def _run(job: Job, settings: Settings, part: Callable[[Any], Any]) -> Any:
    summariser = summariser_for(job, settings.simulator) if settings.discrepancy in LEARNED else None
    with lapack_on_one_thread():
        model = settings, jax.random.key(job.seed), job.detector, summariser
        return job.run(_answer_and_position, settings.chunk, model, part=part)


def _answer_and_position(
    model: tuple[Settings, Array, Detector, Summariser | None], electrons: Scalar | None, event: Event
) -> tuple[Answer, dict[str, Any]]:
    """The columns, and the fields of the `Posterior` of the position."""

    def one(
        key: Array, detector: Detector, summariser: Summariser | None, electrons: Scalar | None, event: Event
    ) -> tuple[Answer, dict[str, Any]]:
        prior = event_prior(detector, electrons, event, settings.preset, settings.charge_prior)
        posterior = _posterior(
            jax.random.fold_in(philox_key(key), event.row), detector, summariser, event, prior, settings
        )
        position = {"samples": posterior.samples[:, :2], "weights": posterior.weights, "code": posterior.code}
        if (tried := posterior.evidence) is not None:
            theta = jnp.column_stack([tried.theta[:, :2], jax.vmap(prior.electrons)(tried.theta)])
            position["evidence"] = tried._replace(theta=theta)
        return _answer(detector, event, prior, posterior), position

    settings, key, detector, summariser = model
    return (in_turn_on_cpu(one) if settings.method == "abc" else one)(key, detector, summariser, electrons, event)


def _posterior(
    key: Array, detector: Detector, summariser: Summariser | None, event: Event, prior: EventPrior, settings: Settings
) -> Posterior:
    live, top, simulate = event.seen_by(detector)[1] > 0, detector.tubes.n_top, SIMULATORS[settings.simulator]

    def summary(recorded: Array) -> Array:
        """If it is learned, the fitted position and the variance-stabilising root of the total area."""
        alike = event._replace(area=jnp.where(live, recorded, jnp.nan))
        area, _ = alike.seen_by(detector)
        if summariser is None:
            return area if settings.discrepancy == "energy" else area[:top]
        normal = thorough_summary(detector, summariser, alike).normal
        position = jnp.where(area[:top].sum() > 0, jnp.stack(normal[:2]), jnp.nan)
        return jnp.append(position, jnp.sqrt(area.sum())) if prior.infers_charge else position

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
    strategy = strategy_for(prior.parts, observed, distance, BOLFI_SIMULATIONS, "lcb", settings.preset)
    return run(key, replace(strategy, is_regular=True), simulate_rows)


def _answer(detector: Detector, event: Event, prior: EventPrior, posterior: Posterior) -> Answer:
    x, y = posterior.samples.T[:2]
    draws = [
        x,
        y,
        *jax.vmap(detector.to_s2, (0, 0, None))(x, y, event.depth),
        jax.vmap(prior.electrons)(posterior.samples),
        r := radius_of(x, y),
    ]
    derived = replace(posterior, samples=jnp.stack(draws, axis=1))
    mean, sd = derived.mean(), derived.sd()
    answer = {
        "xy_correlation": (posterior.weights * (x - mean[0]) * (y - mean[1])).sum() / (sd[0] * sd[1]),
        "p_fiducial": (posterior.weights * (r <= event.fiducial_radius)).sum() / posterior.weights.sum(),
        "ess": posterior.ess.min(),
        "out_of_reach": posterior.code == Status.OUT_OF_REACH,
    }
    for name, *values in zip(["x", "y", "x_s2", "y_s2", "electrons", "r"], mean, sd, *derived.hpd().T, strict=True):
        answer |= interval(name, *values)
    return answer if posterior.r_hat is None else answer | {"r_hat": posterior.r_hat.max()}

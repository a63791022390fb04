"""BOLFI on the detector's simulator, many events at a time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array
from scipy.stats import gaussian_kde

from jaxtpc import inference
from jaxtpc.detector import Detector
from jaxtpc.detector.optics import Scalar
from jaxtpc.detector.signal import simulate_one
from jaxtpc.inference.discrepancies import bray_curtis, energy
from jaxtpc.io.columns import Fields
from jaxtpc.reconstruction.charge import drift_variance, light_at
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Answer, Job, PosteriorMap, interval
from jaxtpc.reconstruction.pattern_fit import best_position

CHUNK = {"default": 8, "paper": 2}
PAPER_POSITION_SD = 15.0  # cm, Eq. 4.1
PAPER_ELECTRONS_SD = 5.0  # Eq. 4.3


def bolfi(job: Job, preset: str = "default", discrepancy: str | None = None) -> Fields:
    """Posterior means, standard deviations and 95% HPD intervals, with the chains' worst R-hat and ESS."""
    return _run(job, preset, discrepancy, lambda answer, samples: answer)


def bolfi_maps(job: Job, preset: str = "default", discrepancy: str | None = None) -> list[PosteriorMap]:
    """Kernel density estimates from the samples that `bolfi` summarises."""
    maps = []
    for samples in _run(job, preset, discrepancy, lambda answer, samples: samples):
        x, y = np.linspace(samples.min(axis=0), samples.max(axis=0), 40).T
        mesh = np.reshape(np.meshgrid(x, y, indexing="ij"), (2, -1))
        maps.append(PosteriorMap(x, y, gaussian_kde(samples.T)(mesh).reshape(len(x), len(y))))
    return maps


def _run(job: Job, preset: str, discrepancy: str | None, pick: Callable[[Answer, Array], Any]) -> Any:
    if discrepancy is None:
        discrepancy = "mahalanobis" if preset != "paper" else "energy" if job.electrons is None else "bray-curtis"
    key = jax.random.key(job.seed, impl="philox4x32")  # compiles a quarter faster than the default
    return job.run(lambda *inputs: pick(*_program(preset, discrepancy, key, *inputs)), CHUNK.get(preset, 1))


@partial(jax.jit, static_argnums=(0, 1))
def _program(
    preset: str, discrepancy: str, key: Array, detector: Detector, electrons: Scalar | None, events: Event
) -> tuple[Answer, Array]:
    def one(event: Event) -> tuple[Answer, Array]:
        posterior = _posterior(jax.random.fold_in(key, event.row), detector, electrons, event, preset, discrepancy)
        return _answer(detector, electrons, event, posterior), posterior.samples[:, :2]

    return jax.vmap(one)(events)


def _posterior(
    key: Array, detector: Detector, electrons: Scalar | None, event: Event, preset: str, discrepancy: str
) -> inference.Posterior:
    """Over (x, y), and the logarithm of the electrons unless they are given."""
    area, live = event.seen_by(detector)
    top = detector.tubes.n_top

    def simulator(key: Array, theta: Array) -> Array:
        charge = jnp.exp(theta[2]) if electrons is None else electrons
        return live * simulate_one(key, detector, theta[0], theta[1], charge, event.depth)["area_per_channel"]

    def fitted(area: Array) -> Array:
        """Nearly sufficient, and few: the pattern's best-fit position, and the total on a scale of even noise."""
        position = jnp.where(area[:top].sum() > 0, jnp.stack(best_position(detector, area[:top], live[:top])), jnp.nan)
        return jnp.append(position, jnp.sqrt(area.sum())) if electrons is None else position

    def with_energy(observed: Array, simulated: Array) -> Array:  # Sec. 4.3: alone it knows nothing of position
        return bray_curtis(observed[:top], simulated[:top]) + energy(observed, simulated)

    run = partial(inference.bolfi, key, simulator, _prior(detector, electrons, event, preset), area, preset=preset)
    if discrepancy == "energy":
        return run(discrepancy=with_energy)
    return run(summary=fitted if discrepancy == "mahalanobis" else lambda area: area[:top], discrepancy=discrepancy)


def _prior(detector: Detector, electrons: Scalar | None, event: Event, preset: str) -> list[dist.Distribution]:
    x, y = best_position(detector, *event.seen_on_top(detector))
    if preset == "paper":
        position = inference.DiscNormal(jnp.stack([x, y]), PAPER_POSITION_SD, detector.radius)
    else:
        position = inference.DiscNormal(jnp.zeros(2), jnp.inf, detector.radius)
    if electrons is not None:
        return [position]
    light = light_at(detector, event, x, y)
    estimate = light.photons / detector.photons_from_depth(x, y, event.depth)
    if preset == "paper":
        variance = jnp.log1p((PAPER_ELECTRONS_SD / estimate) ** 2)
        return [position, dist.Normal(jnp.log(estimate) - variance / 2, jnp.sqrt(variance))]
    # Log-uniform, cut off only where the likelihood has long vanished.
    reach = jnp.minimum(
        0.1 + 6 * jnp.sqrt(light.relative_variance + drift_variance(detector, estimate, event.depth)), 3
    )
    return [position, dist.Uniform(jnp.log(estimate) - reach, jnp.log(estimate) + reach)]


def _answer(detector: Detector, electrons: Scalar | None, event: Event, posterior: inference.Posterior) -> Answer:
    x, y, *log_electrons = posterior.samples.T
    draws = [x, y, *jax.vmap(detector.to_s2, (0, 0, None))(x, y, event.depth), *map(jnp.exp, log_electrons)]
    derived = replace(posterior, samples=jnp.stack(draws, axis=1))
    mean, sd = derived.mean(), derived.sd()
    answer = {} if electrons is None else interval("electrons", electrons, 0 * electrons, electrons, electrons)
    for name, *values in zip(["x", "y", "x_s2", "y_s2", "electrons"], mean, sd, *derived.hpd().T, strict=False):
        answer |= interval(name, *values)
    correlation = (posterior.weights * (x - mean[0]) * (y - mean[1])).sum() / (sd[0] * sd[1])
    return answer | {"xy_correlation": correlation, "r_hat": posterior.r_hat.max(), "ess": posterior.ess.min()}

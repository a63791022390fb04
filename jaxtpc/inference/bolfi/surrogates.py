"""GP surrogates of the discrepancy, which are cheap to evaluate at any parameters.

Each can `predict` the discrepancy, and turn a value of it into an `energy` for drawing new parameters. The first two
work in standardised units, and can treat one of their own simulations as the observation. That is how `calibration`
finds the power that makes their loss a negative log-likelihood.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.inference.bolfi.counts import Counts
from jaxtpc.inference.bolfi.gp import GP
from jaxtpc.inference.discrepancies import Discrepancy, distances
from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.linear import inverse_factor, product, slopes

type Conditioner = Callable[[Array, Array], GP]
"""Gives the GP for standardised parameters and values."""
type Prediction = tuple[Array, Array, Array]
"""A discrepancy's mean, the variance of that mean, and the variance of the simulator's noise."""

ACQUISITION_WIDTH = 2.0  # posterior widths over which new simulations are scattered: enough to measure slopes


class Standardiser(NamedTuple):
    """The map (values - centre) / scale, to zero mean and unit variance."""

    centre: Array
    scale: Array

    @staticmethod
    def of(evidence: Evidence, values: Array) -> "Standardiser":
        centre, sd = evidence.moments(values)
        return Standardiser(centre, jnp.where(sd > 0, sd, 1))

    def __call__(self, values: Array) -> Array:
        return (values - jnp.broadcast_to(self.centre, values.shape)) / jnp.broadcast_to(self.scale, values.shape)


class SummaryModel(NamedTuple):
    """The default: a linear trend plus a GP for the mean of each summary, and from it the Mahalanobis distance
    to the observation, under the covariance of the simulator's noise near the best fit.

    Summaries stay smooth where a distance has a sharp minimum, so this finds a posterior of any width.
    """

    gp: GP
    standardise: Standardiser
    trend: Float[Array, "dim summaries"]
    scale: Float[Array, " summaries"]
    whitener: Float[Array, "summaries summaries"]
    observed: Float[Array, " summaries"]
    summaries: Float[Array, "capacity summaries"]
    noise: Float[Array, "capacity summaries"]
    noise_scale: Float[Array, "capacity summaries"]
    counts: Counts
    near: Float[Array, " capacity"]

    @staticmethod
    def learn(evidence: Evidence, observed: Array, conditioner: Conditioner) -> "SummaryModel":
        standardise, standardise_summary = (
            Standardiser.of(evidence, field) for field in (evidence.theta, evidence.summary)
        )
        x, y = (
            jnp.where(evidence.used[:, None], field, 0)
            for field in (standardise(evidence.theta), standardise_summary(evidence.summary))
        )
        varies = (y != 0).any(axis=0)
        observed = jnp.where(varies, standardise_summary(observed), 0)
        trend = slopes(x, y)
        rest = y - product(x, trend)
        scale = jnp.sqrt(evidence.average(rest**2)) + 1e-6
        gp = conditioner(x, rest / scale[None])

        noise = gp.left_out_residuals() * scale[None]
        rough_variance = evidence.average(noise**2) + 1e-12
        distance = ((y - noise - observed[None]) ** 2 / rough_variance[None]).sum(axis=1)
        near = _nearest(evidence, distance, share=0.5)
        noise_scale = _noise_scale(x, noise, near, nearest=_nearest(evidence, distance, share=0.05))
        counts = Counts(evidence.is_count & varies, *standardise_summary)
        noise_scale = jnp.where(counts.which[None], jax.vmap(counts.noise)(y - noise), noise_scale)
        noise /= noise_scale
        whitener = _whitener(noise, near, floor=counts.least_noise)
        return SummaryModel(gp, standardise, trend, scale, whitener, observed, y, noise, noise_scale, counts, near)

    def loss(self, theta: Array) -> Array:
        """Half the squared Mahalanobis distance, (μ(θ) - s)ᵀ Σ⁻¹ (μ(θ) - s) / 2, from the observed summaries s."""
        return (self._whitened_residual(theta) ** 2).sum() / 2

    def predict(self, theta: Array) -> Prediction:
        """Of the Mahalanobis distance."""
        in_noise_units = ((self.whitener * self.scale[None]) ** 2).sum(axis=0).mean()
        return jnp.sqrt(2 * self.loss(theta)), in_noise_units * self.gp.variance(self.standardise(theta)), jnp.ones(())

    def energy(self, distance: Array) -> Array:
        return (jnp.maximum(distance, 0) / ACQUISITION_WIDTH) ** 2 / 2

    def leave_one_out_loss(self, index: Array) -> Callable[[Array], Array]:
        """The loss with simulation `index` as the observation, left out of the GP and of the covariance."""
        whitener = self.whitener / self.noise_scale[index][None]
        held_out = self._replace(gp=self.gp.without(index), observed=self.summaries[index], whitener=whitener)
        held_out = held_out._replace(counts=self.counts._replace(which=jnp.zeros_like(self.counts.which)))
        own = product(self.whitener, self.noise[index]) * jnp.sqrt(
            self.near[index] * (1 - _shrinkage(self.noise, self.near))
        )

        def loss(theta: Array) -> Array:  # Sherman-Morrison takes its own noise out of the covariance
            residual = held_out._whitened_residual(theta)
            return ((residual**2).sum() + (residual * own).sum() ** 2 / jnp.maximum(1 - (own**2).sum(), 0.05)) / 2

        return loss

    def _whitened_residual(self, theta: Array) -> Array:
        x = self.standardise(theta)
        mean = product(x, self.trend) + self.scale * self.gp.mean(x)
        return product(self.whitener, self.counts.residual(mean, self.observed))


class DiscrepancyModel(NamedTuple):
    """Classical BOLFI, for a given discrepancy: a GP for its logarithm. The loss is the discrepancy squared."""

    gp: GP
    standardise: Standardiser
    standardise_log: Standardiser
    evidence: Evidence
    discrepancy: Discrepancy
    near: Float[Array, " capacity"]

    @staticmethod
    def learn(evidence: Evidence, conditioner: Conditioner, discrepancy: Discrepancy) -> "DiscrepancyModel":
        logs = log_discrepancies(evidence)
        standardise, standardise_log = Standardiser.of(evidence, evidence.theta), Standardiser.of(evidence, logs)
        gp = conditioner(standardise(evidence.theta), standardise_log(logs))
        near = _nearest(evidence, (standardise_log(logs) - gp.left_out_residuals())[:, 0], share=0.2)
        return DiscrepancyModel(gp, standardise, standardise_log, evidence, jax.tree_util.Partial(discrepancy), near)

    def loss(self, theta: Array) -> Array:
        return jnp.exp(2 * self.standardise_log.scale * self.gp.mean(self.standardise(theta)))[0]

    def predict(self, theta: Array) -> Prediction:
        """Of the standardised logarithm of the discrepancy."""
        return PlainModel(self.gp).predict(self.standardise(theta))

    def energy(self, log: Array) -> Array:
        """The temperature spreads new parameters over the region where the mean is within noise of its minimum."""
        # Far out, the logarithm of a distance rises so slowly that a higher temperature would not confine them.
        confining = 1 / ((len(self.standardise.scale) + 2) * self.standardise_log.scale[0])
        return log / jnp.minimum(ACQUISITION_WIDTH * jnp.sqrt(self.gp.kernel.noise_variance), confining)

    def leave_one_out_loss(self, index: Array) -> Callable[[Array], Array]:
        """The loss with simulation `index` as the observation, left out of the GP."""
        from_it = distances(self.discrepancy, self.evidence.summary[index], self.evidence.summary)
        logs = log_discrepancies(self.evidence._replace(discrepancy=from_it))
        return self._replace(gp=self.gp.observing(self.standardise_log(logs)).without(index)).loss


class PlainModel(NamedTuple):
    """The paper's: a GP for the logarithm of the discrepancy, in the parameters' own units."""

    gp: GP

    def predict(self, theta: Array) -> Prediction:
        return self.gp.mean(theta)[0], self.gp.variance(theta), self.gp.kernel.noise_variance

    def energy(self, log: Array) -> Array:
        """Only its minimum matters."""
        return log


def log_discrepancies(evidence: Evidence) -> Float[Array, "capacity 1"]:
    """Counts can match exactly; a discrepancy of 0 is taken as half the least other one."""
    values = evidence.discrepancy[:, None]
    positive = evidence.used[:, None] & (values > 0)
    return jnp.log(jnp.where(positive, values, jnp.where(positive, values, 1e30).min() / 2))


def _nearest(evidence: Evidence, distance: Array, share: float) -> Array:
    """Equal weights on the `share` of the simulations whose predicted distance is least."""
    distance = jnp.where(evidence.used, distance, jnp.inf)
    chosen = evidence.used & (distance <= jnp.sort(distance)[(share * evidence.used.sum(dtype=float)).astype(int)])
    return chosen.astype(float) / chosen.sum(dtype=float)


def _noise_scale(x: Array, noise: Array, near: Array, nearest: Array) -> Array:
    """The scale of each simulation's noise, relative to that at the best fit: log-linear in the parameters."""
    centred = x - product(near, x)[None]
    size = jnp.log(abs(noise) + 0.1 * product(near, abs(noise))[None] + 1e-20)
    root = jnp.sqrt(near)[:, None]
    growth = slopes(root * centred, root * (size - product(near, size)[None]))
    return jnp.exp(jnp.clip(product(x - product(nearest, x)[None], growth), -3, 3))


def _shrinkage(noise: Array, weights: Array) -> Array:
    """The intensity λ in (1 - λ) R + λ I, for a correlation matrix R: high with many summaries and few samples."""
    return jnp.clip((noise.shape[1] * (weights**2).sum()) ** 2, 1e-4, 0.9)


def _whitener(noise: Array, weights: Array, floor: Array) -> Array:
    """The inverse Cholesky factor of the weighted covariance, with no standard deviation under its `floor`."""
    sd = jnp.sqrt((weights[:, None] * noise**2).sum(axis=0)) + 1e-6
    unit, identity, shrinkage = noise / sd[None], jnp.eye(noise.shape[1]), _shrinkage(noise, weights)
    correlation = (1 - shrinkage) * product(unit.T, weights[:, None] * unit) + shrinkage * identity
    return inverse_factor(correlation) / jnp.maximum(sd, floor)[None]

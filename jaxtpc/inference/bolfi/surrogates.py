"""GP surrogates of the discrepancy, which are cheap to evaluate at any parameters.

Each can `predict` the discrepancy, and turn a value of it into an `energy` for drawing new parameters. The first, like
the default `SummaryModel`, can treat one of its own simulations as the observation. That is how `calibration` finds
the power that makes its loss a negative log-likelihood, and tests it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.inference.bolfi.basis import Standardiser
from jaxtpc.inference.bolfi.gp import GP
from jaxtpc.inference.discrepancies import Discrepancy, distances
from jaxtpc.inference.evidence import Evidence

type Conditioner = Callable[[Array, Array], GP]
"""Gives the GP for standardised parameters and values."""
type Prediction = tuple[Array, Array, Array]
"""A discrepancy's mean, the variance of that mean, and the variance of the simulator's noise."""

ACQUISITION_WIDTH = 2.0  # posterior widths over which new simulations are scattered: enough to measure slopes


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
        near = nearest(evidence, (standardise_log(logs) - gp.left_out_residuals())[:, 0], share=0.2)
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


def acquisition_energy(distance: Array) -> Array:
    """For a distance in units of the noise."""
    return (jnp.maximum(distance, 0) / ACQUISITION_WIDTH) ** 2 / 2


def log_discrepancies(evidence: Evidence) -> Float[Array, "capacity 1"]:
    """Counts can match exactly; a discrepancy of 0 is taken as half the least other one."""
    values = evidence.discrepancy[:, None]
    positive = evidence.used[:, None] & (values > 0)
    return jnp.log(jnp.where(positive, values, jnp.where(positive, values, 1e30).min() / 2))


def nearest(evidence: Evidence, distance: Array, share: float) -> Array:
    """Equal weights on the `share` of the simulations whose predicted distance is least."""
    distance = jnp.where(evidence.used, distance, jnp.inf)
    chosen = evidence.used & (distance <= jnp.sort(distance)[(share * evidence.used.sum(dtype=float)).astype(int)])
    return chosen.astype(float) / chosen.sum(dtype=float)

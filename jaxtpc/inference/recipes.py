"""The two presets of BOLFI: how each learns from the evidence, proposes parameters and forms a likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array

from jaxtpc.inference import gp, hmc
from jaxtpc.inference.annealing import anneal
from jaxtpc.inference.calibration import likelihood_power
from jaxtpc.inference.discrepancies import Discrepancy
from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.surrogates import Conditioner, DiscrepancyModel, SummaryModel, log_discrepancies

ROUNDS = 6  # the first, a sixth of the simulations, comes from the prior


@dataclass(frozen=True)
class Recipe:
    prior: Prior
    observed: Array
    discrepancy: Discrepancy | None
    max_simulations: int

    @property
    def initial(self) -> int:
        return self.max_simulations // ROUNDS

    def exploration(self, step: Array) -> Array:
        """β of the lower confidence bound μ - √(β v), at acquisition 1, 2, ..."""
        return 2 * ((2 * self.prior.dim + 2) * jnp.log(step) + np.log(np.pi**2 / 0.3))


class Calibrated(Recipe):
    """The default. Five batches are drawn around the least lower confidence bound; until the last, the GP sees
    only a thinned copy of the evidence. The likelihood's width is calibrated on the simulations."""

    sampler: ClassVar = hmc.SHORT_HMC

    @property
    def batch(self) -> int:
        return self.initial

    def start(self) -> gp.Fitter:
        return gp.start_fit(gp.Kernel(jnp.zeros(self.prior.dim), jnp.zeros(()), jnp.zeros(()), jnp.full((), -2.0)))

    def learn(self, fitter: gp.Fitter, evidence: Evidence) -> tuple[gp.Fitter, SummaryModel | DiscrepancyModel]:
        evidence = evidence.thinned(max(32 * (self.prior.dim + 1), self.max_simulations // 4))

        def conditioner(points: Array, values: Array) -> gp.GP:
            nonlocal fitter
            fitter = gp.fit(fitter, points, values, evidence.used, _broad_prior, steps=12)
            return gp.condition(fitter.kernel, points, values, evidence.used)

        model = self._model(evidence, conditioner)
        return fitter, model

    def propose(self, key: Array, model: SummaryModel | DiscrepancyModel, evidence: Evidence) -> Array:
        exploration = self.exploration(evidence.filled // self.batch)
        count = max(self.batch, 16 * self.prior.dim, 48)
        theta, _ = anneal(key, lambda theta: model.lower_bound(theta, exploration), self.prior, evidence, count)
        return theta[np.arange(self.batch) * count // self.batch]

    def misfit(
        self, key: Array, thinned: SummaryModel | DiscrepancyModel, evidence: Evidence
    ) -> Callable[[Array], Array]:
        model = self._model(evidence, lambda x, y: gp.condition(thinned.gp.kernel, x, y, evidence.used))
        power = likelihood_power(model, evidence)
        return lambda theta: power * model.misfit(theta)

    def _model(self, evidence: Evidence, conditioner: Conditioner) -> SummaryModel | DiscrepancyModel:
        if self.discrepancy is None:
            return SummaryModel.learn(evidence, self.observed, conditioner)
        return DiscrepancyModel.learn(evidence, self.observed, conditioner, self.discrepancy)


class Paper(Recipe):
    """Table 2 of arXiv:1810.09930 with ELFI's defaults, in the parameters' own units: one point at a time, and a
    warm-started refit after each. Its intervals are too wide."""

    sampler: ClassVar = hmc.ELFI_NUTS
    batch: ClassVar = 1
    acquisition_variance: ClassVar = 5.0

    def start(self) -> gp.Fitter:
        return gp.start_fit(gp.Kernel(jnp.zeros(1), jnp.zeros(()), jnp.zeros(()), jnp.full((), -4.0)))

    def learn(self, fitter: gp.Fitter, evidence: Evidence) -> tuple[gp.Fitter, gp.GP]:
        assert self.discrepancy is not None
        logs = log_discrepancies(evidence, self.observed, self.discrepancy)
        length, amplitude = jnp.ptp(evidence.theta[: self.initial]) / 3, (logs[: self.initial].max() / 3) ** 2

        def log_prior(kernel: gp.Kernel) -> Array:  # Gamma distributions whose variance equals their mean
            pairs = ((kernel.lengthscale[0], length), (kernel.amplitude, amplitude), (kernel.bias, amplitude / 4))
            return jnp.stack([mean * log - jnp.exp(log) for log, mean in pairs]).sum()

        steps = jnp.where(evidence.filled == self.initial, 40, 2)
        fitter = gp.fit(fitter, evidence.theta, logs, evidence.used, log_prior, steps)
        return fitter, gp.condition(fitter.kernel, evidence.theta, logs, evidence.used)

    def propose(self, key: Array, model: gp.GP, evidence: Evidence) -> Array:
        search_key, noise_key = jax.random.split(key)
        exploration = self.exploration(evidence.filled - self.initial + 1)
        best = self._minimum(
            search_key, lambda x: model.mean(x)[0] - jnp.sqrt(exploration * model.variance(x)), model, evidence
        )
        # The first of several noisy copies that lies in the support; failing all, the minimum itself.
        noise = self.acquisition_variance**0.5 * jax.random.normal(noise_key, (32, self.prior.dim)).at[-1].set(0)
        copies = best[None] + noise
        return copies[jnp.isfinite(jax.vmap(self.prior.log_prob)(copies)).argmax()][None]

    def misfit(self, key: Array, model: gp.GP, evidence: Evidence) -> Callable[[Array], Array]:
        least = model.mean(self._minimum(key, lambda x: model.mean(x)[0], model, evidence))[0]
        noise = model.kernel.noise_variance
        return lambda x: -norm.logcdf((least - model.mean(x)[0]) / jnp.sqrt(model.variance(x) + noise))

    def _minimum(self, key: Array, function: Callable[[Array], Array], model: gp.GP, evidence: Evidence) -> Array:
        sharpness = 20 / jnp.sqrt(model.kernel.noise_variance)
        theta, energy = anneal(key, lambda x: sharpness * function(x), self.prior, evidence, 32)
        return theta[energy.argmin()]


PRESETS: dict[str, type[Calibrated] | type[Paper]] = {"default": Calibrated, "paper": Paper}


def _broad_prior(kernel: gp.Kernel) -> Array:
    """Log-normal, in standardised units."""
    return (
        -((kernel.lengthscale**2).sum() + (kernel.amplitude**2 + kernel.bias**2) / 4 + (kernel.noise + 2) ** 2 / 16) / 2
    )

"""The two presets of BOLFI: how each learns from the evidence, proposes parameters and forms a likelihood."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array

from jaxtpc.inference.bolfi import gp, hmc
from jaxtpc.inference.bolfi.acquisition import ACQUISITIONS, Energy
from jaxtpc.inference.bolfi.calibration import likelihood_power, undercovers
from jaxtpc.inference.bolfi.matches import with_matches
from jaxtpc.inference.bolfi.surrogates import DiscrepancyModel, PlainModel, log_discrepancies
from jaxtpc.inference.bolfi.synthetic import SummaryModel
from jaxtpc.inference.bolfi.tempering import tempered_smc
from jaxtpc.inference.discrepancies import Discrepancy, distances
from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.priors import Prior

ROUNDS = 6  # the first, a sixth of the simulations, comes from the prior


@dataclass(frozen=True)
class Strategy(ABC):
    """An inference problem with the steps that solve it. With no `discrepancy`, the summaries themselves are modelled.

    A simulator `is_regular` if its summaries are continuous and it hardly ever fails. That skips the models of exact
    matches and of failures.
    """

    prior: Prior
    observed: Array
    discrepancy: Discrepancy | None
    max_simulations: int
    acquisition: str
    is_regular: bool = False
    sampler: ClassVar[hmc.Sampler]

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(
            cls, ["prior", "observed"], ["discrepancy", "max_simulations", "acquisition", "is_regular"]
        )

    @property
    def initial(self) -> int:
        return self.max_simulations // ROUNDS

    @property
    def fewest(self) -> int:
        """A posterior needs more successful simulations than this."""
        return 2 * (self.prior.dim + 3)

    def evidence_of(self, theta: Array, summaries: Array) -> Evidence:
        found = distances(self.discrepancy, self.observed, summaries) if self.discrepancy else jnp.zeros(len(theta))
        return Evidence.of(theta, summaries, found)

    @property
    @abstractmethod
    def batch(self) -> int:
        """Simulations in a step."""

    @abstractmethod
    def start(self) -> gp.Fitter:
        """The first guess of the GP's hyperparameters."""

    @abstractmethod
    def learn(self, fitter: gp.Fitter, evidence: Evidence, cold: Array | bool = False) -> tuple[gp.Fitter, Any]:
        """Better hyperparameters, and the surrogate that they give. A `cold` start takes more steps."""

    @abstractmethod
    def propose(self, key: Array, model: Any, evidence: Evidence, penalty: Energy) -> Array:
        """The next batch of parameters. The `penalty` adds to the acquisition rule's energy."""

    @abstractmethod
    def neg_log_likelihood(self, key: Array, model: Any, evidence: Evidence) -> tuple[Energy, Array | bool]:
        """The negative log-likelihood, and whether it fails on simulations that are left out of it."""


class CalibratedStrategy(Strategy):
    """The default. Five batches are drawn from the acquisition rule; the GP's kernel is
    fitted to a thinned copy of the evidence. The likelihood's width is calibrated on the simulations."""

    sampler: ClassVar = hmc.SHORT_HMC

    @property
    def batch(self) -> int:
        return self.initial

    def start(self) -> gp.Fitter:
        return gp.start_fit(
            gp.Kernel(jnp.zeros(self.prior.dim), jnp.zeros(()), jnp.zeros(()), jnp.full((), -2.0, float))
        )

    def learn(
        self, fitter: gp.Fitter, evidence: Evidence, cold: Array | bool = False
    ) -> tuple[gp.Fitter, SummaryModel | DiscrepancyModel]:
        thinned = evidence.thinned(max(32 * (self.prior.dim + 1), self.max_simulations // 4))

        def conditioner(points: Array, values: Array) -> gp.GP:
            nonlocal fitter
            fitter, process = gp.fit(fitter, points, values, thinned.used, _broad_prior, steps=jnp.where(cold, 40, 13))
            return process

        model: SummaryModel | DiscrepancyModel
        if self.discrepancy is None:
            model = SummaryModel.learn(evidence, thinned, self.observed, conditioner)
        else:
            model = DiscrepancyModel.learn(thinned, conditioner, self.discrepancy)
        return fitter, model

    def propose(self, key: Array, model: SummaryModel | DiscrepancyModel, evidence: Evidence, penalty: Energy) -> Array:
        rule = ACQUISITIONS[self.acquisition](model, evidence, evidence.filled // self.batch)

        def energy(theta: Array) -> Array:
            return jnp.where(evidence.used.sum() >= self.fewest // 2, rule(theta), 0) + penalty(theta)

        count = max(self.batch, 16 * self.prior.dim, 48)
        theta, _ = tempered_smc(key, self.prior.on_integers(energy), self.prior, evidence, count)
        return theta[np.arange(self.batch) * count // self.batch]

    def neg_log_likelihood(
        self, key: Array, model: SummaryModel | DiscrepancyModel, evidence: Evidence
    ) -> tuple[Energy, Array]:
        """The surrogate's loss on all the evidence, times its `likelihood_power`."""
        if isinstance(model, DiscrepancyModel):
            model = DiscrepancyModel.learn(
                evidence, partial(gp.condition, model.gp.kernel, used=evidence.used), model.discrepancy
            )
        power = likelihood_power(model, evidence)
        fails = undercovers(model, evidence, power)

        def neg_log_likelihood(theta: Array) -> Array:
            return power * model.loss(theta)

        if self.is_regular:
            return neg_log_likelihood, fails
        either, by_matches = with_matches(neg_log_likelihood, evidence, self.observed)
        return either, fails & ~by_matches


class PaperStrategy(Strategy):
    """Table 2 of arXiv:1810.09930 with ELFI's defaults, in the parameters' own units: one point at a time, and a
    warm-started step of the refit after each. Its intervals are too wide."""

    sampler: ClassVar = hmc.ELFI_NUTS
    acquisition_variance: ClassVar = 5.0

    @property
    def batch(self) -> int:
        return 1

    def start(self) -> gp.Fitter:
        return gp.start_fit(gp.Kernel(jnp.zeros(1), jnp.zeros(()), jnp.zeros(()), jnp.full((), -4.0, float)))

    def learn(self, fitter: gp.Fitter, evidence: Evidence, cold: Array | bool = False) -> tuple[gp.Fitter, PlainModel]:
        logs = log_discrepancies(evidence)
        length, amplitude = jnp.ptp(evidence.theta[: self.initial]) / 3, (logs[: self.initial].max() / 3) ** 2

        def log_prior(kernel: gp.Kernel) -> Array:  # Gamma distributions whose variance equals their mean
            pairs = ((kernel.lengthscale[0], length), (kernel.amplitude, amplitude), (kernel.bias, amplitude / 4))
            return jnp.stack([mean * log - jnp.exp(log) for log, mean in pairs]).sum()

        steps = jnp.where((evidence.filled == self.initial) | cold, 40, 1)
        fitter, process = gp.fit(fitter, evidence.theta, logs, evidence.used, log_prior, steps)
        return fitter, PlainModel(process)

    def propose(self, key: Array, model: PlainModel, evidence: Evidence, penalty: Energy) -> Array:
        search_key, noise_key = jax.random.split(key)
        energy = ACQUISITIONS[self.acquisition](model, evidence, evidence.filled - self.initial + 1)
        best = self._minimum(search_key, lambda theta: energy(theta) + penalty(theta), model, evidence)
        # The first of several noisy copies that lies in the support; failing all, the minimum itself.
        noise = self.acquisition_variance**0.5 * jax.random.normal(noise_key, (32, self.prior.dim)).at[-1].set(0)
        copies = best[None] + noise
        return copies[jnp.isfinite(jax.vmap(self.prior.log_prob)(copies)).argmax()][None]

    def neg_log_likelihood(self, key: Array, model: PlainModel, evidence: Evidence) -> tuple[Energy, bool]:
        """-log Φ((h - μ) / √(v + σ²)), for the GP's mean μ, variance v and noise σ², with h the minimum of μ."""
        least = model.gp.mean(self._minimum(key, lambda x: model.gp.mean(x)[0], model, evidence))[0]

        def neg_log_likelihood(theta: Array) -> Array:
            mean, variance, noise = model.predict(theta)
            return -norm.logcdf((least - mean) / jnp.sqrt(variance + noise))

        return neg_log_likelihood, False

    def _minimum(self, key: Array, energy: Energy, model: PlainModel, evidence: Evidence) -> Array:
        """Random search: the best of points from the prior and the evidence, refined within shrinking radii."""

        def best(points: Array) -> Array:
            inside = jnp.isfinite(jax.vmap(self.prior.log_prob)(points))
            return points[jnp.where(inside, jax.vmap(energy)(points), jnp.inf).argmin()]

        start_key, step_key = jax.random.split(key)
        start = best(jnp.concatenate([self.prior.sample(start_key, 96), evidence.latest(32).theta]))
        search_radii = jnp.exp(model.gp.kernel.lengthscale) * 0.4 ** np.arange(1, 6)
        steps = search_radii[:, None, None] * jax.random.normal(
            step_key, (len(search_radii), 8 * len(start), len(start))
        )
        return jax.lax.scan(lambda point, steps: (best(point[None] + steps.at[0].set(0)), None), start, steps)[0]


PRESETS: dict[str, type[Strategy]] = {"default": CalibratedStrategy, "paper": PaperStrategy}


def _broad_prior(kernel: gp.Kernel) -> Array:
    """Log-normal, in standardised units."""
    return (
        -((kernel.lengthscale**2).sum() + (kernel.amplitude**2 + kernel.bias**2) / 4 + (kernel.noise + 2) ** 2 / 16) / 2
    )

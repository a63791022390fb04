"""The two presets of BOLFI: how each learns from the evidence, proposes parameters and forms a likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array

from jaxtpc.inference.bolfi import gp, hmc
from jaxtpc.inference.bolfi.acquisition import ACQUISITIONS, Energy
from jaxtpc.inference.bolfi.calibration import likelihood_power
from jaxtpc.inference.bolfi.counts import with_matches
from jaxtpc.inference.bolfi.surrogates import Conditioner, DiscrepancyModel, PlainModel, SummaryModel, log_discrepancies
from jaxtpc.inference.bolfi.tempering import tempered_smc
from jaxtpc.inference.discrepancies import Discrepancy, distances
from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.priors import Prior

ROUNDS = 6  # the first, a sixth of the simulations, comes from the prior


@dataclass(frozen=True)
class Strategy(ABC):
    """An inference problem with the steps that solve it. With no `discrepancy`, the summaries themselves are modelled.

    Set `may_match` to False if no simulation can equal the observation exactly, to skip the model of exact matches.
    """

    prior: Prior
    observed: Array
    discrepancy: Discrepancy | None
    max_simulations: int
    acquisition: str
    may_match: bool = True
    sampler: ClassVar[hmc.Sampler]

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(
            cls, ["prior", "observed"], ["discrepancy", "max_simulations", "acquisition", "may_match"]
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

    def fitted(self, evidence: Evidence) -> tuple[gp.Fitter, Any]:
        """What `learn` gives from this evidence alone."""
        return self.learn(self.start(), evidence, cold=True)

    @property
    @abstractmethod
    def batch(self) -> int:
        """Simulations in a step."""

    @abstractmethod
    def start(self) -> gp.Fitter:
        """The first guess of the GP's hyperparameters."""

    @abstractmethod
    def learn(self, fitter: gp.Fitter, evidence: Evidence, cold: bool = False) -> tuple[gp.Fitter, Any]:
        """Better hyperparameters, and the surrogate that they give. A `cold` start takes more steps."""

    @abstractmethod
    def propose(self, key: Array, model: Any, evidence: Evidence) -> Array:
        """The next batch of parameters."""

    @abstractmethod
    def neg_log_likelihood(self, key: Array, model: Any, evidence: Evidence) -> Callable[[Array], Array]:
        """The negative log-likelihood."""


class CalibratedStrategy(Strategy):
    """The default. Five batches are drawn from the acquisition rule; until the last, the GP sees
    only a thinned copy of the evidence. The likelihood's width is calibrated on the simulations."""

    sampler: ClassVar = hmc.SHORT_HMC

    @property
    def batch(self) -> int:
        return self.initial

    def start(self) -> gp.Fitter:
        return gp.start_fit(gp.Kernel(jnp.zeros(self.prior.dim), jnp.zeros(()), jnp.zeros(()), jnp.full((), -2.0)))

    def learn(
        self, fitter: gp.Fitter, evidence: Evidence, cold: bool = False
    ) -> tuple[gp.Fitter, SummaryModel | DiscrepancyModel]:
        evidence = evidence.thinned(max(32 * (self.prior.dim + 1), self.max_simulations // 4))

        def conditioner(points: Array, values: Array) -> gp.GP:
            nonlocal fitter
            fitter, process = gp.fit(fitter, points, values, evidence.used, _broad_prior, steps=40 if cold else 13)
            return process

        model = self._model(evidence, conditioner)
        return fitter, model

    def propose(self, key: Array, model: SummaryModel | DiscrepancyModel, evidence: Evidence) -> Array:
        energy = ACQUISITIONS[self.acquisition](model, evidence, evidence.filled // self.batch)
        count = max(self.batch, 16 * self.prior.dim, 48)
        theta, _ = tempered_smc(key, self.prior.on_integers(energy), self.prior, evidence, count)
        return theta[np.arange(self.batch) * count // self.batch]

    def neg_log_likelihood(
        self, key: Array, thinned: SummaryModel | DiscrepancyModel, evidence: Evidence
    ) -> Callable[[Array], Array]:
        """The surrogate's loss on all the evidence, times its `likelihood_power`."""
        model = self._model(evidence, lambda x, y: gp.condition(thinned.gp.kernel, x, y, evidence.used))
        power = likelihood_power(model, evidence)

        def neg_log_likelihood(theta: Array) -> Array:
            return power * model.loss(theta)

        return with_matches(neg_log_likelihood, evidence, self.observed) if self.may_match else neg_log_likelihood

    def _model(self, evidence: Evidence, conditioner: Conditioner) -> SummaryModel | DiscrepancyModel:
        if self.discrepancy is None:
            return SummaryModel.learn(evidence, self.observed, conditioner)
        return DiscrepancyModel.learn(evidence, conditioner, self.discrepancy)


class PaperStrategy(Strategy):
    """Table 2 of arXiv:1810.09930 with ELFI's defaults, in the parameters' own units: one point at a time, and a
    warm-started step of the refit after each. Its intervals are too wide."""

    sampler: ClassVar = hmc.ELFI_NUTS
    acquisition_variance: ClassVar = 5.0

    @property
    def batch(self) -> int:
        return 1

    def start(self) -> gp.Fitter:
        return gp.start_fit(gp.Kernel(jnp.zeros(1), jnp.zeros(()), jnp.zeros(()), jnp.full((), -4.0)))

    def learn(self, fitter: gp.Fitter, evidence: Evidence, cold: bool = False) -> tuple[gp.Fitter, PlainModel]:
        logs = log_discrepancies(evidence)
        length, amplitude = jnp.ptp(evidence.theta[: self.initial]) / 3, (logs[: self.initial].max() / 3) ** 2

        def log_prior(kernel: gp.Kernel) -> Array:  # Gamma distributions whose variance equals their mean
            pairs = ((kernel.lengthscale[0], length), (kernel.amplitude, amplitude), (kernel.bias, amplitude / 4))
            return jnp.stack([mean * log - jnp.exp(log) for log, mean in pairs]).sum()

        steps = jnp.where((evidence.filled == self.initial) | cold, 40, 1)
        fitter, process = gp.fit(fitter, evidence.theta, logs, evidence.used, log_prior, steps)
        return fitter, PlainModel(process)

    def propose(self, key: Array, model: PlainModel, evidence: Evidence) -> Array:
        search_key, noise_key = jax.random.split(key)
        energy = ACQUISITIONS[self.acquisition](model, evidence, evidence.filled - self.initial + 1)
        best = self._minimum(search_key, energy, model, evidence)
        # The first of several noisy copies that lies in the support; failing all, the minimum itself.
        noise = self.acquisition_variance**0.5 * jax.random.normal(noise_key, (32, self.prior.dim)).at[-1].set(0)
        copies = best[None] + noise
        return copies[jnp.isfinite(jax.vmap(self.prior.log_prob)(copies)).argmax()][None]

    def neg_log_likelihood(self, key: Array, model: PlainModel, evidence: Evidence) -> Callable[[Array], Array]:
        """-log Φ((h - μ) / √(v + σ²)), for the GP's mean μ, variance v and noise σ², with h the minimum of μ."""
        least = model.gp.mean(self._minimum(key, lambda x: model.gp.mean(x)[0], model, evidence))[0]

        def neg_log_likelihood(theta: Array) -> Array:
            mean, variance, noise = model.predict(theta)
            return -norm.logcdf((least - mean) / jnp.sqrt(variance + noise))

        return neg_log_likelihood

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

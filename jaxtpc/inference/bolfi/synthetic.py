"""The default surrogate: a synthetic likelihood (Wood, Nature 466, 1102) whose means and variances are regressions."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.inference.bolfi.basis import AdditiveBasis, InducingBasis, Standardiser
from jaxtpc.inference.bolfi.families import Family
from jaxtpc.inference.bolfi.gp import Kernel
from jaxtpc.inference.bolfi.regression import Regression
from jaxtpc.inference.bolfi.surrogates import Conditioner, Prediction, acquisition_energy, nearest
from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.linear import inverse_factor, product, slopes

LEAST_VARIANCE = 1e-12  # in standardised units: float32 resolves no less
LEAST_COUNT_VARIANCE = 0.09  # counts may all agree at the best fit, and yet spread nearby
LOG_DISPERSION_RANGE = 14.0
LEAST_STEPS, MOST_STEPS = 4, 30
SETTLED = 0.2  # the sum of the squared changes of the log dispersion; its own noise is 2 a weight


class SummaryFit(NamedTuple):
    """For one summary, or along the last axis for all: the weights of its latent `mean` and of its log `dispersion`,
    how its latent mean at each simulation changes when that simulation is left out; and each simulation's
    `information` on the log dispersion, of which the fit has so many `degrees_of_freedom`."""

    mean: Float[Array, "size ..."]
    dispersion: Float[Array, "additive ..."]
    left_out_shift: Float[Array, "capacity ..."]
    information: Float[Array, "capacity ..."]
    degrees_of_freedom: Array

    def pooled(self, noise_features: Array, varies: Array) -> "SummaryFit":
        """Each summary's variance function, but for its level, shrunk to their average as far as they may differ by
        chance (James and Stein, 1961). Repeated measurements then share one."""
        average = jnp.where(varies[None], self.dispersion, 0).sum(axis=1) / jnp.maximum(varies.sum(dtype=float), 1)
        excess = self.dispersion - average[:, None]
        at_rows = product(noise_features, excess)
        level = (self.information * at_rows).sum(axis=0) / (self.information.sum(axis=0) + 1e-20)
        chi2 = (self.information * (at_rows - level[None]) ** 2).sum(axis=0)
        chance = self.degrees_of_freedom + 2 * jnp.sqrt(2 * self.degrees_of_freedom)
        shrinkage = jnp.minimum(chance / (chi2 + 1e-20), 1)
        return self._replace(dispersion=self.dispersion - shrinkage[None] * excess.at[0].add(-level))


class SummaryModel(NamedTuple):
    """Each summary has a GP for its mean, a smooth function for the logarithm of its variance, and a `family`. The
    `whitener` removes their correlations near the best fit.

    Summaries stay smooth where a distance has a sharp minimum, so this finds a posterior of any width.
    """

    basis: InducingBasis
    noise_basis: AdditiveBasis
    family: Family
    fit: SummaryFit
    log_dispersion_limits: Float[Array, "2 summaries"]
    varies: Array
    observed: Float[Array, " summaries"]
    evidence: Evidence
    whitener: Float[Array, "summaries summaries"]
    own_noise: Float[Array, "capacity summaries"]
    near: Float[Array, " capacity"]
    best_loss: Array
    mean_covariance: Float[Array, "size size"]
    amplitude: Array

    @staticmethod
    def learn(evidence: Evidence, thinned: Evidence, observed: Array, conditioner: Conditioner) -> "SummaryModel":
        """The kernel comes from one GP on the `thinned` evidence. Then each summary's mean and variance are fitted
        in turn, on all of it."""
        varies = evidence.moments(evidence.summary)[1] > 0
        family = Family.of(evidence, evidence.is_count & varies)
        standardise = Standardiser.of(evidence, evidence.theta)
        kernel, scale = _shared_kernel(thinned, standardise, family, conditioner)
        basis = InducingBasis.of(standardise, kernel.lengthscale, evidence, evidence.used)
        noise_basis = AdditiveBasis(Standardiser.of_latest(evidence))
        start = jnp.where(family.is_count, 0, jnp.log(scale**2 * kernel.noise_variance))
        least = jnp.where(family.is_count, LEAST_COUNT_VARIANCE / jnp.maximum(observed, 1), LEAST_VARIANCE)
        limits = jnp.stack([jnp.log(least), start + LOG_DISPERSION_RANGE])
        designs = (
            (basis.features(evidence.theta), basis.groups),
            (jax.vmap(noise_basis.__call__)(evidence.theta), noise_basis.groups),
        )

        def one(total: tuple[Array, Array], inputs: tuple) -> tuple[tuple[Array, Array], SummaryFit]:
            fit, *uncertainty = _fitted(designs, evidence, *inputs)
            return jax.tree.map(jnp.add, total, tuple(uncertainty)), fit

        inputs = family, evidence.summary.T, scale**2 * kernel.signal_variance, start, limits.T, varies
        uncertainty, fits = jax.lax.scan(one, (jnp.zeros_like(basis.whitener), jnp.zeros(())), inputs)
        fit = jax.tree.map(jnp.transpose, fits._replace(mean=product(fits.mean, basis.whitener)))
        fit = fit.pooled(designs[1][0], varies)
        covariance, amplitude = (each / jnp.maximum(varies.sum(dtype=float), 1) for each in uncertainty)
        blank = jnp.zeros(())  # until the correlations are known
        return SummaryModel(
            basis,
            noise_basis,
            family,
            fit,
            limits,
            varies,
            observed,
            evidence,
            blank,
            blank,
            blank,
            blank,
            covariance,
            amplitude,
        )._with_correlations()

    @property
    def standardise(self) -> Standardiser:
        return self.basis.standardise

    def loss(self, theta: Array) -> Array:
        """The negative log-likelihood, (rᵀ R⁻¹ r + Σ log φ) / 2, for the residuals r in units of their noise, their
        correlations R and their dispersions φ."""
        residual, log_dispersion = self._residual(theta, self.observed)
        return ((product(self.whitener, residual) ** 2).sum() + log_dispersion) / 2

    def predict(self, theta: Array) -> Prediction:
        """Of the distance √(2 loss), counted from what a good fit has."""
        features = self.basis.features(theta)
        unexplained = jnp.maximum(1 - 1e-4 - (features[len(theta) + 1 :] ** 2).sum(), 0)
        variance = jnp.maximum((features * product(features, self.mean_covariance)).sum(), 1e-6)
        distance = jnp.sqrt(2 * jnp.maximum(self.loss(theta) - self.best_loss, 1e-6))
        return distance, variance + self.amplitude * unexplained, jnp.ones(())

    def energy(self, distance: Array) -> Array:
        return acquisition_energy(distance)

    def leave_one_out_loss(self, index: Array) -> Callable[[Array], Array]:
        """The loss with simulation `index` as the observation, left out of the means and of the correlations."""
        own = self.own_noise[index]

        def loss(theta: Array) -> Array:  # Sherman-Morrison takes its own noise out of the correlations
            residual, log_dispersion = self._residual(
                theta, self.evidence.summary[index], self.fit.left_out_shift[index]
            )
            residual = product(self.whitener, residual)
            correction = (residual * own).sum() ** 2 / jnp.maximum(1 - (own**2).sum(), 0.05)
            return ((residual**2).sum() + correction + log_dispersion) / 2

        return loss

    def _residual(self, theta: Array, values: Array, shift: Array | float = 0.0) -> tuple[Array, Array]:
        """Each summary's residual in units of its noise, and the sum of the log dispersions."""
        log_dispersion = jnp.clip(product(self.noise_basis(theta), self.fit.dispersion), *self.log_dispersion_limits)
        residual = self.family.residual(product(self.basis(theta), self.fit.mean) + shift, values)
        residual, log_dispersion = (jnp.where(self.varies, each, 0) for each in (residual, log_dispersion))
        return residual * jnp.exp(-log_dispersion / 2), log_dispersion.sum()

    def _with_correlations(self) -> "SummaryModel":
        evidence = self.evidence
        noise, _ = jax.vmap(self._residual)(evidence.theta, evidence.summary, self.fit.left_out_shift)
        residuals, log_dispersions = jax.vmap(self._residual, (0, None))(evidence.theta, self.observed)
        near = nearest(evidence, (residuals**2).sum(axis=1) + log_dispersions, share=0.5)
        whitener, own_noise = _decorrelated(jnp.where(near[:, None] > 0, noise, 0), near)
        chi2 = (product(residuals, whitener.T) ** 2).sum(axis=1)
        best = jnp.where(evidence.used, chi2 + log_dispersions, jnp.inf).argmin()
        freedom = jnp.maximum(self.varies.sum(dtype=float) - evidence.theta.shape[1], 0)
        best_loss = (log_dispersions[best] + jnp.minimum(chi2[best], freedom + 3 * jnp.sqrt(2 * freedom))) / 2
        return self._replace(whitener=whitener, own_noise=own_noise, near=near, best_loss=best_loss)


def _shared_kernel(
    evidence: Evidence, standardise: Standardiser, family: Family, conditioner: Conditioner
) -> tuple[Kernel, Float[Array, " summaries"]]:
    """The kernel of what a linear trend leaves of the summaries, each in units of its scale; and those scales."""
    x = jnp.column_stack([standardise(evidence.theta), jnp.ones(len(evidence.used))])
    x, y = (jnp.where(evidence.used[:, None], field, 0) for field in (x, family.latent_of(evidence.summary)))
    rest = y - product(x, slopes(x, y))
    scale = jnp.sqrt(evidence.average(rest**2)) + 1e-6
    return conditioner(x[:, :-1], rest / scale[None]).kernel, scale


class _DoubleRegression(NamedTuple):
    mean: Regression
    noise: Regression
    latent: Array
    response: Array
    change: Array
    steps: Array


def _fitted(
    designs: tuple[tuple[Array, np.ndarray], ...],
    evidence: Evidence,
    family: Family,
    values: Array,
    amplitude: Array,
    start: Array,
    limits: Array,
    varies: Array,
) -> tuple[SummaryFit, Array, Array]:
    """One summary's double generalised linear model, by restricted maximum likelihood (Smyth and Verbyla,
    Environmetrics 10, 695); and in units of its noise, the covariance of the mean's weights and its GP's variance."""
    (features, groups), (noise_features, noise_groups) = designs
    weight, latest = (evidence.used & varies).astype(float), evidence.used & evidence.is_late

    def log_dispersion_of(noise: Regression) -> Array:
        return jnp.clip(start + product(noise_features, noise.weights), *limits)

    def step(state: _DoubleRegression) -> _DoubleRegression:
        (response, precision), log_dispersion = family.working(state.latent, values), log_dispersion_of(state.noise)
        mean = state.mean.step(features, groups, response, weight * precision * jnp.exp(-log_dispersion))
        latent = product(features, mean.weights)
        squared, reliability = family.squared_pearson(latent, values)
        ratio = squared * jnp.exp(-log_dispersion) / (1 - mean.leverage)
        # As for a count's mean, this choice of information keeps the step bounded.
        information = weight * reliability * (1 - mean.leverage) * (1 + ratio) / 4
        noise = state.noise.step(
            noise_features, noise_groups, log_dispersion - start + 2 - 4 / (1 + ratio), information
        )
        change = (weight * (log_dispersion_of(noise) - log_dispersion) ** 2).sum()
        return _DoubleRegression(mean, noise, latent, response, change, state.steps + 1)

    mean = Regression.start(features, jnp.append(jnp.ones(len(groups) - 1), amplitude))
    noise = Regression.start(noise_features, jnp.ones(len(noise_groups)))
    mean, noise, latent, response, *_ = jax.lax.while_loop(
        lambda state: (state.steps < MOST_STEPS) & ((state.steps < LEAST_STEPS) | (state.change > SETTLED)),
        step,
        _DoubleRegression(mean, noise, family.latent_of(values), values, jnp.zeros(()), jnp.int32(0)),
    )
    precision = weight * family.working(latent, values)[1] * jnp.exp(-log_dispersion_of(noise))
    typical = varies.astype(float) * jnp.exp(
        jnp.where(latest, jnp.log(precision + 1e-30), 0).sum() / jnp.maximum(latest.sum(dtype=float), 1)
    )
    shift, information = mean.left_out_shift(features, response), weight * family.squared_pearson(latent, values)[1] / 2
    fit = SummaryFit(mean.weights, noise.weights.at[0].add(start), shift, information, noise.leverage.sum())
    return fit, typical * product(mean.factor.T, mean.factor), typical * mean.prior_variances[-1]


def _decorrelated(noise: Float[Array, "rows summaries"], weights: Array) -> tuple[Array, Array]:
    """The inverse Cholesky factor of the correlations, shrunk towards none as far as they may be chance (Schäfer and
    Strimmer, Stat. Appl. Genet. Mol. Biol. 4, 32); and each row's whitened share in them."""
    centred = jnp.sqrt(weights)[:, None] * (noise - product(weights, noise)[None])
    unit, apart = centred / (jnp.linalg.norm(centred, axis=0, keepdims=True) + 1e-20), 1 - jnp.eye(noise.shape[1])
    correlation = apart * product(unit.T, unit)
    chance = (weights**2).sum() * (apart * (1 - correlation**2) ** 2).sum()
    shrinkage = jnp.clip(chance / ((correlation**2).sum() + 1e-20), 1e-4, 1)
    whitener = inverse_factor((1 - shrinkage) * correlation + 1 - apart)
    return whitener, jnp.sqrt(1 - shrinkage) * product(unit, whitener.T)

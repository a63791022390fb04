"""Neural posterior estimation (Papamakarios and Murray, arXiv:1605.06376), amortised over all observations.

A conditional density q(θ | s) is fitted to simulations from the prior by minimising -Σ log q(θ_i | s_i).
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.errors import InputError
from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.layout import Layout, Summary
from jaxtpc.inference.npe.coordinates import BoxCoordinates
from jaxtpc.inference.npe.density import Examples, MixtureDensityNetwork, learnt, repeated
from jaxtpc.inference.npe.regression import RidgeRegression
from jaxtpc.inference.npe.standardisation import AsinhStandardiser
from jaxtpc.inference.npe.training_range import TrainingRange
from jaxtpc.inference.posterior import Posterior, Status
from jaxtpc.inference.prior_parts import Priors
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.problem import Simulator, observed_summary, traced_simulator, usable
from jaxtpc.inference.tracing import Traced, traced_layout
from jaxtpc.parallel.keys import Key, key_of, philox_key

SAMPLES = 10_000
LEAST_SIMULATIONS = 100
LEAST_USABLE = 50
CHUNK = 2048  # simulations at a time, which bounds their memory
DRAWS_PER_ROUND, MOST_ROUNDS = 2000, 100  # of rejection sampling, for a support that is no box, such as a disc
INTEGER_SPREAD = 0.85  # of the unit interval: with more, normals spill into the next integers; with less, fit a comb


class TrainedPosterior(NamedTuple):
    """All that is kept of the simulations. `example` is the parameters of one of them."""

    prior: Prior
    summary_standardiser: AsinhStandardiser
    point_standardiser: AsinhStandardiser
    regression: RidgeRegression
    density: MixtureDensityNetwork
    training_range: TrainingRange
    example: Float[Array, " dim"]
    simulations: Array
    failures: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NeuralPosterior:
    """What `train_npe` gives: a pytree of a few hundred kilobytes."""

    fit: TrainedPosterior
    layout: Layout = field(metadata={"static": True})
    summary: Summary = field(metadata={"static": True})

    def posterior(self, key: Key, observed: Any) -> Posterior:
        """10,000 samples for one observation, without simulating. Use `vmap` for many."""
        return _posterior(key_of(key), self.fit, observed_summary(self.summary, observed, self.layout))


def npe(
    key: Key,
    simulator: Simulator,
    prior: Priors,
    observed: Any,
    *,
    max_simulations: int = 10_000,
    summary: Summary = None,
) -> Posterior:
    """The posterior of the vector theta, from a network trained on at most `max_simulations` calls of
    `simulator(key, theta)`.

    `summary` reduces the observation and each draw to an array. Integer parameters reach the simulator as whole
    floats. It works under `jit` and `vmap`. For many observations, train once with `train_npe`.

    >>> import numpyro.distributions as dist
    >>> def simulator(key, theta):
    ...     return theta + 0.1 * jax.random.normal(key, (1,))
    >>> posterior = npe(jax.random.key(0), simulator, dist.Uniform(-5, 5), [1.0], max_simulations=300)
    >>> [round(float(value), 1) for value in (*posterior.mean(), *posterior.sd())], posterior.status
    ([1.0, 0.1], 'ok')
    """
    training_key, sample_key = jax.random.split(key_of(key))
    trained = _trained(training_key, simulator, prior, summary, max_simulations, [observed])
    return trained.posterior(sample_key, observed)


def train_npe(
    key: Key,
    simulator: Simulator,
    prior: Priors,
    *,
    max_simulations: int = 10_000,
    summary: Summary = None,
) -> NeuralPosterior:
    """The network of `npe`, whose `posterior(key, observed)` then serves any number of observations.

    >>> import numpyro.distributions as dist
    >>> def simulator(key, theta):
    ...     return theta + 0.1 * jax.random.normal(key, (1,))
    >>> trained = train_npe(jax.random.key(0), simulator, dist.Uniform(-5, 5), max_simulations=300)
    >>> [trained.posterior(jax.random.key(1), observed).status for observed in (1.0, 9.0)]
    ['ok', 'observation out of reach']
    """
    return _trained(key_of(key), simulator, prior, summary, max_simulations, [])


@jax.jit
def fit(
    key: Array, prior: Prior, theta: Float[Array, "rows dim"], summaries: Float[Array, "rows summaries"]
) -> TrainedPosterior:
    """Learn from draws of `prior.sample` and the summaries simulated at them. Rows that are not finite are left out."""
    box, rounded = BoxCoordinates(prior), prior.rounded(theta)
    points = jax.vmap(box.coordinates)(rounded + INTEGER_SPREAD * (theta - rounded))
    evidence = Evidence.of(points, summaries, 0 * points.sum(axis=1))
    rows = repeated(evidence.used, len(theta))
    standardisers = AsinhStandardiser.of(jnp.hstack([points, summaries])[rows])
    point_standardiser, summary_standardiser = map(
        AsinhStandardiser._make, zip(*(jnp.split(each, points.shape[1:]) for each in standardisers), strict=True)
    )
    features, points = (
        jax.vmap(summary_standardiser.forward)(evidence.summary),
        jax.vmap(point_standardiser.forward)(points),
    )
    regression, centres = RidgeRegression.of(features, points, evidence.used)
    low, high = ((end[None] - centres) / regression.spread[None] for end in _bounds(box, point_standardiser))
    examples = Examples(features, jnp.clip((points - centres) / regression.spread[None], low, high), low, high)
    return TrainedPosterior(
        prior,
        summary_standardiser,
        point_standardiser,
        regression,
        learnt(philox_key(key), examples, evidence.used),
        TrainingRange.of(evidence, summary_standardiser, jax.vmap(regression.whitened)(features)),
        rounded[rows[0]],
        evidence.filled,
        (~evidence.used).sum(dtype=jnp.int32),
    )


def _trained(
    key: Array, simulator: Simulator, prior: Any, summary: Summary, max_simulations: int, observations: list[Any]
) -> NeuralPosterior:
    """The `observations` are only checked, so that a mistake in one costs no training."""
    if not LEAST_SIMULATIONS <= max_simulations < 2**31:
        raise InputError(f"max_simulations is {max_simulations}; give from {LEAST_SIMULATIONS} to 2e9")
    joined, (simulate_key, fit_key) = Prior.of(prior), jax.random.split(key)
    layout = traced_layout(key, simulator, summary, joined.dim)
    simulate = traced_simulator(key, simulator, summary, layout, joined.dim)
    for observed in observations:
        observed_summary(summary, observed, layout)
    theta, summaries, failure_status = _simulated(simulate_key, joined, simulate, int(max_simulations))
    usable(failure_status)
    return NeuralPosterior(fit(fit_key, joined, theta, summaries), layout, summary)


@partial(jax.jit, static_argnums=3)
def _simulated(key: Array, prior: Prior, simulate: Traced, most: int) -> tuple[Array, Array, Posterior]:
    """Draws of the prior, their summaries, and the status that their failures call for."""
    chunks = -(-most // CHUNK)

    def chunk(key: Array) -> tuple[Array, Array]:
        draw_key, simulate_key = jax.random.split(key)
        theta = prior.sample(philox_key(draw_key), most // chunks)
        return theta, simulate(simulate_key, prior.rounded(theta))

    theta, summaries = (jax.lax.collapse(rows, 0, 2) for rows in jax.lax.map(chunk, jax.random.split(key, chunks)))
    failures = (~jnp.isfinite(summaries).all(axis=1)).sum()
    return theta, summaries, _counted(Posterior(theta[:1], jnp.ones(1)), len(theta), failures)


@jax.jit
def _posterior(key: Array, fit: TrainedPosterior, observed: Array) -> Posterior:
    box, regression, limits = BoxCoordinates(fit.prior), fit.regression, fit.training_range
    features = fit.summary_standardiser.forward(jnp.clip(jnp.nan_to_num(observed), limits.low, limits.high))
    mixture, centre = fit.density.mixture(features), regression.centre(features)
    low, high = ((end - centre) / regression.spread for end in _bounds(box, fit.point_standardiser))
    in_range = limits.holds(observed, regression.whitened(features))

    def draw(key: Array) -> tuple[Array, Array]:
        point = fit.point_standardiser.inverse(centre + regression.spread * mixture.sample(key, low, high))
        theta = box.parameters(jnp.clip(point, *box.bounds))
        return theta, jnp.isfinite(fit.prior.log_prob(theta))

    def wanted(state: tuple[Array, Array, Array]) -> Array:
        _, count, rounds = state
        return (count < SAMPLES) & (rounds < jnp.where(in_range, MOST_ROUNDS, 1))

    def extend(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        samples, count, rounds = state
        new, valid = jax.vmap(draw)(jax.random.split(jax.random.fold_in(philox_key(key), rounds), DRAWS_PER_ROUND))
        rows = jnp.where(valid, count + jnp.cumsum(valid) - 1, SAMPLES)
        return samples.at[rows].set(new), jnp.minimum(count + valid.sum(dtype=jnp.int32), SAMPLES), rounds + 1

    start = jnp.tile(fit.example[None], (SAMPLES, 1)), jnp.int32(0), jnp.int32(0)
    samples, count, _ = jax.lax.while_loop(wanted, extend, start)
    posterior = Posterior(
        samples[jnp.arange(SAMPLES) % jnp.maximum(count, 1)],
        jnp.full(SAMPLES, 1 / SAMPLES),
        ess=jnp.full(fit.prior.dim, count, float),
        angles=fit.prior.angles,
    )
    return _counted(posterior.flagged(Status.OUT_OF_REACH, ~in_range | (count == 0)), fit.simulations, fit.failures)


def _counted(posterior: Posterior, simulations: Array | int, failures: Array) -> Posterior:
    counted = replace(posterior, simulations=simulations, failures=failures)
    return counted.flagged(Status.TOO_MANY_FAILURES, simulations - failures < LEAST_USABLE)


def _bounds(box: BoxCoordinates, standardiser: AsinhStandardiser) -> Float[Array, "2 unconstrained"]:
    return jnp.where(jnp.isfinite(box.bounds), jax.vmap(standardiser.forward)(box.bounds), box.bounds)

"""From simulations to a trained density, and from that to the posterior of any observation.

A conditional density q(θ | s) is fitted to simulations from the prior by minimising -Σ log q(θ_i | s_i).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.npe.coordinates import BoxCoordinates
from jaxtpc.inference.npe.density import Examples, MixtureDensityNetwork, Weights
from jaxtpc.inference.npe.regression import RidgeRegression
from jaxtpc.inference.npe.standardisation import AsinhStandardiser
from jaxtpc.inference.npe.trainer import Recipe, learnt, repeated
from jaxtpc.inference.npe.training_range import TrainingRange
from jaxtpc.inference.posterior import Posterior, Status
from jaxtpc.inference.priors import Prior
from jaxtpc.parallel.keys import philox_key

SAMPLES = 10_000
LEAST_USABLE = 50
EXAMPLES = 8  # enough to know the prior again
DRAWS_PER_ROUND, MOST_ROUNDS = 2000, 100  # of rejection sampling, for a support that is no box, such as a disc
INTEGER_SPREAD = 0.85  # of the unit interval: with more, normals spill into the next integers; with less, fit a comb


class TrainedPosterior(NamedTuple):
    """All that is kept of the simulations. `examples` are the parameters of a few of them."""

    prior: Prior
    summary_standardiser: AsinhStandardiser
    point_standardiser: AsinhStandardiser
    regression: RidgeRegression
    density: MixtureDensityNetwork
    weights: Weights
    training_range: TrainingRange
    examples: Float[Array, "few dim"]
    simulations: Array
    failures: Array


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
    examples = Examples(features, jnp.clip((points - centres) / regression.spread[None], low, high), (low, high))
    recipe = Recipe.suited_to(len(points), features.shape[1], points.shape[1])
    return TrainedPosterior(
        prior,
        summary_standardiser,
        point_standardiser,
        regression,
        recipe.density,
        learnt(philox_key(key), recipe, examples, evidence.used),
        TrainingRange.of(evidence, summary_standardiser, jax.vmap(regression.whitened)(features)),
        rounded[rows[:EXAMPLES]],
        evidence.filled,
        (~evidence.used).sum(dtype=jnp.int32),
    )


@jax.jit
def posterior_of(key: Array, fit: TrainedPosterior, observed: Array) -> Posterior:
    box, regression, limits = BoxCoordinates(fit.prior), fit.regression, fit.training_range
    features = fit.summary_standardiser.forward(jnp.clip(jnp.nan_to_num(observed), limits.low, limits.high))
    mixture, centre = fit.density.mixture(fit.weights, features), regression.centre(features)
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

    start = jnp.tile(fit.examples[:1], (SAMPLES, 1)), jnp.int32(0), jnp.int32(0)
    samples, count, _ = jax.lax.while_loop(wanted, extend, start)
    posterior = Posterior(
        samples[jnp.arange(SAMPLES) % jnp.maximum(count, 1)],
        jnp.full(SAMPLES, 1 / SAMPLES),
        ess=jnp.full(fit.prior.dim, count, float),
        simulations=fit.simulations,
        failures=fit.failures,
        angles=fit.prior.angles,
    )
    too_few = fit.simulations - fit.failures < LEAST_USABLE
    return posterior.flagged(Status.OUT_OF_REACH, ~in_range | (count == 0)).flagged(Status.TOO_MANY_FAILURES, too_few)


def _bounds(box: BoxCoordinates, standardiser: AsinhStandardiser) -> Float[Array, "2 unconstrained"]:
    return jnp.where(jnp.isfinite(box.bounds), jax.vmap(standardiser.forward)(box.bounds), box.bounds)

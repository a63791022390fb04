"""Bayesian optimisation for likelihood-free inference (Gutmann and Corander, arXiv:1501.03291)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpyro.distributions import Distribution

from jaxtpc.errors import InputError, unknown
from jaxtpc.inference import gp, hmc
from jaxtpc.inference.annealing import anneal
from jaxtpc.inference.discrepancies import DISCREPANCIES, Discrepancy, euclidean
from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.posterior import Posterior
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.recipes import PRESETS, ROUNDS, Calibrated, Paper

Simulator = Callable[[Array, Array], Any]


class State(NamedTuple):
    """The simulations so far, the GP's hyperparameters, and the surrogate that the two give."""

    evidence: Evidence
    fitter: gp.Fitter
    model: Any


def bolfi(
    key: Array,
    simulator: Simulator,
    prior: Distribution | Sequence[Distribution],
    observed: Any,
    *,
    max_simulations: int = 300,
    summary: Callable[[Any], Array] | None = None,
    discrepancy: str | Discrepancy = "mahalanobis",
    preset: str = "default",
) -> Posterior:
    """The posterior of the vector theta, from at most `max_simulations` calls of `simulator(key, theta)`.

    `summary` reduces the observation and each draw to an array. `discrepancy` is "mahalanobis", "euclidean",
    "bray-curtis", "energy" or a function of two summaries. `preset` is "default" or "paper". It works under
    `jit` and `vmap`.

    >>> import numpyro.distributions as dist
    >>> def simulator(key, theta):
    ...     return theta + 0.1 * jax.random.normal(key, (2,))
    >>> posterior = bolfi(jax.random.key(0), simulator, [dist.Uniform(-5, 5)] * 2, [1.0, -2.0])
    >>> [round(float(value), 1) for value in (*posterior.mean(), *posterior.sd())]
    [1.0, -2.0, 0.1, 0.1]
    """
    joined = Prior.of(prior)
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    if isinstance(discrepancy, str) and discrepancy not in (names := ["mahalanobis", *DISCREPANCIES]):
        raise unknown("discrepancy", discrepancy, names)
    if max_simulations < (least := ROUNDS * (joined.dim + 3)):
        raise InputError(f"max_simulations is {max_simulations}; {joined.dim} parameters need at least {least}")
    distance = DISCREPANCIES.get(discrepancy) if isinstance(discrepancy, str) else discrepancy
    if distance is None and preset == "paper":
        distance = euclidean

    observed = _summarise(summary, jax.tree.map(jnp.asarray, observed, is_leaf=lambda node: isinstance(node, list)))
    if not isinstance(observed, jax.core.Tracer) and not np.isfinite(observed).all():
        raise InputError(f"value {np.isfinite(observed).argmin()} of the observed summary is not finite")
    posterior = _run(key, joined, observed, simulator, summary, distance, preset, int(max_simulations))
    if not isinstance(posterior.failures, jax.core.Tracer) and not np.isfinite(posterior.samples).all():
        raise InputError(
            f"{posterior.failures} of {posterior.simulations} simulations were not finite; check the simulator"
        )
    return posterior


def init(recipe: Calibrated | Paper) -> State:
    """No evidence yet; the surrogate is a placeholder of the right shape."""
    capacity = recipe.max_simulations - recipe.max_simulations % recipe.batch
    evidence, fitter = Evidence.empty(capacity, recipe.prior.dim, len(recipe.observed)), recipe.start()
    _, model = jax.eval_shape(recipe.learn, fitter, evidence)
    return State(evidence, fitter, jax.tree.map(jnp.zeros_like, model))


def step(recipe: Calibrated | Paper, simulator: Simulator, state: State, key: Array) -> State:
    """Propose a batch, from the prior at first; simulate it; and refit."""
    propose_key, simulate_key = jax.random.split(key)
    theta = jax.lax.cond(
        state.evidence.filled < recipe.initial,
        lambda: recipe.prior.sample(propose_key, recipe.batch),
        lambda: recipe.propose(propose_key, state.model, state.evidence),
    )
    theta = recipe.prior.rounded(theta)
    evidence = state.evidence.add(theta, jax.vmap(simulator)(jax.random.split(simulate_key, recipe.batch), theta))
    fitter, model = jax.lax.cond(
        evidence.filled < recipe.initial,
        lambda: (state.fitter, state.model),
        lambda: recipe.learn(state.fitter, evidence),
    )
    return State(evidence, fitter, model)


def conclude(recipe: Calibrated | Paper, state: State, key: Array) -> Posterior:
    """Sample the prior times the surrogate's likelihood."""
    misfit_key, start_key, chain_key = jax.random.split(key, 3)
    prior, evidence = recipe.prior, state.evidence
    misfit = recipe.misfit(misfit_key, state.model, evidence)
    starts, _ = anneal(start_key, misfit, prior, evidence, 64 * (prior.dim + 2))
    draws, r_hat, ess = hmc.sample(chain_key, recipe.sampler, lambda x: prior.log_prob(x) - misfit(x), starts)
    samples = jnp.where(evidence.used.sum() > 2 * (prior.dim + 3), prior.rounded(draws), jnp.nan)
    weights = jnp.full(len(draws), 1 / len(draws))
    return Posterior(samples, weights, r_hat, ess, evidence.filled, evidence.filled - evidence.used.sum())


# Inlined in a caller's program, where the order of NumPyro's leaves, which differs from process to process,
# would defeat the persistent cache.
@partial(jax.jit, static_argnums=(3, 4, 5, 6, 7), inline=True)
def _run(
    key: Array,
    prior: Prior,
    observed: Array,
    simulator: Simulator,
    summary: Callable[[Any], Array] | None,
    discrepancy: Discrepancy | None,
    preset: str,
    max_simulations: int,
) -> Posterior:
    def summarised(key: Array, theta: Array) -> Array:
        drawn = _summarise(summary, simulator(key, theta))
        if drawn.shape != observed.shape:
            raise InputError(f"the simulator gives {len(drawn)} values, but the observation has {len(observed)}")
        return drawn

    recipe = PRESETS[preset](prior, observed, discrepancy, max_simulations)
    keys = jax.random.split(key, max_simulations // recipe.batch + 1)
    state, _ = jax.lax.scan(lambda state, key: (step(recipe, summarised, state, key), None), init(recipe), keys[1:])
    return conclude(recipe, state, keys[0])


def _summarise(summary: Callable[[Any], Array] | None, data: Any) -> Array:
    leaves = jax.tree.leaves(summary(data) if summary else data)
    return jnp.concatenate([jnp.ravel(leaf) for leaf in leaves]).astype(float)

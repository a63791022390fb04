"""Bayesian optimisation for likelihood-free inference (Gutmann and Corander, arXiv:1501.03291)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.errors import InputError, unknown
from jaxtpc.inference.bolfi import gp, hmc
from jaxtpc.inference.bolfi.acquisition import ACQUISITIONS
from jaxtpc.inference.bolfi.failures import SuccessModel
from jaxtpc.inference.bolfi.strategies import PRESETS, ROUNDS, Strategy
from jaxtpc.inference.bolfi.tempering import tempered_smc
from jaxtpc.inference.discrepancies import Discrepancy, euclidean
from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.host import HostRuns, HostSimulator, host_runs
from jaxtpc.inference.layout import Layout, Summary
from jaxtpc.inference.posterior import Posterior, Status
from jaxtpc.inference.prior_parts import Priors
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.problem import Simulator, distance_of, observed_summary, traced_simulator, usable
from jaxtpc.inference.reach import RECENT, out_of_reach
from jaxtpc.inference.tracing import Traced, compiled
from jaxtpc.parallel.keys import Key, key_of, philox_key

MAX_R_HAT = 1.1
MAX_SURROGATE_VARIANCE = 1.0  # over the posterior, relative to the noise: with more, it is a guess beyond the evidence
MOST_SIMULATIONS = 20_000  # the GP holds several matrices of this side


class State(NamedTuple):
    """The simulations so far, the GP's hyperparameters, the surrogate that the two give, and the chance of success."""

    evidence: Evidence
    fitter: gp.Fitter
    model: Any
    success: SuccessModel | None

    @staticmethod
    def learnt(strategy: Strategy, fitter: gp.Fitter, evidence: Evidence, cold: Array | bool = False) -> "State":
        success = None if strategy.is_regular else SuccessModel.learn(evidence)
        return State(evidence, *strategy.learn(fitter, evidence, cold), success)

    def neg_log_success(self, theta: Array) -> Array:
        return jnp.zeros(()) if self.success is None else -self.success.log_prob(theta)


def bolfi(
    key: Key,
    simulator: Simulator | HostSimulator,
    prior: Priors,
    observed: Any,
    *,
    max_simulations: int = 300,
    summary: Summary = None,
    discrepancy: str | Discrepancy | None = None,
    acquisition: str = "lcb",
    preset: str = "default",
) -> Posterior:
    """Infer the posterior of theta by Bayesian optimisation for likelihood-free inference (BOLFI), from at most
    `max_simulations` calls of `simulator(key, theta)`.

    `summary` reduces the observation and each draw to an array. `discrepancy` is "mahalanobis", "euclidean",
    "bray-curtis", "energy" or a function of two summaries. `acquisition` is "lcb" or "max-variance", and `preset`
    "default" or "paper". Integer parameters reach the simulator as whole floats. It works under `jit` and `vmap`,
    unless the simulator is `on_host`.

    >>> import numpyro.distributions as dist
    >>> def simulator(key, theta):
    ...     return theta + 0.1 * jax.random.normal(key, (2,))
    >>> posterior = bolfi(jax.random.key(0), simulator, [dist.Uniform(-5, 5)] * 2, [1.0, -2.0])
    >>> [round(float(value), 1) for value in (*posterior.mean(), *posterior.sd())]
    [1.0, -2.0, 0.1, 0.1]
    """
    key, layout = key_of(key), Layout.of(summary, observed, is_observed=True)
    vector = observed_summary(summary, observed, layout)
    strategy = strategy_for(prior, vector, discrepancy, max_simulations, acquisition, preset)
    if isinstance(simulator, HostSimulator):
        with host_runs(simulator, summary, layout, strategy.max_simulations) as simulate:
            return usable(_run_on_host(key, strategy, simulate))
    return usable(run(key, strategy, traced_simulator(key, simulator, summary, layout, strategy.prior.dim)))


def strategy_for(
    prior: Priors,
    observed: Array,
    discrepancy: str | Discrepancy | None,
    max_simulations: int,
    acquisition: str,
    preset: str,
) -> Strategy:
    """The user's settings, checked."""
    joined = Prior.of(prior)
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    if acquisition not in ACQUISITIONS:
        raise unknown("acquisition", acquisition, ACQUISITIONS)
    if not (least := ROUNDS * (joined.dim + 3)) <= max_simulations <= MOST_SIMULATIONS:
        raise InputError(
            f"max_simulations is {max_simulations}; {joined.dim} parameters need at least {least}, "
            f"and for more than {MOST_SIMULATIONS} use abc_pmc"
        )
    distance = distance_of(discrepancy, "mahalanobis") or (euclidean if preset == "paper" else None)
    return PRESETS[preset](joined, observed, distance, int(max_simulations), acquisition)


def init(strategy: Strategy) -> State:
    """No evidence yet; the surrogate is a placeholder of the right shape."""
    capacity = strategy.max_simulations - strategy.max_simulations % strategy.batch
    evidence, fitter = Evidence.empty(capacity, strategy.prior.dim, len(strategy.observed)), strategy.start()
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(State.learnt, strategy, fitter, evidence))
    return blank._replace(fitter=fitter)


def proposed(strategy: Strategy, state: State, key: Array) -> Array:
    """The next batch of parameters, from the prior at first."""
    theta = jax.lax.cond(
        state.evidence.filled < strategy.initial,
        lambda: strategy.prior.sample(philox_key(key), strategy.batch),
        lambda: strategy.propose(philox_key(key), state.model, state.evidence, state.neg_log_success),
    )
    return strategy.prior.rounded(theta)


def step(strategy: Strategy, simulate: Callable[[Array, Array], Array], state: State, key: Array) -> State:
    """Propose a batch, `simulate` a summary for each row, and refit once those from the prior are in."""
    propose_key, simulate_key = jax.random.split(key)
    theta = proposed(strategy, state, propose_key)
    told = _told(strategy, state, theta, simulate(simulate_key, theta))
    return jax.lax.cond(
        told.evidence.filled < strategy.initial,
        lambda: told,
        lambda: State.learnt(strategy, told.fitter, told.evidence),
    )


def conclude(strategy: Strategy, state: State, key: Array) -> Posterior:
    """Sample the prior times the surrogate's likelihood, by HMC chains that start from tempered SMC."""
    likelihood_key, start_key, chain_key = jax.random.split(philox_key(key), 3)
    prior, evidence = strategy.prior, state.evidence
    if_successful, undercovers = strategy.neg_log_likelihood(likelihood_key, state.model, evidence)
    neg_log_likelihood = prior.on_integers(lambda theta: if_successful(theta) + state.neg_log_success(theta))
    starts, _ = tempered_smc(start_key, neg_log_likelihood, prior, evidence, 64 * (prior.dim + 2))
    prior = prior.recentred(starts, jnp.full(len(starts), 1 / len(starts)))

    def log_density(unconstrained: Array) -> Array:
        return prior.unconstrained_log_prob(unconstrained) - neg_log_likelihood(prior.constrain(unconstrained))

    draws = hmc.sample(chain_key, strategy.sampler, log_density, jax.vmap(prior.unconstrain)(starts))
    draws = jax.vmap(jax.vmap(prior.constrain))(draws)
    r_hat, ess = hmc.convergence(prior.turned(draws, -1))
    samples = prior.rounded(draws.reshape(-1, prior.dim))
    weights, failures = jnp.full(len(samples), 1 / len(samples)), evidence.filled - evidence.used.sum(dtype=jnp.int32)
    recent = evidence.latest(min(RECENT, len(evidence.used) // 3))
    unreached = out_of_reach(strategy.observed, evidence.summary, evidence.used, recent, strategy.discrepancy)
    _, variance, noise = jax.vmap(state.model.predict)(prior.rounded(starts))
    return (
        Posterior(samples, weights, ess, r_hat, evidence.filled, failures, evidence=evidence, angles=prior.angles)
        .flagged(Status.CHAINS_DID_NOT_MIX, (r_hat > MAX_R_HAT).any())
        .flagged(Status.SURROGATE_FAILED, undercovers | (jnp.median(variance / noise) > MAX_SURROGATE_VARIANCE))
        .flagged(Status.OUT_OF_REACH, unreached)
        .flagged(Status.TOO_MANY_FAILURES, (evidence.used.sum() <= strategy.fewest) | ~jnp.isfinite(samples.sum()))
        .flagged(Status.NEGATIVE_DISCREPANCY, (evidence.used & (evidence.discrepancy < 0)).any())
    )


@compiled
def run(key: Array, strategy: Strategy, simulate: Traced) -> Posterior:
    """Every step, and the conclusion."""
    keys = jax.random.split(key, strategy.max_simulations // strategy.batch + 1)
    state, _ = jax.lax.scan(lambda state, key: (step(strategy, simulate, state, key), None), init(strategy), keys[1:])
    return conclude(strategy, state, keys[0])


def _run_on_host(key: Array, strategy: Strategy, simulate: HostRuns) -> Posterior:
    """The same steps in Python, around the compiled parts that `AskTell` uses too."""
    keys, state = (
        jax.random.split(philox_key(key), strategy.max_simulations // strategy.batch + 1),
        compiled(init)(strategy),
    )
    for propose_key, simulate_key in map(jax.random.split, keys[1:]):
        theta = compiled(proposed)(strategy, state, propose_key)
        state = compiled(_told)(strategy, state, theta, jnp.asarray(simulate(simulate_key, theta)))
        if state.evidence.filled >= strategy.initial:
            state = compiled(State.learnt)(strategy, state.fitter, state.evidence, False)
    return compiled(conclude)(strategy, state, keys[0])


def _told(strategy: Strategy, state: State, theta: Array, summaries: Array) -> State:
    return state._replace(evidence=state.evidence.add(strategy.evidence_of(theta, summaries)))

"""Approximate Bayesian computation by population Monte Carlo (arXiv:1810.09930, Algorithm 1)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import isqrt
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.errors import InputError, unknown
from jaxtpc.inference.abc.kernels import KernelDensity
from jaxtpc.inference.abc.particles import Population, effective_sample_size, pooled
from jaxtpc.inference.abc.refinement import refined
from jaxtpc.inference.discrepancies import Discrepancy, distances, euclidean, origin_of
from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.host import HostRuns, HostSimulator, host_runs
from jaxtpc.inference.layout import Layout, Summary
from jaxtpc.inference.posterior import Posterior, Status
from jaxtpc.inference.prior_parts import Priors
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.problem import Simulator, distance_of, observed_summary, traced_simulator, usable
from jaxtpc.inference.reach import RECENT, noise_scale, out_of_reach
from jaxtpc.inference.tracing import Traced, compiled
from jaxtpc.parallel.keys import Key, key_of, philox_key

LEAST_PARTICLES = 32
MOST_UNSURROUNDED = 0.25  # of the posterior, in modes whose summaries do not surround the observation


class Plan(NamedTuple):
    """Each of at most `generations` takes a quantile of the last one's distances as its tolerance: the first of
    the `quantiles` after the prior's, then the second. `refined` is what the default adds to Algorithm 1: narrow
    kernels, particles that stay while they are within the tolerance, and a regression and smoothing at the end."""

    max_simulations: int
    particles: int
    quantiles: tuple[float, float]
    generations: int
    refined: bool

    @staticmethod
    def of(preset: str, max_simulations: int, particles: int | None = None) -> "Plan":
        plans = {
            "default": Plan(
                max_simulations,
                # Beyond 100,000 simulations the particles grow as their root, so that the tolerance falls too.
                min(max(max_simulations // 25, 100), isqrt(160 * abs(max_simulations)), max_simulations // 2),
                (0.5, 0.5),
                1000,
                True,
            ),
            "paper": Plan(max_simulations, 1000, (0.05, 0.85), 40, False),
        }
        if preset not in plans:
            raise unknown("preset", preset, plans)
        count = plans[preset].particles if particles is None else int(particles)
        if not LEAST_PARTICLES <= count <= max_simulations / 2 < 2**30:
            raise InputError(
                f"there are {count} particles and max_simulations is {max_simulations}; give at least "
                f"{LEAST_PARTICLES} particles, and from twice as many simulations to 2e9"
            )
        return plans[preset]._replace(particles=count)

    @property
    def batch(self) -> int:
        return min(max(self.particles // 2, LEAST_PARTICLES), 1024)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Task:
    """With no `discrepancy`, distances are scaled. The `tolerance`, if any, is in the user's units."""

    plan: Plan = field(metadata={"static": True})
    prior: Prior
    observed: Array
    discrepancy: Discrepancy | None = field(default=None, metadata={"static": True})
    tolerance: Array | float | None = None

    @property
    def target(self) -> Array | float:
        """The distance at which the run ends."""
        return 0.0 if self.tolerance is None else self.tolerance - origin_of(self.discrepancy, self.observed)

    def distances(self, summaries: Array, scale: Array) -> Array:
        """Infinite where a simulation failed."""
        if self.discrepancy is None:
            found = euclidean(self.observed[None] / scale[None], summaries / scale[None])
        else:
            found = distances(self.discrepancy, self.observed, summaries)
        return jnp.where(jnp.isfinite(summaries.sum(axis=1) + found), found, jnp.inf)


class State(NamedTuple):
    """A generation, the largest distance in it, and the last simulations, whether accepted or not."""

    particles: Population
    tolerance: Array
    recent: Evidence
    generation: Array
    simulations: Array
    failures: Array


class Generation(NamedTuple):
    """What is fixed while a generation is filled: the `old` particles from the closest on, and which are `within`
    the new `tolerance`; the summaries' `scale`; the `proposal`; and how many new particles are `wanted`."""

    old: Population
    within: Array
    tolerance: Array
    scale: Array
    proposal: KernelDensity
    wanted: Array


def abc_pmc(
    key: Key,
    simulator: Simulator | HostSimulator,
    prior: Priors,
    observed: Any,
    *,
    max_simulations: int = 100_000,
    summary: Summary = None,
    discrepancy: str | Discrepancy | None = None,
    tolerance: float | None = None,
    particles: int | None = None,
    preset: str = "default",
) -> Posterior:
    """Infer the posterior of theta by approximate Bayesian computation with population Monte Carlo (ABC-PMC), from at
    most `max_simulations` calls of `simulator(key, theta)`.

    `summary` reduces the observation and each draw to an array. `discrepancy` is "scaled", "euclidean", "bray-curtis",
    "energy" or a function of two summaries. The run ends early if it reaches `tolerance`, and its status shows if it
    does not; "scaled" counts it in units of the summaries' noise. `preset` is "paper", or "default", whose samples are
    regressed and smoothed. Integer parameters reach the simulator as whole floats. It works under `jit` and `vmap`,
    unless the simulator is `on_host`.

    >>> import numpyro.distributions as dist
    >>> def simulator(key, theta):
    ...     return theta + 0.1 * jax.random.normal(key, (2,))
    >>> posterior = abc_pmc(jax.random.key(0), simulator, [dist.Uniform(-5, 5)] * 2, [1.0, -2.0])
    >>> [round(float(value), 1) for value in (*posterior.mean(), *posterior.sd())], posterior.status
    ([1.0, -2.0, 0.1, 0.1], 'ok')
    """
    key, plan = key_of(key), Plan.of(preset, int(max_simulations), particles)
    distance = distance_of("euclidean" if discrepancy is None and preset == "paper" else discrepancy, "scaled")
    if isinstance(tolerance, int | float) and not tolerance >= (-jnp.inf if callable(discrepancy) else 0):
        raise InputError(f"tolerance is {tolerance}; it must be 0 or more, or be left out")
    joined, layout = Prior.of(prior), Layout.of(summary, observed, is_observed=True)
    task = Task(plan, joined, observed_summary(summary, observed, layout), distance, tolerance)
    if isinstance(simulator, HostSimulator):
        with host_runs(simulator, summary, layout, plan.max_simulations) as simulate:
            return usable(_run_on_host(key, task, simulate))
    return usable(run(key, task, traced_simulator(key, simulator, summary, layout, joined.dim)))


def init(task: Task) -> State:
    """No particles yet: the first step takes them from the prior, with no tolerance."""
    count, dim, summaries = task.plan.particles, len(task.prior.is_unconstrained_integer), len(task.observed)
    particles = Population(jnp.zeros((count, dim)), jnp.zeros((count, summaries)), jnp.zeros(count))
    recent = Evidence.empty(min(RECENT, task.plan.batch), dim, summaries)
    return State(particles, jnp.full((), jnp.inf), recent, *[jnp.int32(0)] * 3)


def should_continue(task: Task, state: State) -> Array:
    """Whether the tolerance is still above its target, and generations and simulations remain."""
    return _affordable(task, state) & (state.generation < task.plan.generations) & (state.tolerance > task.target)


def step(task: Task, simulate: Callable[[Array, Array], Array], state: State, key: Array) -> State:
    """One generation: propose batches, and `simulate` a summary for each row, until enough are within the tolerance."""
    generation = _opened(task, state, key)

    def attempt(carry: tuple[State, Array]) -> tuple[State, Array]:
        simulate_key, theta, unconstrained, valid = _proposed(task, generation, carry[0], key)
        return _accepted(task, generation, *carry, unconstrained, valid, simulate(simulate_key, theta))

    filled = jax.lax.while_loop(lambda carry: _is_short(task, generation, *carry), attempt, (state, jnp.int32(0)))
    return _closed(task, generation, *filled)


def conclude(task: Task, state: State, key: Array) -> Posterior:
    """The particles as a posterior; in the default preset, after regression adjustment and smoothing."""
    found, unsurrounded = state.particles, jnp.zeros(())
    theta, weights = jax.vmap(task.prior.constrain)(found.unconstrained), found.weights
    if task.plan.refined:
        if (prior := task.prior.recentred(theta, weights)).angles:
            found = found._replace(unconstrained=jax.vmap(prior.unconstrain)(theta))
        unconstrained, unsurrounded = refined(philox_key(key), found, task.observed, prior)
        theta, weights = jax.vmap(prior.constrain)(unconstrained), jnp.full(len(unconstrained), 1 / len(unconstrained))
    unreached = out_of_reach(task.observed, found.summary, found.weights > 0, state.recent, task.discrepancy)
    ess = effective_sample_size(state.particles.weights)
    posterior = Posterior(
        task.prior.rounded(theta),
        weights,
        ess=jnp.full(task.prior.dim, ess),
        simulations=state.simulations,
        failures=state.failures,
        tolerance=state.tolerance + origin_of(task.discrepancy, task.observed),
        angles=task.prior.angles,
    )
    negative = ((task.distances(found.summary, jnp.ones_like(task.observed)) < 0) & (found.weights > 0)).any()
    missed = False if task.tolerance is None else state.tolerance > task.target
    return (
        posterior.flagged(Status.TOLERANCE_NOT_REACHED, missed | (unsurrounded > MOST_UNSURROUNDED))
        .flagged(Status.OUT_OF_REACH, unreached)
        .flagged(Status.TOO_MANY_FAILURES, state.simulations - state.failures < task.plan.particles)
        .flagged(Status.NEGATIVE_DISCREPANCY, negative)
    )


@compiled
def run(key: Array, task: Task, simulate: Traced) -> Posterior:
    """Every generation, and the conclusion."""
    key, last_key = jax.random.split(key)
    state = jax.lax.while_loop(
        partial(should_continue, task), lambda state: step(task, simulate, state, key), init(task)
    )
    return conclude(task, state, last_key)


def _run_on_host(key: Array, task: Task, simulate: HostRuns) -> Posterior:
    """The same loops in Python, around the same compiled parts."""
    (key, last_key), state = jax.random.split(key), compiled(init)(task)
    while compiled(should_continue)(task, state):
        generation, count = compiled(_opened)(task, state, key), jnp.int32(0)
        while compiled(_is_short)(task, generation, state, count):
            simulate_key, theta, *proposed = compiled(_proposed)(task, generation, state, key)
            summaries = jnp.asarray(simulate(simulate_key, theta))
            state, count = compiled(_accepted)(task, generation, state, count, *proposed, summaries)
        state = compiled(_closed)(task, generation, state, count)
    return compiled(conclude)(task, state, last_key)


def _opened(task: Task, state: State, key: Array) -> Generation:
    plan, old, first = task.plan, state.particles, state.generation == 0
    scale = noise_scale(state.recent, task.observed)
    sorted_distances = jnp.where(old.weights > 0, task.distances(old.summary, scale), jnp.inf)
    sorted_distances, order = jax.lax.sort_key_val(sorted_distances, jnp.arange(plan.particles), is_stable=False)
    quantile = jnp.where(state.generation == 1, *plan.quantiles)
    tolerance = jnp.where(first, jnp.inf, jnp.maximum(_next_tolerance(sorted_distances, quantile), task.target))
    proposal_key = philox_key(jax.random.fold_in(key, state.simulations + 1))
    proposal, within = KernelDensity.wide(proposal_key, old.unconstrained, old.weights), sorted_distances <= tolerance
    wanted = plan.particles - jnp.where(first | (not plan.refined), 0, within.sum(dtype=jnp.int32))
    old = jax.tree.map(lambda field: field[order], old)
    return Generation(old, within, tolerance, scale, proposal.narrowed() if plan.refined else proposal, wanted)


def _is_short(task: Task, generation: Generation, state: State, count: Array) -> Array:
    return (count < generation.wanted) & _affordable(task, state)


def _proposed(task: Task, generation: Generation, state: State, key: Array) -> tuple[Array, Array, Array, Array]:
    """A key and a batch of parameters for the simulator; the same unconstrained; and which are valid proposals."""
    prior, batch = task.prior, task.plan.batch
    draw_key, simulate_key = jax.random.split(jax.random.fold_in(key, state.simulations))
    unconstrained, valid = jax.lax.cond(
        state.generation == 0,
        lambda: (jax.vmap(prior.unconstrain)(prior.sample(philox_key(draw_key), batch)), jnp.ones(batch, bool)),
        lambda: generation.proposal.sample(philox_key(draw_key), prior, batch),
    )
    return simulate_key, prior.rounded(jax.vmap(prior.constrain)(unconstrained)), unconstrained, valid


def _accepted(
    task: Task, generation: Generation, state: State, count: Array, unconstrained: Array, valid: Array, summaries: Array
) -> tuple[State, Array]:
    """With those of a batch that are within the tolerance added after the first `count` particles."""
    found = task.distances(summaries, generation.scale)
    accepted = valid & (found <= generation.tolerance) & (found < jnp.inf)
    rows = jnp.where(accepted, count + jnp.cumsum(accepted, dtype=jnp.int32) - 1, task.plan.particles)
    new = state.particles._replace(
        unconstrained=state.particles.unconstrained.at[rows].set(unconstrained),
        summary=state.particles.summary.at[rows].set(summaries),
    )
    return state._replace(
        particles=new,
        recent=Evidence.of(*(field[: len(state.recent.used)] for field in (unconstrained, summaries, found))),
        simulations=state.simulations + task.plan.batch,
        failures=state.failures + jnp.isinf(found).sum(dtype=jnp.int32),
    ), count + accepted.sum(dtype=jnp.int32)


def _closed(task: Task, generation: Generation, state: State, count: Array) -> State:
    """A new particle has the importance weight prior(θ) / proposal(θ) (Beaumont et al., arXiv:0805.2256).

    Old particles that are within the tolerance fill any empty places; if the simulations ran out with too few, so
    do the closest of the rest.
    """
    (old, within, _, scale, proposal, _), new, first = generation, state.particles, state.generation == 0
    log_ratio = jax.vmap(task.prior.unconstrained_log_prob)(new.unconstrained) - proposal.log_prob(new.unconstrained)
    too_few = count + within.sum(dtype=jnp.int32) < max(task.plan.particles // 16, LEAST_PARTICLES // 2)
    old = old._replace(weights=jnp.where(within | too_few, old.weights, 0))
    particles = pooled(new, jnp.where(first, 0, log_ratio), count, old)
    reached = jnp.where(particles.weights > 0, task.distances(particles.summary, scale), 0).max()
    return state._replace(
        particles=particles,
        tolerance=jnp.where(first & (task.discrepancy is None) & (reached > 0), jnp.inf, reached),
        generation=state.generation + 1,
    )


def _affordable(task: Task, state: State) -> Array:
    return state.simulations <= task.plan.max_simulations - task.plan.batch


def _next_tolerance(sorted_distances: Array, quantile: Array) -> Array:
    """The quantile; but under the largest distance, which with counts most particles may share."""
    count = jnp.isfinite(sorted_distances).sum()
    below_largest = jnp.where(sorted_distances < sorted_distances[count - 1], sorted_distances, 0).max()
    return jnp.minimum(sorted_distances[(quantile * (count - 1).astype(float)).astype(int)], below_largest)

"""Neural posterior estimation (Papamakarios and Murray, arXiv:1605.06376), amortised over all observations."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.errors import InputError
from jaxtpc.inference.host import HostSimulator, host_runs
from jaxtpc.inference.layout import Layout, Summary
from jaxtpc.inference.npe.amortised import LEAST_USABLE, fit
from jaxtpc.inference.npe.result import NeuralPosterior
from jaxtpc.inference.npe.stored import checked_parameters, stored_summaries
from jaxtpc.inference.posterior import Posterior
from jaxtpc.inference.prior_parts import Priors
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.problem import Simulator, failure_error, observed_summary, traced_simulator
from jaxtpc.inference.tracing import Traced, traced_layout
from jaxtpc.parallel.keys import Key, key_of, philox_key

LEAST_SIMULATIONS = 100
CHUNK = 2048  # simulations at a time, which bounds their memory


def npe(
    key: Key,
    simulator: Simulator | HostSimulator,
    prior: Priors,
    observed: Any,
    *,
    max_simulations: int = 10_000,
    summary: Summary = None,
) -> Posterior:
    """Infer the posterior of theta by neural posterior estimation (NPE), from at most `max_simulations` calls of
    `simulator(key, theta)`.

    `summary` reduces the observation and each draw to an array. Integer parameters reach the simulator as whole floats.
    It works under `jit` and `vmap`, unless the simulator is `on_host`. For many observations, train once with
    `train_npe`.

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
    simulator: Simulator | HostSimulator,
    prior: Priors,
    *,
    max_simulations: int = 10_000,
    summary: Summary = None,
) -> NeuralPosterior:
    """Train the network of `npe`, whose method `posterior(key, observed)` then serves any number of observations.

    >>> import numpyro.distributions as dist
    >>> def simulator(key, theta):
    ...     return theta + 0.1 * jax.random.normal(key, (1,))
    >>> trained = train_npe(jax.random.key(0), simulator, dist.Uniform(-5, 5), max_simulations=300)
    >>> [trained.posterior(jax.random.key(1), observed).status for observed in (1.0, 9.0)]
    ['ok', 'observation out of reach']
    """
    return _trained(key_of(key), simulator, prior, summary, max_simulations, [])


def fit_npe(key: Key, theta: Any, x: Any, prior: Priors, *, summary: Summary = None) -> NeuralPosterior:
    """Train the network of `npe` on stored simulations: parameters `theta` (runs, dim) that were drawn from the
    `prior`, and the data `x` that they gave.

    `x` is an array, a table or a dictionary of arrays, with a run on each row; or a list, in which None is a run that
    failed. `summary` is applied to each run, and may be plain Python.

    >>> import numpyro.distributions as dist
    >>> random = np.random.default_rng(0)
    >>> theta = random.uniform(-5, 5, (300, 1))
    >>> trained = fit_npe(0, theta, random.normal(theta, 0.1), dist.Uniform(-5, 5))
    >>> round(float(trained.posterior(1, [1.0]).mean()[0]), 1)
    1.0
    """
    joined, (layout, summaries) = Prior.of(prior), stored_summaries(x, summary)
    if len(summaries) < LEAST_SIMULATIONS:
        raise InputError(f"x has {len(summaries)} runs; give at least {LEAST_SIMULATIONS}, one on each row")
    _check_failures(len(summaries), (~np.isfinite(summaries).all(axis=1)).sum())
    key, theta = key_of(key), checked_parameters(theta, joined, len(summaries))
    random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    theta += joined.is_integer * random.uniform(-0.49, 0.49, theta.shape)  # as `Prior.sample` spreads them
    order = random.permutation(len(theta))  # a file may be sorted
    return NeuralPosterior(fit(key, joined, theta[order], summaries[order]), layout, summary)


def _trained(
    key: Array,
    simulator: Simulator | HostSimulator,
    prior: Priors,
    summary: Summary,
    most: int,
    observations: list[Any],
) -> NeuralPosterior:
    """The `observations` are checked first, so that a mistake in one costs no training."""
    if not LEAST_SIMULATIONS <= most < 2**31:
        raise InputError(f"max_simulations is {most}; give from {LEAST_SIMULATIONS} to 2e9")
    joined, (simulate_key, fit_key) = Prior.of(prior), jax.random.split(key)
    if isinstance(simulator, HostSimulator):
        layout = Layout.of(summary, observations[0], is_observed=True) if observations else None
    else:
        layout = traced_layout(key, simulator, summary, joined.dim)
    for observed in observations:
        observed_summary(summary, observed, layout)
    if isinstance(simulator, HostSimulator):
        theta, summaries, layout = _simulated_on_host(simulate_key, joined, simulator, summary, layout, int(most))
    else:
        assert layout is not None
        simulate = traced_simulator(key, simulator, summary, layout, joined.dim)
        theta, summaries, failures = _simulated(simulate_key, joined, simulate, int(most))
        _check_failures(len(theta), failures)
    return NeuralPosterior(fit(fit_key, joined, theta, summaries), layout, summary)


@partial(jax.jit, static_argnums=3)
def _simulated(key: Array, prior: Prior, simulate: Traced, most: int) -> tuple[Array, Array, Array]:
    """Draws of the prior, their summaries, and how many failed."""
    chunks = -(-most // CHUNK)

    def chunk(key: Array) -> tuple[Array, Array]:
        draw_key, simulate_key = jax.random.split(key)
        theta = prior.sample(philox_key(draw_key), most // chunks)
        return theta, simulate(simulate_key, prior.rounded(theta))

    theta, summaries = (jax.lax.collapse(rows, 0, 2) for rows in jax.lax.map(chunk, jax.random.split(key, chunks)))
    return theta, summaries, (~jnp.isfinite(summaries).all(axis=1)).sum()


def _simulated_on_host(
    key: Array, prior: Prior, simulator: HostSimulator, summary: Summary, layout: Layout | None, count: int
) -> tuple[Array, Array, Layout]:
    draw_key, simulate_key = jax.random.split(key)
    theta = _draws(prior, philox_key(draw_key), count)
    with host_runs(simulator, summary, layout, count) as simulate:
        summaries = simulate(simulate_key, prior.rounded(theta))
        _check_failures(count, (~np.isfinite(summaries).all(axis=1)).sum())
    assert simulate.layout is not None
    return theta, jnp.asarray(summaries), simulate.layout


def _check_failures(simulations: int, failures: Any) -> None:
    if not isinstance(failures, jax.core.Tracer) and simulations - int(failures) < LEAST_USABLE:
        raise failure_error(simulations, failures)


_draws = jax.jit(Prior.sample, static_argnums=2)

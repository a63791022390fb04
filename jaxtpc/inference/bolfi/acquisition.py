"""BOLFI's acquisition rules. Each gives an energy, and new parameters are drawn from prior × exp(-energy)."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array

from jaxtpc.inference.evidence import Evidence

type Energy = Callable[[Array], Array]


def lower_confidence_bound(model: Any, evidence: Evidence, step: Array) -> Energy:
    """The lower confidence bound μ - √(β v) of the discrepancy, whose GP has the mean μ and the variance v.

    At acquisition t in d dimensions, β = 2 log(t^(2d+2) π² / 0.3), as in ELFI (after Srinivas et al.,
    arXiv:0912.3995).
    """
    exploration = 2 * ((2 * evidence.theta.shape[1] + 2) * jnp.log(jnp.asarray(step, float)) + math.log(np.pi**2 / 0.3))

    def energy(theta: Array) -> Array:
        mean, variance, _ = model.predict(theta)
        return model.energy(mean - jnp.sqrt(exploration * variance))

    return energy


def maximum_variance(model: Any, evidence: Evidence, step: Array) -> Energy:
    """The randomised maximum-variance rule (Järvenpää et al., arXiv:1704.00520): draws follow the prior times the
    standard deviation, under the GP, of the acceptance probability.

    The tolerance is one standard deviation of the noise above the least discrepancy predicted so far.
    """
    means, _, noise = jax.vmap(model.predict)(evidence.theta)
    tolerance = jnp.where(evidence.used, means + jnp.sqrt(noise), jnp.inf).min()
    return lambda theta: -log_acceptance_variance(tolerance, *model.predict(theta)) / 2


def log_acceptance_variance(tolerance: Array, mean: Array, variance: Array, noise: Array) -> Array:
    """log Var Φ((tolerance - f) / √noise), for f ~ N(mean, variance).

    The variance is a difference of Owen's T functions, taken here as one integral so that nothing cancels.
    """
    gap2, start = (tolerance - mean) ** 2 / (noise + variance), jnp.sqrt(noise / (noise + 2 * variance))
    length = 2 * variance / (noise + 2 * variance) / (1 + start)
    nodes, weights = (values.astype(np.float32) for values in np.polynomial.legendre.leggauss(8))
    t2 = 1 + (start + length * (nodes + 1) / 2) ** 2
    return logsumexp(-gap2 * t2 / 2, b=weights / t2) + jnp.log(length / (2 * np.pi))


ACQUISITIONS = {"lcb": lower_confidence_bound, "max-variance": maximum_variance}

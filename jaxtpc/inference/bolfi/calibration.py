"""A surrogate against simulations that are left out of it: the power that calibrates its loss, and a test of both."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.inference.bolfi.surrogates import DiscrepancyModel
from jaxtpc.inference.bolfi.synthetic import SummaryModel
from jaxtpc.inference.evidence import Evidence

TESTED = 160  # simulations; the cost goes as their square
TAIL = 0.05  # the share of truths that central 95% intervals should miss
MOST_EXCESS = 3.5  # standard deviations, of the number that they do miss


def likelihood_power(model: SummaryModel | DiscrepancyModel, evidence: Evidence) -> Array:
    """The power w for which the generalised posterior, prior × exp(-w loss), has the sampling variance of the loss's
    minimum (information matching: Lyddon, Holmes and Walker, Biometrika 106, 465).

    For a true log-likelihood, the score's covariance J at the true parameters equals the mean Hessian H (Bartlett's
    identity). Each simulation near the best fit serves in turn as an observation whose truth is known, which gives J
    and H for the loss, the GP's own error included. Then w = tr(G H) / tr(G J), where G ≈ H⁻¹ gives equal weight to
    the directions that the data constrain. It costs no further simulation.
    """
    weights, rows = jax.lax.top_k(model.near, len(model.near) // 2 + 1)

    def derivatives(row: Array) -> tuple[Array, Array]:
        loss = model.leave_one_out_loss(row)
        gradient = jax.grad(lambda offset: loss(evidence.theta[row] + model.standardise.scale * offset))
        hessian, slope = jax.jacfwd(lambda offset: (gradient(offset),) * 2, has_aux=True)(
            jnp.zeros_like(model.standardise.scale)
        )
        return jnp.outer(slope, slope), hessian

    weights = weights[:, None, None]
    score_covariance, curvature = (
        jnp.where(weights > 0, weights * term, 0).sum(axis=0) for term in jax.vmap(derivatives)(rows)
    )
    # With J⁺ H of order w in each constrained direction, those curved less than the evidence is wide drop out.
    values, vectors = jnp.linalg.eigh(curvature)
    along = (vectors[:, None] * score_covariance[:, :, None] * vectors[None]).sum(axis=(0, 1))
    values = jnp.maximum(values, 0)
    floor = along.sum() / values.sum()
    metric = values / (values + floor) ** 2
    return jnp.nan_to_num((metric * values).sum() / (metric * along).sum())


def undercovers(model: SummaryModel | DiscrepancyModel, evidence: Evidence, power: Array) -> Array:
    """Whether the 95% intervals of any parameter miss too many truths, in simulation-based calibration
    (arXiv:1804.06788) that costs no further simulation.

    Each simulation near the best fit is left out and serves as an observation. Its prior is the set of all their
    parameters, so that its posterior is a sum over them, in which a right likelihood gives its truth a uniform rank.
    """
    weights, rows = jax.lax.top_k(model.near, min(len(model.near) // 2 + 1, TESTED))
    theta, counted = evidence.theta[rows], weights > 0

    def missed(row: Array) -> Array:
        posterior = jax.nn.softmax(-power * jax.vmap(model.leave_one_out_loss(row))(theta), where=counted)
        return abs((posterior[:, None] * jnp.sign(theta - evidence.theta[row][None])).sum(axis=0)) > 1 - TAIL

    misses, expected = (
        (jax.vmap(missed)(rows) & counted[:, None]).sum(axis=0, dtype=float),
        TAIL * counted.sum(dtype=float),
    )
    return (misses > expected + MOST_EXCESS * jnp.sqrt(expected) + 1).any()

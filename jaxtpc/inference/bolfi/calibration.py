"""The power that turns a surrogate's loss into a negative log-likelihood, estimated from its own simulations."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.inference.bolfi.surrogates import DiscrepancyModel, SummaryModel
from jaxtpc.inference.evidence import Evidence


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

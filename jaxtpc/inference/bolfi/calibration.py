"""The factor that turns a surrogate's misfit into a negative log-likelihood, from its own simulations."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.inference.bolfi.surrogates import DiscrepancyModel, SummaryModel
from jaxtpc.inference.evidence import Evidence


def likelihood_power(model: SummaryModel | DiscrepancyModel, evidence: Evidence) -> Array:
    """The w for which exp(-w misfit) is as wide as the error of its own minimum.

    For a true log-likelihood, the gradient's covariance J at the true parameters equals the mean curvature H
    (Bartlett's identity). Each simulation near the best fit serves in turn as an observation whose truth is
    known, which gives J and H for the misfit, the GP's own error included. Then w = tr(G H) / tr(G J), where
    G ≈ H⁻¹ weighs the directions that the data constrain alike. It costs no further simulation.
    """
    weights, rows = jax.lax.top_k(model.near, len(model.near) // 2 + 1)

    def derivatives(row: Array) -> tuple[Array, Array]:
        misfit = model.misfit_of(row)
        gradient = jax.grad(lambda offset: misfit(evidence.theta[row] + model.units.scale * offset))
        hessian, slope = jax.jacfwd(lambda offset: (gradient(offset),) * 2, has_aux=True)(
            jnp.zeros_like(model.units.scale)
        )
        return jnp.outer(slope, slope), hessian

    weights = weights[:, None, None]
    spread, curvature = (jnp.where(weights > 0, weights * term, 0).sum(axis=0) for term in jax.vmap(derivatives)(rows))
    # With J⁺ H of order w in each constrained direction, those curved less than the evidence is wide drop out.
    values, vectors = jnp.linalg.eigh(curvature)
    along = (vectors[:, None] * spread[:, :, None] * vectors[None]).sum(axis=(0, 1))
    values = jnp.maximum(values, 0)
    floor = along.sum() / values.sum()
    metric = values / (values + floor) ** 2
    return jnp.nan_to_num((metric * values).sum() / (metric * along).sum())

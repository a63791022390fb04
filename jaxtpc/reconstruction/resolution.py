"""The best position resolution that a detector allows."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.detector.simulation.areas import CHUNK
from jaxtpc.detector.simulation.interactions import Interaction, over_interactions


def resolution(
    detector: Detector | str | Path, x: Any, y: Any, electrons: Any, depth: Any = 0.0
) -> Float[Array, "..."]:
    """The Cramér-Rao bound on √(var x + var y), in cm, for `electrons` made at `x`, `y` and `depth`, which broadcast.

    No unbiased estimate from the top pattern does better. The charge counts as unknown, and the losses, the charge
    spread, the model error and the distortion are included. It is differentiable in the event and in the detector.

    >>> round(float(resolution(Detector.load("xenon1t"), 0.0, 0.0, 25)), 1)
    0.6
    """
    return over_interactions(_bound, (), CHUNK, detector, x, y, electrons, depth)


def _bound(detector: Detector, event: Interaction) -> Scalar:
    """√(C_xx + C_yy), where C⁻¹ = Σ ∇μ_i ∇μ_iᵀ / σ_i² is the Fisher information on (x, y, log charge), from the mean
    μ_i and the variance σ_i² of each top tube's area.
    """
    x, y, electrons, depth, _ = event

    def moments(theta: Array) -> tuple[PerTopTube, PerTopTube]:
        photons = jnp.exp(theta[2]) * electrons * detector.photons_from_depth(x, y, depth)
        shares = detector.shares(*detector.to_s2(theta[0], theta[1], depth))
        mean, variance = detector.tubes_at(depth).area_moments(photons * shares)
        return mean[: detector.tubes.n_top], variance[: detector.tubes.n_top]

    slopes, variance = jax.jacfwd(moments, has_aux=True)(jnp.stack([x, y, 0 * x]))
    information = jnp.matmul(slopes.T, slopes / (variance[:, None] + 1e-12), precision="highest")
    return jnp.where(electrons > 0, jnp.sqrt(jnp.linalg.inv(information).diagonal()[:2].sum()), jnp.inf)

"""A formula for the field distortion, for detectors that have no table."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxtpc.detector.physics.optics import Scalar


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DistortionFormula:
    """How far (cm) drifting electrons move outward, from ρ = r / radius and u = depth / drift length:

        -bulk u² ρ - (wall + wall_growth √u) ρ^(2 + sharpness / (1 + softening u))

    The first term is the inward tilt of the bulk field; the second is the repulsion from the wall, which
    extends further in as the depth grows.
    """

    bulk: Scalar
    wall: Scalar
    wall_growth: Scalar
    sharpness: Scalar
    softening: Scalar

    def __call__(self, rho: Scalar, u: Scalar) -> Scalar:
        rho, u = jnp.minimum(rho, 1), jnp.clip(u, 1e-12, 1)
        wall_profile = jnp.exp((2 + self.sharpness / (1 + self.softening * u)) * jnp.log(rho))
        return -self.bulk * u**2 * rho - (self.wall + self.wall_growth * jnp.sqrt(u)) * wall_profile

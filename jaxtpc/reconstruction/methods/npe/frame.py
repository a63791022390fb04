"""The coordinates in which a network gives one event's posterior: pulls from a first estimate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.nn.mixture import TruncatedNormalMixture
from jaxtpc.reconstruction.methods.summary.fit import PatternSummary
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D

MAX_PULL = 30.0  # a summary that has failed altogether must not destabilise the training


class Frame(NamedTuple):
    """The direction of the radius; and the origin and the unit of the three coordinates."""

    cos: Scalar
    sin: Scalar
    origin: Float[Array, " 3"]
    unit: Float[Array, " 3"]

    def coordinates(self, x: Scalar, y: Scalar, electrons: Scalar) -> Float[Array, " 3"]:
        place = jnp.stack([self.cos * x + self.sin * y, self.cos * y - self.sin * x, jnp.log(electrons)])
        return jnp.clip((place - self.origin) / self.unit, -MAX_PULL, MAX_PULL)

    def rotated(self, along: Array, across: Array) -> tuple[Array, Array]:
        return self.cos * along - self.sin * across, self.sin * along + self.cos * across

    def positions(self, key: Array, mixture: TruncatedNormalMixture, count: int) -> Float[Array, "count 2"]:
        """Draws of (x, y) from a mixture in this frame."""
        pulls = jax.vmap(mixture.sample, (0, None, None))(jax.random.split(key, count), -jnp.inf, jnp.inf)
        along, across, _ = (self.origin[None] + self.unit[None] * pulls).T
        return jnp.column_stack(self.rotated(along, across))


class RadialErrors(NamedTuple):
    """A fit's direction from the axis; its errors (cm) `along` and `across` that; and their correlation, the `tilt`."""

    cos: Scalar
    sin: Scalar
    along: Scalar
    across: Scalar
    tilt: Scalar

    @staticmethod
    def of(detector: Detector, summary: PatternSummary, normal: Gaussian2D) -> "RadialErrors":
        r, radius = radius_of(normal.x, normal.y), detector.radius
        cos, sin = jnp.where(r > 1e-4, normal.x / r, 1), normal.y / r
        step_variance = (summary.last_step**2 / radius) ** 2  # a long step leaves an error of its own
        along, across = (
            jnp.minimum(jnp.sqrt(normal.variance_along(*axis) + step_variance), radius / 2)
            for axis in [(cos, sin), (-sin, cos)]
        )
        tilt = (cos * sin * (normal.yy - normal.xx) + (cos**2 - sin**2) * normal.xy) / (along * across)
        return RadialErrors(cos, sin, along, across, jnp.clip(tilt, -1, 1))

"""Normal distributions in the plane, as five scalars: XLA is slow on batches of 2 x 2 matrices."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of


class Gaussian2D(NamedTuple):
    """A centre (cm) and a covariance (cm²)."""

    x: Scalar
    y: Scalar
    xx: Scalar
    xy: Scalar
    yy: Scalar

    @staticmethod
    def of_information(detector: Detector, x: Scalar, y: Scalar, xx: Scalar, xy: Scalar, yy: Scalar) -> "Gaussian2D":
        """From the inverse of its covariance. A prior as wide as the disc keeps it finite."""
        xx, yy = (along + 1 / detector.radius**2 for along in (xx, yy))
        determinant = jnp.maximum(xx * yy - xy**2, 1e-5 * xx * yy)
        return Gaussian2D(x, y, yy / determinant, -xy / determinant, xx / determinant)

    @staticmethod
    def of_points(x: Array, y: Array, mass: Array, floor: Scalar | float) -> "Gaussian2D":
        """The mean and covariance of points whose `mass` sums to one, with `floor` added to the variances."""
        mean_x, mean_y = (mass * x).sum(), (mass * y).sum()
        x, y = x - mean_x, y - mean_y
        return Gaussian2D(
            mean_x, mean_y, (mass * x**2).sum() + floor, (mass * x * y).sum(), (mass * y**2).sum() + floor
        )

    @property
    def correlation(self) -> Scalar:
        return self.xy / jnp.sqrt(self.xx * self.yy)

    @property
    def least_variance(self) -> Scalar:
        """Along the minor axis."""
        return (self.xx * self.yy - self.xy**2) / (
            (self.xx + self.yy) / 2 + jnp.hypot((self.xx - self.yy) / 2, self.xy)
        )

    def widened(self, factor: Scalar) -> "Gaussian2D":
        """With its covariance times the factor."""
        return Gaussian2D(self.x, self.y, *(factor * each for each in self[2:]))

    def with_model_errors(self, detector: Detector, depth: Scalar) -> "Gaussian2D":
        """With the errors of the light map's position and of the distortion from this depth."""
        r, even = radius_of(self.x, self.y), detector.position_error**2
        radial = sum(error**2 for error in detector.radial_error(r, depth)) / r**2
        xx, yy = self.xx + even + radial * self.x**2, self.yy + even + radial * self.y**2
        return self._replace(xx=xx, xy=self.xy + radial * self.x * self.y, yy=yy)

    def times(self, u: Array, v: Array) -> tuple[Array, Array]:
        """The covariance applied to a vector."""
        return self.xx * u + self.xy * v, self.xy * u + self.yy * v

    def variance_along(self, u: Array, v: Array) -> Array:
        return self.xx * u**2 + 2 * self.xy * u * v + self.yy * v**2

    def chi2(self, x: Array, y: Array) -> Array:
        """The squared Mahalanobis distance of a point from the centre."""
        return self.variance_along(y - self.y, self.x - x) * (1 / (self.xx * self.yy - self.xy**2))

    def contour(self, sigmas: float, count: int) -> tuple[Array, Array]:
        """`count` points around the contour at `sigmas`."""
        angle = 2 * np.pi * np.arange(count, dtype=np.float32) / count
        along, across = sigmas * np.cos(angle) / jnp.sqrt(self.xx), sigmas * np.sin(angle)
        rest = jnp.sqrt(jnp.maximum(self.yy - self.xy**2 / self.xx, 0))
        return self.x + self.xx * along, self.y + self.xy * along + rest * across

    def within(self, radius: Scalar, towards: tuple[Scalar, Scalar]) -> "Gaussian2D":
        """Moved to its likeliest point within `radius`, taking the wall as straight in the direction `towards`."""
        u, v = (coordinate / radius_of(*towards) for coordinate in towards)
        excess = jnp.maximum(self.x * u + self.y * v - radius, 0) / self.variance_along(u, v)
        back_x, back_y = self.times(excess * u, excess * v)
        x, y = self.x - back_x, self.y - back_y
        scale = jnp.minimum(radius / radius_of(x, y), 1)
        return self._replace(x=scale * x, y=scale * y)

    def within_s2_radius(self, detector: Detector, depth: Scalar, towards: tuple[Scalar, Scalar]) -> "Gaussian2D":
        """Moved `within` the largest radius at which electrons from this depth can make an S2."""
        return self.within(detector.furthest_s2(*towards, depth), towards)

"""Formulas for where light goes and how much is made, for detectors that have no table."""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

type Scalar = Float[Array, ""]
type PerTopTube = Float[Array, " top"]


class Pattern(Protocol):
    """A pytree that gives the light reaching `tubes` at these positions, from an S2 at (x, y)."""

    def __call__(self, tubes: Float[Array, "top 2"], x: Scalar, y: Scalar) -> PerTopTube: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PatternFormula:
    """Light reaching each top tube, on any scale: direct, scattered, and mirrored in the wall.

        direct (1 + d²/width²)^-power + diffuse exp(-d²/diffuse_width²) + mirror (1 + m²/mirror_width²)^-power

    d is the horizontal distance (cm) from the S2 to the tube, and m that to the tube's image in a wall at
    `mirror_radius`. A small tube at height h sees `width` = h and `power` = 1.5 from its solid angle alone.
    """

    width: Scalar
    power: Scalar
    direct: PerTopTube
    diffuse: PerTopTube
    diffuse_width: Scalar
    mirror: Scalar
    mirror_width: Scalar
    mirror_radius: Scalar

    def __call__(self, tubes: Float[Array, "top 2"], x: Scalar, y: Scalar) -> PerTopTube:
        tube_x, tube_y = tubes.T
        tube_r = radius_of(tube_x, tube_y)
        stretch = 2 * self.mirror_radius / tube_r - 1
        d2 = (x - tube_x) ** 2 + (y - tube_y) ** 2
        m2 = (x - stretch * tube_x) ** 2 + (y - stretch * tube_y) ** 2
        mirror = jnp.where(tube_r > 1e-3 * self.mirror_radius, self.mirror, 0)  # the axis has no image
        return (
            self.direct * self._falloff(d2 / self.width**2)
            + self.diffuse * jnp.exp(-d2 / self.diffuse_width**2)
            + mirror * self._falloff(m2 / self.mirror_width**2)
        )

    def _falloff(self, distance2: Array) -> Array:
        return jnp.exp(-self.power * jnp.log(1 + distance2))  # XLA vectorises exp and log, but not a power


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Paraboloid:
    """A smooth map of the disc: centre + slope_x u + slope_y v + curvature (u² + v²), (u, v) = (x, y) / R."""

    centre: Scalar
    slope_x: Scalar
    slope_y: Scalar
    curvature: Scalar

    def __call__(self, u: Scalar, v: Scalar) -> Scalar:
        return self.centre + self.slope_x * u + self.slope_y * v + self.curvature * (u**2 + v**2)

    def bounds(self) -> tuple[float, float]:
        """Numbers between which it stays on the disc."""
        centre, slope_x, slope_y, curvature = map(float, jax.tree.leaves(self))
        tilt = (slope_x**2 + slope_y**2) ** 0.5
        return centre + min(curvature, 0) - tilt, centre + max(curvature, 0) + tilt


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class S1Collection:
    """The S1's light collection over its mean in the volume, for u = depth / drift length and ρ = r / radius:

    1 + depth_slope (u - 1/2) + curvature (ρ² - 1/2)
    """

    depth_slope: Scalar
    curvature: Scalar

    def __call__(self, rho: Scalar, u: Scalar) -> Scalar:
        return 1 + self.depth_slope * (u - 0.5) + self.curvature * (jnp.minimum(rho, 1) ** 2 - 0.5)


def radius_of(x: Array, y: Array) -> Array:
    """√(x² + y²), with a finite gradient on the axis."""
    return jnp.sqrt(x**2 + y**2 + 1e-12)


def sunflower(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spread points on the unit disc, along Vogel's golden-angle spiral."""
    index = np.arange(count)
    points = np.sqrt((index + 0.5) / count) * np.exp(1j * np.pi * (3 - 5**0.5) * index)
    return points.real.astype(np.float32), points.imag.astype(np.float32)

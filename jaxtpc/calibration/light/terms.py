"""The terms of the series that corrects the logarithm of a light map.

With a parameter for every cell, a map could be stretched over the disc at will, since no position is known. So each
term is tied to the tubes: it depends on the distance and the direction from the tube to the S2, and on the wall.
"""

from enum import IntEnum

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, radius_of


class Kind(IntEnum):
    """What a term describes. Those of one kind share the width of their prior."""

    DISTANCE = 0
    WALL = 1  # its reflection
    RIM = 2  # tubes that it partly hides
    SCATTERED = 3  # light that depends on where in the array the tube and the S2 are
    MESH = 4  # whose transparency depends on the direction


# Each shared term's kind, its order in the distance, and the index of its other factor among those of its kind.
HARMONICS = 2, 3, 4, 6
SHARED = np.array(
    [(Kind.DISTANCE, order, 0) for order in range(1, 12)]
    + [(Kind.WALL, order, near) for near in range(4) for order in range(7)]
    + [(Kind.RIM, order, 0) for order in range(1, 4)]
    + [(Kind.SCATTERED, order, place) for place in range(3) for order in range(1, 4)]
    + [(Kind.MESH, order, wave) for wave in range(2 * len(HARMONICS)) for order in range(2)]
)
# Higher orders are expected to be smaller.
SHARED_SIZE = (SHARED[:, 1].clip(1) * np.where(SHARED[:, 0] == Kind.WALL, SHARED[:, 2] + 1, 1)) ** -1.5
OWN = "shift", "shift", "width", "tail"
WALL_BEYOND = 1.03  # the mirror lies a little outside the liquid and the tubes


def shared_terms(detector: Detector, x: Array, y: Array) -> list[PerTopTube]:
    """The value of each of `SHARED`, for an S2 here."""
    tube_x, tube_y = detector.tubes.position[: detector.tubes.n_top].T
    tube_r, pitch = radius_of(tube_x, tube_y), detector.pitch
    wall, along = WALL_BEYOND * jnp.maximum(detector.radius, tube_r.max()), x * tube_x + y * tube_y
    # How much longer, in its square, the way to the tube's image in the wall is than the way to the tube.
    detour = 4 * (wall - tube_r) * jnp.maximum(wall - along / tube_r, 0)
    factors = {
        Kind.DISTANCE: [jnp.ones_like(tube_r)],
        Kind.WALL: _chebyshev(2 / (1 + detour / jnp.minimum(3 * pitch, wall) ** 2) - 1, 4)[1:],
        Kind.RIM: [1 / (1 + (2 * (wall - tube_r) / pitch) ** 4)],
        Kind.SCATTERED: [each / wall**2 for each in (tube_r**2, x**2 + y**2, along)],
        Kind.MESH: _harmonics((x - tube_x) / pitch, (y - tube_y) / pitch),
    }
    by_distance = _chebyshev(2 * jnp.minimum(detector.distance_to_tubes(x, y), 1) - 1, SHARED[:, 1].max())
    return [by_distance[order] * factors[Kind(kind)][index] for kind, order, index in SHARED]


def own_terms(detector: Detector, x: Array, y: Array) -> list[PerTopTube]:
    """The value of each of `OWN`, of which every tube has its own coefficients. All vanish right under the tube."""
    tube_x, tube_y = detector.tubes.position[: detector.tubes.n_top].T
    u, v = (x - tube_x) / detector.pitch, (y - tube_y) / detector.pitch
    near = 1 / (1 + u**2 + v**2)
    return [u * near, v * near, 1 - near, detector.distance_to_tubes(x, y)]


def _harmonics(u: Array, v: Array) -> list[Array]:
    """The cosine and the sine of each multiple of the direction, fading towards the tube, where it has none."""
    fade = 1 / jnp.sqrt(1 + u**2 + v**2)
    powers = [(u * fade, v * fade)]
    while len(powers) < max(HARMONICS):
        (a, b), (c, d) = powers[0], powers[-1]
        powers.append((a * c - b * d, a * d + b * c))
    return [part for order in HARMONICS for part in powers[order - 1]]


def _chebyshev(x: Array, order: int) -> list[Array]:
    values = [jnp.ones_like(x), x]
    while len(values) <= order:
        values.append(2 * x * values[-1] - values[-2])
    return values

"""The S2 position that best fits a top pattern, and the likelihood's shape around it.

Given their total N, the areas a_i are multinomial in the shares p_i(x, y) of the live tubes, with a variance
that the charge spread widens by the tubes' dispersion φ. So the log-likelihood is Σ a_i log p_i / φ.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector import Detector
from jaxtpc.detector.optics import PerTube, Scalar, radius_of
from jaxtpc.reconstruction.ellipse import Ellipse

MAX_STEPS = 12
SETTLED = 0.5  # standard deviations; the step that is this short is still taken, and leaves far less


class LocalFit(NamedTuple):
    """The model at one position: the shares, the gradients of their logs, and the normal that it implies."""

    share: PerTube
    slope_x: PerTube
    slope_y: PerTube
    normal: Ellipse


def tube_pitch(detector: Detector) -> Scalar:
    """The distance between top tubes, were they packed hexagonally over the disc."""
    return detector.radius * (2 * np.pi / 3**0.5 / detector.tubes.n_top) ** 0.5


def log_likelihood(detector: Detector, area: PerTube, weight: PerTube, x: Array, y: Array) -> Array:
    """The log-likelihood at many S2 positions. `weight` is each tube's relative response: 0 if left out.

    With the same positions for every event, `vmap` turns this into two matrix products.
    """
    light = jax.vmap(detector.top_light)(x, y)
    fit = jnp.matmul(area, jnp.log(light).T, precision="highest")
    live = jnp.matmul(weight, light.T, precision="highest")
    return (fit - area.sum() * jnp.log(live)) / detector.tubes.dispersion


def local_fit(detector: Detector, area: PerTube, weight: PerTube, x: Scalar, y: Scalar) -> LocalFit:
    """One step of Fisher scoring from (x, y)."""
    light, change = jax.linearize(detector.top_light, x, y)
    one, zero = jnp.ones_like(x), jnp.zeros_like(x)
    share = weight * light / (weight * light).sum()
    # The `where` also keeps XLA from fusing the look-up into the sums below, which doubles its cost.
    slopes = (jnp.where(weight > 0, change(*direction) / light, 0) for direction in ((one, zero), (zero, one)))
    slope_x, slope_y = (slope - (share * slope).sum() for slope in slopes)
    count = area.sum() / detector.tubes.dispersion
    floor = 1 / detector.radius**2  # a pattern that says nothing leaves the whole disc
    xx, yy = (count * (share * slope**2).sum() + floor for slope in (slope_x, slope_y))
    xy = count * (share * slope_x * slope_y).sum()
    determinant = jnp.maximum(xx * yy - xy**2, 1e-5 * xx * yy)
    normal = Ellipse(x, y, yy / determinant, -xy / determinant, xx / determinant)
    step_x, step_y = normal.times(*((area * slope).sum() / detector.tubes.dispersion for slope in (slope_x, slope_y)))
    return LocalFit(share, slope_x, slope_y, normal._replace(x=x + step_x, y=y + step_y))


def best_position(detector: Detector, area: PerTube, live: PerTube) -> tuple[Scalar, Scalar]:
    """The likeliest S2 position on the disc: the best of a coarse scan, then Fisher scoring."""

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, y, steps, _ = state
        normal = local_fit(detector, area, live, x, y).normal.within(detector.radius, (x, y))
        step_x, step_y = normal.x - x, normal.y - y
        # Steps shrink after the first few, which ends any oscillation across a kink in a tabulated map.
        scale = jnp.minimum(tube_pitch(detector) / 2 / radius_of(step_x, step_y), jnp.where(steps < 5, 1, 0.5))
        return x + scale * step_x, y + scale * step_y, steps + 1, normal.chi2(x, y)

    nodes_x, nodes_y = (detector.radius * unit for unit in _sunflower(max(2 * detector.tubes.n_top + 2, 128)))
    # The scan knows only the tubes that are dead in every event, which spares it one of its matrix products.
    scan = log_likelihood(detector, area, detector.tubes.alive[: len(area)], nodes_x, nodes_y)
    index = np.arange(len(scan), dtype=np.float32)
    best = ((scan == scan.max()) * index).max().astype(int)  # several times faster than argmax on a CPU
    start: tuple[Array, ...] = (nodes_x[best], nodes_y[best], jnp.int32(0), jnp.full_like(nodes_x[best], jnp.inf))
    x, y, _, _ = jax.lax.while_loop(lambda s: (s[2] < MAX_STEPS) & (s[3] > SETTLED**2), improve, start)
    return x, y


def _sunflower(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spread points on the unit disc."""
    index = np.arange(count)
    points = np.sqrt((index + 0.5) / count) * np.exp(1j * np.pi * (3 - 5**0.5) * index)
    return points.real.astype(np.float32), points.imag.astype(np.float32)

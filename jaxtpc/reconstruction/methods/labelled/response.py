"""From an event's summary to a first estimate of its position and charge, and to the network's features."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.inference.linear import product
from jaxtpc.reconstruction.methods.labelled.drift import drift_terms
from jaxtpc.reconstruction.methods.npe.frame import Frame, RadialErrors
from jaxtpc.reconstruction.methods.summary.fit import PatternSummary

LEAST_ERROR = 0.01  # of the charge, and in distances between tubes: no map is learned better


class Response(NamedTuple):
    """The coefficients of the `drift_terms` for the shift (cm) from an interaction to its S2, `forward`; for that
    `back`; and for the logarithm of the area that an electron gives, `attenuation`. Over the S2's position, that
    logarithm at the surface, `log_yield`, and that of the density of training events."""

    forward: Float[Array, "terms 2"]
    back: Float[Array, "terms 2"]
    attenuation: Float[Array, "terms 1"]
    log_yield: Float[Array, "side side"]
    log_density: Float[Array, "side side"]

    def to_s2(self, detector: Detector, x: Scalar, y: Scalar, depth: Scalar) -> tuple[Scalar, Scalar]:
        shift_x, shift_y = product(_terms(detector, x, y, depth), self.forward)
        return x + shift_x, y + shift_y

    def frame_and_features(
        self, detector: Detector, summary: PatternSummary, top_area: Scalar, depth: Scalar
    ) -> tuple[Frame, Array]:
        """Only the first feature tells the event's size. A stored network depends on all their definitions."""
        normal, radius = summary.normal, detector.radius
        cos, sin, along, across, tilt = RadialErrors.of(detector, summary, normal)
        x_s2, y_s2, *_ = normal.within(radius, normal[:2])
        terms = _terms(detector, x_s2, y_s2, depth)
        x, y = jnp.stack(normal[:2]) + product(terms, self.back)
        index = [(place / radius + 1) * (len(self.log_yield) - 1) / 2 for place in (x_s2, y_s2)]
        log_yield, log_density = (map_coordinates(each, index, 1, "nearest") for each in self[-2:])
        log_electrons = jnp.log(summary.area / summary.live_share) - log_yield - product(terms, self.attenuation)[0]
        variance = detector.tubes.dispersion / summary.area
        floor = LEAST_ERROR * detector.pitch
        unit = jnp.stack([jnp.hypot(along, floor), jnp.hypot(across, floor), jnp.sqrt(variance + LEAST_ERROR**2)])
        frame = Frame(cos, sin, jnp.stack([cos * x + sin * y, cos * y - sin * x, log_electrons]), unit)
        positive = [summary.area, along / jnp.sqrt(variance), across / along, summary.live_share]
        positive += [0.3 + summary.reduced_chi2, 1 + summary.worst_chi2, 0.5 + summary.last_step / along]
        others = [
            top_area / summary.area,
            depth / detector.drift_length,
            x / radius,
            y / radius,
            radius_of(x, y) / radius,
        ]
        others += [jnp.tanh((radius - radius_of(x, y)) / (4 * unit[0])), tilt, jnp.minimum(log_density, 0)]
        return frame, jnp.stack([*map(jnp.log, positive), *others])


def _terms(detector: Detector, x: Scalar, y: Scalar, depth: Scalar) -> Array:
    return jnp.stack(drift_terms(x / detector.radius, y / detector.radius, depth / detector.drift_length))

"""How much further the model is off for one event than the detector's own errors allow, and what follows from that.

A hit pattern shows only part of a model's error. What it cannot show is taken to be in proportion to the rest: a model
that has each tube's light wrong by a quarter is not trusted for the total, nor for the drift field.
"""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar

MOST_MISFIT = 0.6  # of a pattern that still counts as one S2's
# For a misfit of 1: the error of the total light, as a share; the further one from the cathode, through the lifetime;
# and that of the distortion at the cathode's edge, as a share of the radius.
YIELD, LIFETIME, DISTORTION = 0.5, 1.0, 0.15
# And the shift of the fit, in distances between tubes, by errors that many tubes share. At the wall, those of the
# diffuse light no longer cancel.
SHIFT, SHIFT_AT_WALL = 0.12, 0.8


class Misfit(NamedTuple):
    """Errors beyond the detector's own. `size` is the share by which the light of a typical tube is off. The methods
    take it as a model error, `pattern`, and an error of the `position` (cm). `charge` is a further share of
    the total, through saturation or a faulty array."""

    size: Scalar
    pattern: Scalar
    position: Scalar
    charge: Scalar

    def widened(self, detector: Detector, depth: Scalar) -> Detector:
        """The detector with these errors added to its own, in quadrature, for an event at this depth."""
        of_lifetime = LIFETIME * self.size * depth / detector.drift_length
        return replace(
            detector,
            tubes=replace(detector.tubes, model_error=_sum(detector.tubes.model_error, self.pattern)),
            position_error=_sum(detector.position_error, self.position),
            yield_error=_sum(detector.yield_error, YIELD * self.size, of_lifetime, self.charge),
            distortion_error=_sum(detector.distortion_error, DISTORTION * self.size * detector.radius),
        )


def no_misfit(shape: tuple[int, ...] = ()) -> Misfit:
    return Misfit._make(np.zeros((len(Misfit._fields), *shape), np.float32))


NO_MISFIT = no_misfit()


def _sum(*errors: Scalar) -> Scalar:
    """In quadrature. No error gives exactly 0, which marks an uncalibrated detector, and a finite gradient."""
    square = sum(error**2 for error in errors)
    return jnp.where(square > 0, jnp.sqrt(square + 1e-30), 0)

"""Two S2s that share a hit pattern, and the light that they give together."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.reconstruction.misfit import Misfit
from jaxtpc.reconstruction.screening.counts import Counts, ModelError


class Pair(NamedTuple):
    """The positions (cm) of two S2s, and the second's `share` of the light."""

    x: Scalar
    y: Scalar
    x_2: Scalar
    y_2: Scalar
    share: Scalar

    def ordered(self) -> "Pair":
        """With the brighter S2 first."""
        swapped = self.x_2, self.y_2, self.x, self.y, 1 - self.share
        return Pair._make(jnp.where(self.share > 0.5, new, old) for new, old in zip(swapped, self, strict=True))

    def folded_into(self, detector: Detector) -> Detector:
        """The detector in which every S2 comes with this second one, so that what judges one site judges the pair."""
        second = detector.light_collection(self.x_2, self.y_2)
        scale = detector.top_light(self.x, self.y).sum() / detector.top_light(self.x_2, self.y_2).sum()
        return replace(detector, pattern=Partial(_mixed_light, detector, 1 - self.share, self.share * scale * second))


def _mixed_light(detector: Detector, share: Scalar, second: PerTopTube, _: Array, x: Scalar, y: Scalar) -> PerTopTube:
    return share * detector.light_collection(x, y) + second


def model_error(detector: Detector, misfit: Misfit, counts: Counts) -> ModelError:
    """Both parts of the error, for a detector that the `misfit` has widened by its one equivalent even error."""
    diffuse2 = jnp.maximum(misfit.size**2 - misfit.pattern**2, 0) / (1 + misfit.pattern**2 * counts.level)
    even2 = detector.tubes.model_error**2 + misfit.pattern**2 * diffuse2 * counts.level
    return ModelError(jnp.sqrt(even2), jnp.sqrt(diffuse2))

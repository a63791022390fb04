"""One S2 fitted to an event: its position, the light that it implies, and the likelihood's shape there."""

from typing import NamedTuple

from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.pattern.charge import Light, light_from
from jaxtpc.reconstruction.pattern.fit import (
    STEP_TOLERANCE,
    HitPattern,
    LocalFit,
    fisher_scoring_step,
    is_plain,
    light_and_slopes,
    search,
)
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.pattern.goodness import p_value, stray_widening


class BestFit(NamedTuple):
    """The `search` ends at (x, y). `local` takes one more step from there, with the tubes' response to this `light`.
    The `widening` of its covariance is by stray electrons, and `expected` are the mean areas at its centre."""

    x: Scalar
    y: Scalar
    multimodal: Array
    top_light: PerTopTube
    light: Light
    pattern: HitPattern
    local: LocalFit
    widening: Scalar
    expected: PerTopTube
    p_value: Scalar

    @property
    def normal(self) -> Gaussian2D:
        return self.local.normal.widened(self.widening)


def best_fit(detector: Detector, event: Event, step_tolerance: float = STEP_TOLERANCE) -> BestFit:
    """For an event in a batch of `map_events`."""
    pattern = HitPattern.of(detector, *event.seen_on_top(detector))
    return fit_at(detector, event, *search(detector, pattern, step_tolerance, is_plain(detector, pattern)))


def fit_at(detector: Detector, event: Event, x: Scalar, y: Scalar, multimodal: Array) -> BestFit:
    """From what `search` has found."""
    area, live = event.seen_on_top(detector)
    top_light, *slopes = light_and_slopes(detector, x, y, live > 0)
    light = light_from(detector, event, top_light)
    pattern = HitPattern.of(detector, area, light.response)
    local = fisher_scoring_step(detector, pattern, x, y, top_light, *slopes)
    widening, goodness = stray_widening(detector, pattern, local, light), p_value(detector, pattern, local, light)
    return BestFit(
        x, y, multimodal, top_light, light, pattern, local, widening, local.expected(pattern, x, y), goodness
    )

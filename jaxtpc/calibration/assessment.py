"""How a detector fits each event, by the same pattern fit as reconstruction's."""

from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.detector.physics.tubes import PerTube
from jaxtpc.parallel.events import Chunk, map_events
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.pattern.charge import light_at
from jaxtpc.reconstruction.pattern.fit import HitPattern, best_position, local_fit
from jaxtpc.reconstruction.pattern.goodness import p_value

CHUNK = Chunk(128, 8)


class Assessment(NamedTuple):
    """`area` and `mean` are in true pe, and 0 for a tube that is left out."""

    x_s2: Scalar
    y_s2: Scalar
    photons: Scalar
    p_value: Scalar
    area: PerTube
    mean: PerTube

    def table(self, detector: Detector, events: Event, source: np.ndarray) -> pd.DataFrame:
        """With the interactions that this detector's distortion, yield and lifetime imply."""
        given, rows = (self.x_s2, self.y_s2, self.photons, events.depth), np.arange(len(source))
        x, y, electrons = map_events(_interaction, (jax.device_put(detector),), given, rows, CHUNK)
        columns = {"x": x, "y": y, "z": 0 - events.depth, "x_s2": self.x_s2, "y_s2": self.y_s2, "electrons": electrons}
        return pd.DataFrame({"source": source, **columns, "p_value": self.p_value})


def assess(detector: Detector, events: Event) -> Assessment:
    return map_events(_assess, (jax.device_put(detector),), events, np.arange(len(events.row)), CHUNK)


def _assess(detector: Detector, event: Event) -> Assessment:
    (area, live), top = event.seen_by(detector), detector.tubes.n_top
    x, y = best_position(detector, area[:top], live[:top])
    light = light_at(detector, event, x, y)
    pattern = HitPattern.of(detector, area[:top], light.response)
    local = local_fit(detector, pattern, x, y)
    mean, _ = detector.tubes_at(event.depth).area_moments(light.photons * detector.shares(x, y))
    x, y, *_ = local.normal.within(detector.radius, (x, y))
    return Assessment(x, y, light.photons, p_value(detector, pattern, local, light), area, live * mean)


def _interaction(detector: Detector, given: tuple[Scalar, ...]) -> tuple[Array, ...]:
    x_s2, y_s2, photons, depth = given
    x, y = detector.from_s2(x_s2, y_s2, depth)
    return x, y, photons / detector.photons_from_depth(x, y, depth)

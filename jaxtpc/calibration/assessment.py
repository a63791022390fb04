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
from jaxtpc.reconstruction.pattern.best_fit import best_fit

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
    (area, live), fit = event.seen_by(detector), best_fit(detector, event)
    mean, _ = detector.tubes_at(event.depth).area_moments(fit.light.photons * detector.shares_of(fit.top_light))
    x, y, *_ = fit.local.normal.within(detector.radius, (fit.x, fit.y))
    return Assessment(x, y, fit.light.photons, fit.p_value, area, live * mean)


def _interaction(detector: Detector, given: tuple[Scalar, ...]) -> tuple[Array, ...]:
    x_s2, y_s2, photons, depth = given
    x, y = detector.from_s2(x_s2, y_s2, depth)
    return x, y, photons / detector.photons_from_depth(x, y, depth)

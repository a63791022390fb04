"""The two estimates that need no light map: the brightest tube and the centroid."""

import jax.numpy as jnp

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.io.columns import Fields
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Answer, Job
from jaxtpc.reconstruction.pattern.charge import Light, light_at


def max_pmt(job: Job) -> Fields:
    """The S2 is under the brightest top tube."""
    return job.run(_max_pmt)


def centroid(job: Job) -> Fields:
    """The S2 is at the mean position of the top tubes, weighted by their positive areas."""
    return job.run(_centroid)


def point_answer(
    detector: Detector, electrons: Scalar | None, event: Event, x_s2: Scalar, y_s2: Scalar, light: Light | None = None
) -> Answer:
    """The interaction and its electrons, for an S2 at one point."""
    x, y = detector.from_s2(x_s2, y_s2, event.depth)
    if electrons is None:
        electrons = (light or light_at(detector, event, x_s2, y_s2)).photons / detector.photons_from_depth(
            x, y, event.depth
        )
    return {"x": x, "y": y, "r": radius_of(x, y), "x_s2": x_s2, "y_s2": y_s2, "electrons": electrons}


def _max_pmt(detector: Detector, electrons: Scalar | None, event: Event) -> Answer:
    x, y = detector.tubes.position[event.seen_on_top(detector)[0].argmax()]
    return point_answer(detector, electrons, event, x, y)


def _centroid(detector: Detector, electrons: Scalar | None, event: Event) -> Answer:
    area = jnp.maximum(event.seen_on_top(detector)[0], 0)
    x, y = ((area * axis).sum() / area.sum() for axis in detector.tubes.position[: len(area)].T)
    return point_answer(detector, electrons, event, x, y)

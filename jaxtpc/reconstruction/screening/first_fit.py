"""The fit that every event gets, in one program: it picks the suspects, and is all that `likelihood` needs."""

from typing import Any, NamedTuple

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.parallel.events import Chunk
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Job
from jaxtpc.reconstruction.pattern.best_fit import best_fit
from jaxtpc.reconstruction.pattern.charge import on_live_tubes
from jaxtpc.reconstruction.pattern.fit import ROUGH_TOLERANCE
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.pattern.whole_disc import is_broad
from jaxtpc.reconstruction.screening.suspicion import is_suspect

CHUNK = Chunk(128, 16)


class PatternFit(NamedTuple):
    """A few numbers for each event. The last three are also read on the host."""

    x_s2: Scalar
    y_s2: Scalar
    photons: Scalar  # on live tubes
    relative_variance: Scalar
    normal: Gaussian2D  # with the stray electrons, and without the model's errors
    widening: Scalar  # by stray electrons
    p_value: Any
    broad: Any
    suspect: Any


def pattern_fits(job: Job) -> PatternFit:
    return job.run(_pattern_fit, CHUNK)


def _pattern_fit(detector: Detector, _: Scalar | None, event: Event) -> PatternFit:
    fit = best_fit(detector, event, ROUGH_TOLERANCE)
    return PatternFit(
        fit.x,
        fit.y,
        *on_live_tubes(detector, event, fit.light, fit.top_light),
        fit.normal,
        fit.widening,
        fit.p_value,
        is_broad(detector, fit.local.normal) | fit.multimodal,
        is_suspect(detector, event, fit.expected),
    )

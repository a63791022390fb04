"""`--method npe --network FILE`: a network from labelled events, run on each event.

It knows more than the detector's model does, so that model screens none of its events.
"""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.inference.npe.density import MixtureDensityNetwork
from jaxtpc.inference.npe.trainer import Recipe
from jaxtpc.io.columns import Fields
from jaxtpc.parallel.events import Chunk
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Answer, Job
from jaxtpc.reconstruction.methods.labelled.envelope import Envelope
from jaxtpc.reconstruction.methods.labelled.network import TpcNetwork
from jaxtpc.reconstruction.methods.labelled.response import Response
from jaxtpc.reconstruction.methods.npe.estimator import Estimator
from jaxtpc.reconstruction.methods.npe.frame import Frame
from jaxtpc.reconstruction.methods.npe.marginals import answer_of, marginals, s2_columns
from jaxtpc.reconstruction.methods.summary.fit import PatternSummary, Summariser, thorough_summaries

ESTIMATOR = Estimator(Recipe(MixtureDensityNetwork((48, 48), 2, 3), batch=256, epochs=20, trial_epochs=4))
CHUNK, DRAWS = Chunk(64, 16), 4000

type Summarised = tuple[Event, PatternSummary]


class Model(NamedTuple):
    detector: Detector
    response: Response

    def frame_and_features(self, event: Event, summary: PatternSummary) -> tuple[Frame, Array]:
        return self.response.frame_and_features(
            self.detector, summary, event.seen_on_top(self.detector)[0].sum(), event.depth
        )


def labelled(job: Job, network: TpcNetwork | str | Path) -> Fields:
    """Posterior means, standard deviations and 95% intervals."""
    job, model = _prepared(job, TpcNetwork.load(network))
    return job.run(_answer, CHUNK, model) | {"status": np.zeros(len(job.rows), np.int32)}


def posteriors(job: Job, network: TpcNetwork | str | Path) -> list[np.ndarray]:
    """Draws of (x, y) from each posterior."""
    job, model = _prepared(job, TpcNetwork.load(network))
    draws = job.run(_draws, Chunk(1), (*model, jax.random.key(job.seed)))
    return [points[radius_of(*points.T) <= job.detector.radius] for points in draws]


def _prepared(job: Job, network: TpcNetwork) -> tuple[Job, tuple[Model, dict, Envelope]]:
    network.check_detector(job.detector)
    arrays = network.arrays
    detector = job.detector.with_dead(np.flatnonzero(arrays["alive"] == 0))
    model = Model(detector, Response(**arrays["response"]))
    events = job.events._replace(depth=job.events.depth * arrays["uses_depth"])
    summary = thorough_summaries(detector, jax.device_put(Summariser(**arrays["summariser"])), events, job.rows)
    job = job._replace(events=(events, job.for_all_events(summary)))
    return job, jax.device_put((model, arrays["estimator"], Envelope(**arrays["envelope"])))


def _answer(given: tuple[Model, dict, Envelope], electrons: Scalar | None, summarised: Summarised) -> Answer:
    (model, weights, envelope), event = given, summarised[0]
    frame, features = model.frame_and_features(*summarised)
    found = marginals(frame, ESTIMATOR.posterior(weights, features), event.fiducial_radius)
    answer = answer_of(model.detector, electrons, found, found.ends)
    at_s2 = s2_columns(partial(model.response.to_s2, model.detector), answer, event.depth)
    return answer | at_s2 | {"untrained": ~envelope.holds(features)}


def _draws(given: tuple[Model, dict, Envelope, Array], _: Scalar | None, summarised: Summarised) -> Array:
    (model, weights, _envelope, key), event = given, summarised[0]
    frame, features = model.frame_and_features(*summarised)
    return frame.positions(jax.random.fold_in(key, event.row), ESTIMATOR.posterior(weights, features), DRAWS)

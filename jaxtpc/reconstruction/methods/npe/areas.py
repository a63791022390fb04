"""The posterior of position and charge at a given depth, from the areas.

The network works in a frame that the event's `PatternSummary` sets: along the radius, across it, and in the
logarithm of the charge, each as a pull from a first estimate. So one small network serves every brightness.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.inference.npe.density import MixtureDensityNetwork
from jaxtpc.inference.npe.trainer import Recipe
from jaxtpc.parallel.events import Chunk, map_events
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.methods.npe.estimator import Estimator
from jaxtpc.reconstruction.methods.npe.frame import Frame, RadialErrors
from jaxtpc.reconstruction.methods.summary.examples import generator_of, random_events
from jaxtpc.reconstruction.methods.summary.fit import PatternSummary, Summariser, summaries

ESTIMATOR = Estimator(Recipe(MixtureDensityNetwork((48, 48), 2, 3), batch=512, epochs=14, learning_rate=8e-3))
EVENTS = 2**19
ELECTRONS = 0.1, 3e5  # log-uniform between these
ANSWERED = 0.25, 1e5  # nearer the ends, the prior would show


def frame_and_features(detector: Detector, summary: PatternSummary, depth: Scalar) -> tuple[Frame, Array]:
    normal, radius = summary.normal.with_model_errors(detector, depth), detector.radius
    r_s2, (cos, sin, along, across, tilt) = radius_of(normal.x, normal.y), RadialErrors.of(detector, summary, normal)
    edge = detector.furthest_s2(cos, sin, depth)
    outer = jnp.minimum(r_s2 + along, edge)
    ends = jnp.stack([outer - 2 * along, outer])
    ends_x, ends_y = jax.vmap(detector.from_s2, (0, 0, None))(cos * ends, sin * ends, depth)
    inner, outer = cos * ends_x + sin * ends_y
    r, unit = (inner + outer) / 2, jnp.maximum((outer - inner) / 2, along / 4)

    electrons, spread = summary.electrons(detector, cos * r, sin * r, depth)
    unseen = (
        (1 - summary.live_share) * (along + across) / radius * detector.tubes.n_top**0.5 / 4
    )  # follows the position
    spread = jnp.sqrt(spread + unseen**2 + 1e-5)
    frame = Frame(
        cos, sin, jnp.stack([r, 0 * r, jnp.log(electrons)]), jnp.stack([unit, across, jnp.minimum(spread, 1)])
    )
    positive = [
        electrons,
        along / radius,
        across / along,
        unit / along,
        summary.live_share,
        0.3 + abs(summary.reduced_chi2),
    ]
    positive += [0.5 + summary.last_step / along, 0.01 + depth / detector.drift_length, spread]
    positive += [0.02 + detector.tubes.model_error]
    others = [jnp.tanh((edge - r_s2) / (4 * along)), r / radius, tilt]
    return frame, jnp.stack([*map(jnp.log, positive), *others])


def untrained(weights: dict, frame: Frame, features: Array) -> Array:
    electrons = jnp.exp(frame.origin[2])
    return ESTIMATOR.untrained(weights, features).any() | (electrons < ANSWERED[0]) | (electrons > ANSWERED[1])


def train_on(key: Array, detector: Detector, summariser: Summariser, count: int) -> dict:
    """`detector` has no dead tube: every event gets its own."""
    pieces = []
    for events, truth in random_events(key, detector, count, ELECTRONS):
        given = events, summaries(detector, summariser, events, rows := np.arange(len(truth))), truth[:, :3]
        pieces.append(map_events(_example, (detector,), given, rows, Chunk(256, 16)))
    features, pulls = map(np.concatenate, zip(*pieces, strict=True))
    order = generator_of(key).permutation(len(pulls))  # the events come in groups
    return ESTIMATOR.fit(key, features[order], pulls[order])


def _example(detector: Detector, given: tuple[Event, PatternSummary, Array]) -> tuple[Array, Array]:
    event, summary, truth = given
    frame, features = frame_and_features(event.misfit.widened(detector, event.depth), summary, event.depth)
    return features, frame.coordinates(*truth)

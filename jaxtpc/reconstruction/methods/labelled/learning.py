"""All that a `TpcNetwork` learns from labelled events: where their light falls, how to weigh it, and the posterior."""

from itertools import product
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.parallel import Progress
from jaxtpc.parallel.events import map_events
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.methods.labelled.drift import drift_coefficients, drift_terms
from jaxtpc.reconstruction.methods.labelled.envelope import Envelope
from jaxtpc.reconstruction.methods.labelled.maps import Nodes, learnt_map, learnt_table
from jaxtpc.reconstruction.methods.labelled.method import CHUNK, ESTIMATOR, Model, Summarised
from jaxtpc.reconstruction.methods.labelled.response import LEAST_ERROR, Response
from jaxtpc.reconstruction.methods.summary.examples import generator_of, random_dead
from jaxtpc.reconstruction.methods.summary.fit import PatternSummary, Summariser, thorough_summaries
from jaxtpc.reconstruction.methods.summary.learning import learnt_weights
from jaxtpc.reconstruction.methods.summary.table import Table, side_of, table_of
from jaxtpc.reconstruction.methods.summary.weights import plain_weights

MOST_FOR_MAPS, MOST_FOR_WEIGHTS = 2**17, 2**15  # events; more would only cost memory
DEAD = (0.0, 0.0), (0.2, 0.15)  # the most tubes and the widest patch, as for `random_dead`
SIZE_BLUR = 0.3  # of the logarithm of the area, as the network sees it in training
DENSITY_BANDWIDTH, DENSE = 2.0, 0.3  # in nodes; and the share of the typical density under which it matters


def learnt_arrays(
    key: Array, detector: Detector, events: Event, rows: np.ndarray, truth: np.ndarray, progress: Progress
) -> dict[str, Any]:
    """From these `rows`, in random order. `truth` has the x, y and electrons of every event."""
    random, (table, response) = generator_of(key), _maps(detector, events, rows[:MOST_FOR_MAPS], truth, progress)
    first = rows[:MOST_FOR_WEIGHTS]
    s2 = map_events(_s2_of, (detector, response), (truth, events.depth), first, CHUNK)
    model, summariser = (
        Model(detector, response),
        Summariser(table, learnt_weights(key, detector, table, _some(events, first), s2)),
    )
    progress(1)

    # Each event serves twice: as it is, and without some tubes, so that the network allows for any that die later.
    passes = []
    for most_dead, some in product(DEAD, np.array_split(rows, -(-len(rows) // MOST_FOR_MAPS))):
        (piece := _some(events, some)).area[random_dead(random, detector, len(some), *most_dead)] = np.nan
        given = piece, thorough_summaries(detector, summariser, piece), truth[some]
        passes.append(map_events(_pulls, (model,), given, np.arange(len(some)), CHUNK))
    features, pulls = map(np.concatenate, zip(*passes, strict=True))
    envelope = Envelope.of(features[np.isfinite(features).all(axis=1)])
    # Otherwise the network would learn the lines and ends of the training's spectrum, and pull charges onto them.
    features[:, 0] += random.normal(0, SIZE_BLUR, len(features))
    parts = {"summariser": summariser._asdict(), "response": response._asdict(), "envelope": envelope._asdict()}
    parts["estimator"] = ESTIMATOR.fit(key, features, pulls)
    progress(1)
    return jax.device_get(parts)


def _maps(
    detector: Detector, events: Event, rows: np.ndarray, truth: np.ndarray, progress: Progress
) -> tuple[Table, Response]:
    """The fit on the detector's own patterns shows how depth shifts the S2s, and so where each event's light belongs.
    The fit on the patterns learned from that shows the shift better, and the light yield."""
    radius, table, chosen = float(detector.radius), table_of(detector), _some(events, rows)
    place, down = truth[rows, :2], events.depth[rows] / float(detector.drift_length)
    scaled = np.column_stack([place / radius, down])
    for _ in range(2):
        given = chosen, thorough_summaries(detector, Summariser(table, plain_weights()), chosen)
        fitted, variance, area, counts = map_events(_measured, (detector,), given, np.arange(len(rows)), CHUNK)
        weights = 1 / (variance + np.quantile(variance, 0.25))
        forward = drift_coefficients(scaled, fitted - place, weights, with_surface=True)
        s2 = place + np.column_stack(drift_terms(*scaled.T)) @ forward
        nodes = Nodes.of(side_of(table), radius, s2)
        table = jnp.asarray(learnt_table(nodes, radius, np.asarray(table)[0], counts))
        progress(1)

    scaled, log_yield = np.column_stack([s2 / radius, down]), np.log(area / truth[rows, 2])
    weights = 1 / (1 / area + np.quantile(1 / area, 0.25) + LEAST_ERROR**2)
    back = drift_coefficients(scaled, place - s2, np.ones(len(s2)), with_surface=False)
    attenuation = drift_coefficients(scaled, log_yield[:, None], weights, with_surface=True)
    log_yield -= np.column_stack(drift_terms(*scaled.T)) @ attenuation[:, 0]
    typical = np.average(log_yield, weights=weights)
    density = nodes.summed(np.ones(len(s2)), DENSITY_BANDWIDTH)
    density /= DENSE * np.median(nodes.matrix @ density)
    maps = typical + learnt_map(nodes, log_yield - typical, weights), np.log(density + 1e-3)
    parts = forward, back, attenuation, *(each.reshape(nodes.side, -1) for each in maps)
    return table, Response(*(jnp.asarray(part, jnp.float32) for part in parts))


def _measured(detector: Detector, given: Summarised) -> tuple[Array, Array, Array, Array]:
    """The fit's place and variance, the area that all tubes would see, and the top tubes' effective counts."""
    (area, live), summary = given[0].seen_on_top(detector), given[1]
    normal = summary.normal.within(detector.radius, summary.normal[:2])
    counts = jnp.where(live > 0, area / detector.tubes.dispersion, jnp.nan)
    return jnp.stack(normal[:2]), normal.xx + normal.yy, summary.area / summary.live_share, counts


def _s2_of(detector: Detector, response: Response, given: tuple[Array, Array]) -> Array:
    (x, y, _), depth = given
    return jnp.stack(response.to_s2(detector, x, y, depth))


def _pulls(model: Model, given: tuple[Event, PatternSummary, Array]) -> tuple[Array, Array]:
    frame, features = model.frame_and_features(*given[:2])
    return features, frame.coordinates(*given[2])


def _some(events: Event, rows: np.ndarray) -> Any:
    return jax.tree.map(itemgetter(rows), events)

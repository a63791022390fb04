"""Learning the tubes' weights: they minimise the fit's distance from the truth in simulated or labelled events."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.detector.simulation.sources import CHUNKS
from jaxtpc.inference.npe.trainer import repeated
from jaxtpc.nn.training import Schedule, train
from jaxtpc.parallel.events import map_events
from jaxtpc.parallel.keys import philox_key
from jaxtpc.parallel.programs import run
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Job
from jaxtpc.reconstruction.methods.summary.examples import all_alive, random_event
from jaxtpc.reconstruction.methods.summary.fit import Summariser, linearised, thorough_summary
from jaxtpc.reconstruction.methods.summary.table import Table, table_of
from jaxtpc.reconstruction.methods.summary.weights import CONTEXT, NETWORK, Linearised, reweighted

# For each simulator, the number of events and their range of electrons. Waveforms cost far more.
TRAINING = {"areas": (2**15, (2.0, 3e4)), "waveforms": (2**13, (2.0, 200.0))}
BATCH, SCHEDULE = 128, Schedule(8, 8, 4e-2, one_cycle=True)

type Example = tuple[Linearised, Array, Scalar]
"""An event at its plain fit, the true place of its S2, and that fit's error (cm)."""


def summariser_for(job: Job, simulator: str = "areas") -> Summariser:
    """Learned from this simulator of the job's detector, once for all its patterns of dead tubes."""
    return Summariser(**job.trained(learn_from_simulator, all_alive(job.detector), simulator))


def learn_from_simulator(key: Array, detector: Detector, simulator: str) -> dict[str, Any]:
    (data_key, fit_key), table, rows = jax.random.split(key), table_of(detector), np.arange(TRAINING[simulator][0])
    examples = map_events(_SIMULATED[simulator], (data_key, detector, table), rows, rows, CHUNKS[simulator])
    return {"table": table, "weights": learnt_weights(fit_key, detector, examples)}


def example_of(detector: Detector, table: Table, event: Event, truth: Array) -> Example:
    normal = thorough_summary(detector, Summariser(table, None), event).normal
    x, y, *_ = normal.within(detector.radius, normal[:2])
    return linearised(detector, table, event, x, y), truth, jnp.sqrt(normal.xx + normal.yy)


def learnt_weights(key: Array, detector: Detector, examples: Example) -> Any:
    return run(_trained, key, detector, examples)


def _simulated(simulator: str, key: Array, detector: Detector, table: Table, row: Array) -> Example:
    event, truth = random_event(key, detector, row, TRAINING[simulator][1], simulator)
    return example_of(event.own_detector(detector), table, event, jnp.stack([truth["x_s2"], truth["y_s2"]]))


_SIMULATED = {simulator: partial(_simulated, simulator) for simulator in TRAINING}


def _trained(key: Array, detector: Detector, examples: Example) -> Any:
    def distance(weights: Any, at: Linearised, truth: Array, error: Scalar) -> Scalar:
        normal = at.fit(detector, reweighted(detector, weights, at)).normal
        x, y, *_ = normal.within(detector.radius, normal[:2])
        return jnp.arcsinh(radius_of(x - truth[0], y - truth[1]) / (4 * error))  # a lost fit must not decide

    def loss(weights: Any, rows: Array) -> Scalar:
        return jax.vmap(partial(distance, weights))(*jax.tree.map(lambda field: field[rows], examples)).mean()

    at, _, error = examples
    used = (at.area.sum(axis=1) > 0) & (error < detector.radius / 4)
    batches = repeated(used, len(used) // BATCH * BATCH).reshape(-1, BATCH)
    start_key, order_key = jax.random.split(philox_key(key))
    start = NETWORK.init(start_key, jnp.zeros((1, CONTEXT)))
    return train(order_key, loss, start, batches[1:], batches[:1], SCHEDULE, noise=jnp.inf)[0]

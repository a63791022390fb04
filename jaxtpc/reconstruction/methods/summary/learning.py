"""Learning the tubes' weights: they minimise the fit's distance from the truth in simulated or labelled events."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar, radius_of
from jaxtpc.nn.training import Schedule
from jaxtpc.parallel.programs import run
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Job
from jaxtpc.reconstruction.methods.summary.examples import all_alive, generator_of, random_events
from jaxtpc.reconstruction.methods.summary.fit import Summariser, linearised, thorough_summaries
from jaxtpc.reconstruction.methods.summary.table import Table, table_of
from jaxtpc.reconstruction.methods.summary.weights import first_weights, plain_weights, reweighted

# For each simulator, the number of events and their range of electrons. Waveforms cost far more.
TRAINING = {"areas": (2**15, (2.0, 3e4)), "waveforms": (2**13, (2.0, 200.0))}
BATCH, EPOCHS, LEARNING_RATE = 64, 3, 5e-2


def summariser_for(job: Job, simulator: str = "areas") -> Summariser:
    """Learned from this simulator of the job's detector, once for all its patterns of dead tubes."""
    return Summariser(**job.trained(learn_from_simulator, all_alive(job.detector), simulator))


def learn_from_simulator(key: Array, detector: Detector, simulator: str) -> dict[str, Any]:
    table, [(events, truth)] = table_of(detector), random_events(key, detector, *TRAINING[simulator], simulator)
    return {"table": table, "weights": learnt_weights(key, detector, table, events, truth[:, 3:])}


def learnt_weights(
    key: Array, detector: Detector, table: Table, events: Event, s2: Float[np.ndarray, "events 2"]
) -> Any:
    """From events and the true places of their S2s. Each is refitted by one step from its plain fit."""
    random, plain = generator_of(key), thorough_summaries(detector, Summariser(table, plain_weights()), events)
    [used] = np.nonzero((plain.area > 0) & (plain.normal.xx + plain.normal.yy < (float(detector.radius) / 4) ** 2))
    batches = np.resize(random.permutation(used), (EPOCHS * len(s2) // BATCH, BATCH))
    truth = np.column_stack([*plain.peak, s2, np.sqrt(plain.normal.xx + plain.normal.yy)])
    return run(_trained, detector, table, first_weights(random), (events, truth), batches)


def _trained(detector: Detector, table: Table, start: Any, examples: tuple[Event, Array], batches: Array) -> Any:
    """So few weights need no validation, and without one the program compiles in half the time."""
    optimiser = Schedule(1, 1, LEARNING_RATE, one_cycle=True).optimiser(len(batches))

    def distance(weights: Any, event: Event, known: Array) -> Scalar:
        own, (plain_x, plain_y, x, y, error) = event.own_detector(detector), known
        at = linearised(own, table, event, plain_x, plain_y)
        normal = at.fit(own, reweighted(own, weights, at)).normal
        return jnp.log1p(radius_of(normal.x - x, normal.y - y) / (8 * error))  # a lost fit must not decide

    def step(state: tuple[Any, Any], rows: Array) -> tuple[tuple[Any, Any], None]:
        some = jax.tree.map(lambda field: field[rows], examples)
        gradient = jax.grad(lambda weights: jax.vmap(partial(distance, weights))(*some).mean())(state[0])
        with jax.numpy_dtype_promotion("standard"):
            change, moments = optimiser.update(gradient, state[1])
        return (jax.tree.map(jnp.add, state[0], change), moments), None

    return jax.lax.scan(step, (start, optimiser.init(start)), batches)[0][0]

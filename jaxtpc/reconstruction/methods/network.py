"""The `nn` baseline: a network with two hidden layers from the top pattern to the S2's position."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar, radius_of
from jaxtpc.detector.simulation.areas import simulate_one
from jaxtpc.io.columns import Fields
from jaxtpc.nn.networks import MLP
from jaxtpc.nn.training import Schedule, train
from jaxtpc.parallel.keys import philox_key
from jaxtpc.parallel.programs import run
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Answer, Job
from jaxtpc.reconstruction.methods.baselines import point_answer

NETWORK = MLP((64, 64), outputs=2)
SCHEDULE = Schedule(epochs=30, patience=30, learning_rate=2e-2, one_cycle=True)
BATCHES, HELD_OUT, BATCH = 512, 8, 256
ELECTRONS = 4, 400  # log-uniform between these
REFILLS = 3


def nn(job: Job) -> Fields:
    """The network is trained on the detector's own simulation, once for each detector and seed."""
    variables = job.trained(_train, job.detector)
    return job.run(_answers, model=(job.detector, variables))


def _inputs(area: PerTopTube) -> PerTopTube:
    """Each tube's area over the mean, softly compressed: a plain root would make much of a stray photon."""
    relative = area / jnp.maximum(area.mean(), 1e-20)
    return jnp.sqrt(jnp.maximum(1.8 + 0.3 * relative, 0)) - 1.4


def _train(key: Array, detector: Detector) -> Any:
    return run(_fitted_weights, key, detector)


def _fitted_weights(key: Array, detector: Detector) -> Any:
    def example(key: Array) -> tuple[Array, Array]:
        where_key, signal_key = jax.random.split(key)
        area, turn, charge = jax.random.uniform(where_key, (3,))
        electrons = ELECTRONS[0] * jnp.exp(charge * np.log(ELECTRONS[1] / ELECTRONS[0]))
        event = simulate_one(signal_key, detector, *detector.point_on_disc(area, turn), electrons, jnp.zeros(()))
        position = jnp.stack([event["x_s2"], event["y_s2"]]) / detector.radius
        return _inputs(event["area_per_channel"][: detector.tubes.n_top]), position

    def mean_distance(variables: Any, batch: tuple[Array, Array]) -> Array:
        return radius_of(*(jnp.asarray(NETWORK.apply(variables, batch[0])) - batch[1]).T).mean()

    data_key, start_key, order_key = jax.random.split(philox_key(key), 3)
    batches = jax.lax.map(jax.vmap(example), jax.random.split(data_key, (HELD_OUT + BATCHES, BATCH)))
    training, held_out = (tuple(field[rows] for field in batches) for rows in (np.s_[HELD_OUT:], np.s_[:HELD_OUT]))
    return train(order_key, mean_distance, NETWORK.init(start_key, held_out[0][0]), training, held_out, SCHEDULE)[0]


def _answers(model: tuple[Detector, Any], electrons: Scalar | None, event: Event) -> Answer:
    detector, variables = model
    area, live = event.seen_on_top(detector)
    left_out = detector.tubes.alive[: len(area)] - live

    def estimate(filled: PerTopTube, _: None) -> tuple[PerTopTube, Array]:
        """The network knows the detector's dead tubes. Those that only this event lacks get their expected light."""
        position = detector.radius * jnp.asarray(NETWORK.apply(variables, _inputs(filled)[None]))[0]
        light = detector.top_light(*position)
        return area + left_out * light * area.sum() / (live * light).sum(), position

    return point_answer(detector, electrons, event, *jax.lax.scan(estimate, area, length=1 + REFILLS)[1][-1])

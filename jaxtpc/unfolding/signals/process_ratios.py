"""Each signal's density over the Generation's at detector level, from one classifier of all the processes."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from jaxtpc.nn.batches import Batches, StoredParticles, batch_at, expanded, padded
from jaxtpc.nn.networks import MLP, PFN
from jaxtpc.nn.training import Schedule, train
from jaxtpc.parallel.programs import run_network
from jaxtpc.unfolding.omnifold.classifier import Classifier

FOLDS, STEPS, MOST_EPOCHS = 3, 2500, 100
WIDTHS = (64, 64, 64)
LOSS_NOISE = 0.01


def log_ratios_of(key: Array, classifier: Classifier, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(rows, signals), for the classifier's rows. Label 0 is the Generation.

    No row is judged by a network that was trained on it. So the simulation's values are distributed as the data's
    would be, however poor the network.
    """
    count = labels.max() + 1
    shares = np.where(np.arange(count) == 0, 1 / 2, 1 / (2 * (count - 1)))
    weights = weights * (shares / np.bincount(labels, weights))[labels]
    network = (PFN if isinstance(classifier.batches.inputs, StoredParticles) else MLP)(
        widths=WIDTHS, outputs=int(count)
    )
    folds = min(FOLDS, int(classifier.batches.count))
    rows = (padded(each, classifier.rows) for each in (labels, weights.astype(np.float32)))
    logits = run_network(_held_out_logits, key, classifier.batches, *rows, network=network, folds=folds)
    logits = np.asarray(logits)[: len(labels)] - np.log(shares)
    return logits[:, 1:] - logits[:, :1]


def _held_out_logits(
    key: Array,
    batches: Batches,
    labels: Int[Array, " rows"],
    weights: Array,
    network: nn.Module,
    folds: int,
) -> Float[Array, "rows processes"]:
    """The batches are dealt into folds."""
    counts = batches.count // folds * (folds - 1), batches.count // folds
    epochs = jnp.clip(STEPS // jnp.maximum(counts[0], 1), 2, MOST_EPOCHS)
    schedule = Schedule(epochs, jnp.maximum(epochs // 3, 2), 5e-3, one_cycle=True, most_epochs=MOST_EPOCHS)

    def loss(variables: Any, batch: tuple[Any, Array]) -> Array:
        label, weight = (field.at[batch[1]].get(mode="fill", fill_value=0) for field in (labels, weights))
        losses = optax.softmax_cross_entropy_with_integer_labels(network.apply(variables, expanded(batch[0])), label)
        return batches.count.astype(float) * (weight * losses).sum()

    def trained(fold: Array) -> Any:
        def taken(offsets: np.ndarray) -> tuple[Any, Array]:
            index = folds * jnp.arange(len(batches.rows) // folds)[:, None] + (fold + offsets[None]) % folds
            return batch_at(batches[:2], index.ravel())

        own_key = jax.random.fold_in(key, fold)
        start = network.init(own_key, batches.at(0))
        if folds == 1:  # too few events to learn from: all share a bin
            return start
        training, held_out = taken(np.arange(1, folds)), taken(np.arange(1))
        return train(own_key, loss, start, training, held_out, schedule, LOSS_NOISE, counts)[0]

    def evaluated(index: Array, inputs: Any) -> Any:
        return network.apply(batch_at(variables, index % folds), inputs)

    variables, logits = jax.lax.map(trained, jnp.arange(folds)), jnp.zeros((len(labels), network.outputs), jnp.float32)
    return batches.fill(logits, evaluated)

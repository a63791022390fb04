"""Each signal's density over the Generation's at detector level, from one classifier of all the processes."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from jaxtpc.nn.batches import Batches, ParticleBatch
from jaxtpc.nn.networks import MLP, PFN
from jaxtpc.nn.training import Schedule, train
from jaxtpc.unfolding.classifier import Classifier

FOLDS, STEPS = 3, 2500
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
    network = (PFN if isinstance(classifier.training.inputs, ParticleBatch) else MLP)(widths=WIDTHS, outputs=int(count))
    parts = classifier.training, classifier.validation
    logits = np.asarray(_held_out_logits(key, network, parts, labels, weights.astype(np.float32))) - np.log(shares)
    return logits[:, 1:] - logits[:, :1]


@partial(jax.jit, static_argnums=1)
def _held_out_logits(
    key: Array, network: nn.Module, parts: tuple[Batches, Batches], labels: Int[Array, " rows"], weights: Array
) -> Float[Array, "rows processes"]:
    """The batches of the first part are dealt into folds. The second part is never trained on."""
    batches = len(parts[0].rows)
    folds = min(FOLDS, batches)
    each = batches // folds
    epochs = min(max(STEPS // max(each * (folds - 1), 1), 2), 100)
    schedule = Schedule(epochs, patience=max(epochs // 3, 2), learning_rate=5e-3, one_cycle=True)

    def loss(variables: Any, batch: Batches) -> Array:
        label, weight = (field.at[batch.rows].get(mode="fill", fill_value=0) for field in (labels, weights))
        logits = network.apply(variables, batch.inputs)
        return batches * weight @ optax.softmax_cross_entropy_with_integer_labels(logits, label)

    def trained(fold: Array) -> Any:
        def taken(offsets: np.ndarray) -> Batches:
            index = (folds * jnp.arange(each)[:, None] + (fold + offsets[None]) % folds).ravel()
            return jax.tree.map(lambda field: field[index], parts[0])

        own_key = jax.random.fold_in(key, fold)
        start = network.init(own_key, jax.tree.map(lambda field: field[0], parts[0].inputs))
        if folds == 1:  # too few events to learn from: all share a bin
            return start
        return train(own_key, loss, start, taken(np.arange(1, folds)), taken(np.arange(1)), schedule, LOSS_NOISE)[0]

    variables = jax.lax.map(trained, jnp.arange(folds))

    def evaluated(batch: tuple[Array, Any]) -> Any:
        return network.apply(jax.tree.map(lambda leaf: leaf[batch[0] % folds], variables), batch[1])

    logits = jnp.zeros((len(labels), network.outputs), jnp.float32)
    for part in parts:
        logits = logits.at[part.rows].set(
            jax.lax.map(evaluated, (jnp.arange(len(part.rows)), part.inputs)), mode="drop"
        )
    return logits

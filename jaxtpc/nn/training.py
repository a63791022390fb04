"""The one training loop: all epochs, with validation and early stopping, in one compiled program."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from jaxtpc.nn.batches import batch_at

type Loss = Callable[[Any, Any], Array]
"""From the parameters and one batch. Its mean over the batches is the sample's loss."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Schedule:
    """Adam (arXiv:1412.6980) for at most `epochs`, stopping after `patience` of them without a good validation loss.

    With `one_cycle`, the learning rate rises to `learning_rate` and falls to zero; otherwise it is constant.
    The first three may be traced, if `most_epochs` bounds the epochs.
    """

    epochs: Any
    patience: Any
    learning_rate: Any
    one_cycle: bool = field(metadata={"static": True})
    most_epochs: int | None = field(default=None, metadata={"static": True})

    def optimiser(self, batches: Any) -> optax.GradientTransformation:
        steps, cycle = jnp.maximum(self.epochs * batches, 10), optax.warmup_cosine_decay_schedule(0, 1, 1, 10)
        return optax.adam(lambda step: self.learning_rate * (cycle(step * (10 / steps)) if self.one_cycle else 1))


class _Progress(NamedTuple):
    """The parameters are one flat vector, so that an update is one kernel, and not several for each layer."""

    parameters: Array
    optimiser: optax.OptState
    kept: Array
    kept_epoch: Array
    epoch: Array
    losses: Float[Array, "epochs 2"]


def train(
    key: Array,
    loss: Loss,
    parameters: Any,
    training: Any,
    validation: Any,
    schedule: Schedule,
    noise: Array | float = 0,
    counts: tuple[Any, Any] | None = None,
) -> tuple[Any, Float[Array, "epochs 2"]]:
    """The fitted parameters, and each epoch's training and validation loss (NaN after an early stop).

    `training` and `validation` hold batches along their first axis, of which the first `counts` are used, or
    all. The parameters returned are those of the last epoch whose validation loss is within `noise` of the least so
    far: a small validation set must not prefer an early, unsettled epoch by chance.

    >>> data = jnp.array([[1.0], [3.0]])
    >>> schedule = Schedule(epochs=200, patience=200, learning_rate=0.1, one_cycle=True)
    >>> mean, _ = train(jax.random.key(0), lambda m, x: (x - m).mean() ** 2, 0.0, data, data, schedule)
    >>> round(float(mean), 1)
    2.0
    """
    room, held_room = (len(jax.tree.leaves(batches)[0]) for batches in (training, validation))
    count, held_count = counts or (room, held_room)
    optimiser, nothing = schedule.optimiser(count), jnp.zeros((), jnp.float32)

    def epoch(old: _Progress) -> _Progress:
        def update(step: Array, carry: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
            parameters, state, total = carry
            value, gradient = jax.value_and_grad(loss)(unravel(parameters), batch_at(training, order[step]))
            with jax.numpy_dtype_promotion("standard"):  # Optax mixes its integer count of steps with floats
                change, state = optimiser.update(ravel_pytree(gradient)[0], state)
            return parameters + jnp.asarray(change, parameters.dtype), state, total + value.astype(total.dtype)

        def validate(index: Array, total: Array) -> Array:
            return total + loss(unravel(parameters), batch_at(validation, index)).astype(total.dtype)

        sort_keys = jax.random.uniform(jax.random.fold_in(key, old.epoch), (room,))
        order = jnp.argsort(jnp.where(jnp.arange(room) < count, sort_keys, 2))
        parameters, state, total = jax.lax.fori_loop(0, count, update, (old.parameters, old.optimiser, nothing))
        held_out = jax.lax.fori_loop(0, held_count, validate, nothing) / jnp.float32(held_count)
        losses = old.losses.at[old.epoch].set(jnp.stack([total / jnp.float32(count), held_out]))
        good = held_out <= jnp.nanmin(losses[:, 1]) + noise
        kept, kept_epoch = optax.tree_utils.tree_where(good, (parameters, old.epoch), (old.kept, old.kept_epoch))
        return _Progress(parameters, state, kept, kept_epoch, old.epoch + 1, losses)

    def should_continue(progress: _Progress) -> Array:
        return (progress.epoch < schedule.epochs) & (progress.epoch - progress.kept_epoch <= schedule.patience)

    training, validation, parameters = jax.tree.map(jnp.asarray, (training, validation, parameters))
    flat, unravel = ravel_pytree(parameters)
    losses, zero = jnp.full((schedule.most_epochs or schedule.epochs, 2), jnp.nan, jnp.float32), jnp.int32(0)
    start = _Progress(flat, optimiser.init(flat), flat, zero, zero, losses)
    end = jax.lax.while_loop(should_continue, epoch, start)
    return unravel(end.kept), end.losses

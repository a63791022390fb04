"""The one training loop: all epochs, with validation and early stopping, in one compiled program."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

Loss = Callable[[Any, Any], Array]
"""From the parameters and one batch. Its mean over the batches is the sample's loss."""


@dataclass(frozen=True)
class Schedule:
    """Adam for at most `epochs`, stopping after `patience` of them without a good validation loss.

    With `one_cycle`, the learning rate rises to `learning_rate` and falls to zero; otherwise it is constant.
    """

    epochs: int
    patience: int
    learning_rate: float
    one_cycle: bool

    def optimiser(self, batches: int) -> optax.GradientTransformation:
        steps = max(self.epochs * batches, 10)
        cycle = optax.warmup_cosine_decay_schedule(0, self.learning_rate, steps // 10, steps)
        return optax.adam(cycle if self.one_cycle else self.learning_rate)


class _Progress(NamedTuple):
    parameters: Any
    optimiser: optax.OptState
    kept: Any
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
) -> tuple[Any, Float[Array, "epochs 2"]]:
    """The fitted parameters, and each epoch's training and validation loss (NaN after an early stop).

    `training` and `validation` hold batches along their first axis. The parameters returned are those of the last
    epoch whose validation loss is within `noise` of the least so far: a small validation set must not prefer an
    early, unsettled epoch by chance.

    >>> data = jnp.array([[1.0], [3.0]])
    >>> schedule = Schedule(epochs=200, patience=200, learning_rate=0.1, one_cycle=True)
    >>> mean, _ = train(jax.random.key(0), lambda m, x: (x - m).mean() ** 2, 0.0, data, data, schedule)
    >>> round(float(mean), 1)
    2.0
    """
    count = len(jax.tree.leaves(training)[0])
    optimiser = schedule.optimiser(count)

    def update(carry: tuple[Any, Any], index: Array) -> tuple[tuple[Any, Any], Array]:
        parameters, state = carry
        value, gradient = jax.value_and_grad(loss)(parameters, jax.tree.map(lambda field: field[index], training))
        change, state = optimiser.update(gradient, state)
        return (optax.apply_updates(parameters, change), state), value

    def epoch(old: _Progress) -> _Progress:
        order = jnp.argsort(jax.random.uniform(jax.random.fold_in(key, old.epoch), (count,)))
        (parameters, state), values = jax.lax.scan(update, (old.parameters, old.optimiser), order)
        held_out = jax.lax.map(lambda batch: loss(parameters, batch), validation).mean()
        losses = old.losses.at[old.epoch].set(jnp.stack([values.mean(), held_out]))
        good = held_out <= jnp.nanmin(losses[:, 1]) + noise
        kept, kept_epoch = optax.tree_utils.tree_where(good, (parameters, old.epoch), (old.kept, old.kept_epoch))
        return _Progress(parameters, state, kept, kept_epoch, old.epoch + 1, losses)

    def goes_on(progress: _Progress) -> Array:
        return (progress.epoch < schedule.epochs) & (progress.epoch - progress.kept_epoch <= schedule.patience)

    training, parameters = jax.tree.map(jnp.asarray, (training, parameters))
    losses, zero = jnp.full((schedule.epochs, 2), jnp.nan, jnp.float32), jnp.int32(0)
    start = _Progress(parameters, optimiser.init(parameters), parameters, zero, zero, losses)
    end = jax.lax.while_loop(goes_on, epoch, start)
    return end.kept, end.losses

"""A density ratio, learnt by a classifier whose every row has a weight in each of the two classes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.errors import InputError
from jaxtpc.nn.batches import Batches, Inputs, in_batches
from jaxtpc.nn.training import train
from jaxtpc.unfolding.presets import Plan

PerRow = Float[Array, " rows"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Classifier:
    """A network and the sample that it sees, split once and for all into training and validation rows."""

    training: Batches
    validation: Batches
    # The network's methods, which hash by identity: a module that holds a list cannot be hashed itself.
    initialise: Callable[..., Any] = field(metadata={"static": True})
    apply: Callable[..., Any] = field(metadata={"static": True})
    plan: Plan = field(metadata={"static": True})
    rows: int = field(metadata={"static": True})

    @staticmethod
    def on(
        network: nn.Module, plan: Plan, inputs: Inputs, held_out: np.ndarray, random: np.random.Generator
    ) -> "Classifier":
        parts = (
            in_batches(inputs, random.permutation(np.flatnonzero(part)), plan.batch) for part in (~held_out, held_out)
        )
        training, validation = jax.device_put(list(parts))
        return Classifier(training, validation, network.init, network.apply, plan, len(held_out))

    def init(self, key: Array) -> Any:
        return self.initialise(key, jax.tree.map(lambda field: field[0], self.training.inputs))

    def logits(self, variables: Any) -> PerRow:
        return sum(logits_of(self.apply, variables, part, self.rows) for part in (self.training, self.validation))  # type: ignore[return-value]

    def fit(self, key: Array, variables: Any, upper: PerRow, lower: PerRow, offset: PerRow) -> tuple[Any, Array]:
        """Train until the logit less `offset` is log(upper density / lower density); also give the losses."""

        def weighted(part: Batches) -> tuple[Any, ...]:
            *weights, shift = (field.at[part.rows].get(mode="fill", fill_value=0) for field in (upper, lower, offset))
            # Each class weighs half, here and in validation alike: the loss is log 2 when they cannot be told apart.
            return part.inputs, *(w * len(w) / (2 * jnp.maximum(w.sum(), 1e-30)) for w in weights), shift

        def loss(parameters: Any, batch: tuple[Any, ...]) -> Array:
            inputs, up, low, shift = batch
            logit = _logit(self.apply, {**variables, "params": parameters}, inputs) - shift
            return ((up + low) * jax.nn.softplus(logit) - up * logit).sum()

        validation = weighted(self.validation)
        noise = self.plan.tolerance * (((validation[1] - validation[2]) / len(validation[1])) ** 2).sum()
        parameters, losses = train(
            key, loss, variables["params"], weighted(self.training), validation, self.plan.schedule, noise
        )
        return {**variables, "params": parameters}, losses


@partial(jax.jit, static_argnums=(0, 3))
def logits_of(apply: Callable[..., Any], variables: Any, batches: Batches, rows: int) -> PerRow:
    """The logit of each row that is in `batches`, and 0 for any other."""
    values = jax.lax.map(lambda inputs: _logit(apply, variables, inputs), batches.inputs)
    return jnp.zeros(rows, values.dtype).at[batches.rows].set(values, mode="drop")


def _logit(apply: Callable[..., Any], variables: Any, inputs: Any) -> Array:
    output = jnp.asarray(apply(variables, inputs))
    output = output.reshape(len(output), -1)
    if output.shape[1] > 2:
        raise InputError(f"the model gives {output.shape[1]} values an event; it must give one logit, or one a class")
    return output[:, -1] - (output[:, 0] if output.shape[1] == 2 else 0)

"""A density ratio, learnt by a classifier whose every row has a weight in each of the two classes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.errors import InputError
from jaxtpc.nn.batches import Batches, Inputs, ParticleBatch, batch_at, in_batches, padded, room_for
from jaxtpc.nn.training import Schedule, train
from jaxtpc.parallel.networks import Team
from jaxtpc.parallel.programs import run
from jaxtpc.unfolding.omnifold.presets import Plan

type PerRow = Float[Array, " rows"]
type Losses = Float[Array, "epochs 2"]
MATCHING_ROUNDS = 4


class TrainedNetwork(NamedTuple):
    """A network's variables, and its logit for each row."""

    variables: Any
    logits: PerRow


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Classifier:
    """A network and the sample that it sees, split once and for all into training and validation rows.

    It has room for so many `rows`; those beyond the sample have no weight.
    """

    training: Batches
    validation: Batches
    schedule: Schedule
    tolerance: Any
    # The network's methods, which hash by identity: a module that holds a list cannot be hashed itself.
    initialise: Callable[..., Any] = field(metadata={"static": True})
    apply: Callable[..., Any] = field(metadata={"static": True})
    rows: int = field(metadata={"static": True})

    @staticmethod
    def on(network: nn.Module, plan: Plan, inputs: Inputs, training: np.ndarray, held_out: np.ndarray) -> "Classifier":
        """Only these rows of the inputs are seen, in this order."""
        first, second = (in_batches(inputs, rows, plan.batch) for rows in (training, held_out))
        rows = room_for(len(inputs.features))
        return jax.device_put(Classifier(first, second, *plan[1:], network.init, network.apply, rows))

    @property
    def batch_rows(self) -> int:
        """The particles in a batch, or its events."""
        inputs = self.training.inputs
        return (inputs.event if isinstance(inputs, ParticleBatch) else inputs).shape[1]

    def split_among(self, team: Team) -> "Classifier":
        first, second = (
            Batches._make([*team.split(part[:2]), part.count]) for part in (self.training, self.validation)
        )
        return replace(self, training=first, validation=second)

    def init(self, key: Array) -> TrainedNetwork:
        return self._with_logits(self.initialise(key, batch_at(self.training.inputs, 0)))

    def refit(self, key: Array, fit: TrainedNetwork, upper: PerRow, lower: PerRow) -> tuple[TrainedNetwork, Losses]:
        """Train until the logit has grown by log(upper density / lower density).

        The network starts where it ended, at a ratio of 1, so it learns only what is still missing. A negative weight
        counts for the other class: the loss stays bounded, and the ratio, though damped, is 1 where the two agree.
        """
        upper, lower = (w / jnp.maximum(w.sum(), 1e-30) for w in (upper, lower))
        upper, lower = jax.nn.relu(upper) + jax.nn.relu(-lower), jax.nn.relu(lower) + jax.nn.relu(-upper)

        def weighted(part: Batches) -> tuple[Any, ...]:
            *weights, old = (rows.at[part.rows].get(mode="fill", fill_value=0) for rows in (upper, lower, fit.logits))
            # Each class weighs half, here and in validation alike: the loss is log 2 when they cannot be told apart.
            return part.inputs, *(w * part.count / (2 * jnp.maximum(w.sum(), 1e-30)) for w in weights), old

        def loss(parameters: Any, batch: tuple[Any, ...]) -> Array:
            inputs, up, low, old = batch
            logit = _logit(self.apply, {**fit.variables, "params": parameters}, inputs) - old
            return ((up + low) * jax.nn.softplus(logit) - up * logit).sum()

        training, validation = map(weighted, parts := (self.training, self.validation))
        counts = parts[0].count, parts[1].count
        noise = self.tolerance * (((validation[1] - validation[2]) / counts[1]) ** 2).sum()
        parameters, losses = train(
            key, loss, fit.variables["params"], training, validation, self.schedule, noise, counts
        )
        return self._with_logits({**fit.variables, "params": parameters}), losses

    def _with_logits(self, variables: Any) -> TrainedNetwork:
        parts = (logits_of(variables, part, self.apply, self.rows) for part in (self.training, self.validation))
        return TrainedNetwork(variables, jnp.add(*parts))


def matching_factor(key: Array, classifier: Classifier, target: np.ndarray, source: np.ndarray) -> np.ndarray:
    """The smooth factor on each row that gives the `source` weights the distribution and total of the `target`."""
    weights = (padded((each / source.sum()).astype(np.float32), classifier.rows) for each in (target, source))
    return np.asarray(run(_matching_factor, key, classifier, *weights))[: len(source)]


def _matching_factor(key: Array, classifier: Classifier, target: PerRow, source: PerRow) -> PerRow:
    def factor(fit: TrainedNetwork) -> PerRow:
        shape = jnp.exp(fit.logits - start.logits)
        return shape * target.sum() / (source * shape).sum()

    def improve(fit: TrainedNetwork, key: Array) -> tuple[TrainedNetwork, None]:
        return classifier.refit(key, fit, target, source * factor(fit))[0], None

    start = classifier.init(key)
    return factor(jax.lax.scan(improve, start, jax.random.split(key, MATCHING_ROUNDS))[0])


def logits_of(variables: Any, batches: Batches, apply: Callable[..., Any], rows: int) -> PerRow:
    """The logit of each row that is in `batches`, and 0 for any other."""
    return batches.fill(jnp.zeros(rows, jnp.float32), lambda _, inputs: _logit(apply, variables, inputs))


def _logit(apply: Callable[..., Any], variables: Any, inputs: Any) -> Array:
    output = jnp.asarray(apply(variables, inputs), jnp.float32)
    output = output.reshape(len(output), -1)
    if output.shape[1] > 2:
        raise InputError(f"the model gives {output.shape[1]} values an event; it must give one logit, or one a class")
    return output[:, -1] - (output[:, 0] if output.shape[1] == 2 else 0)

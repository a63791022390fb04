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
from jaxtpc.nn.training import train
from jaxtpc.parallel.networks import Team
from jaxtpc.parallel.programs import run
from jaxtpc.unfolding.omnifold.presets import Plan, Training, plan_for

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
    """A network and the sample that it sees. It has room for so many `rows`; those beyond the sample have no weight."""

    batches: Batches
    plan: Plan
    # The network's methods, which hash by identity: a module that holds a list cannot be hashed itself.
    initialise: Callable[..., Any] = field(metadata={"static": True})
    apply: Callable[..., Any] = field(metadata={"static": True})
    rows: int = field(metadata={"static": True})

    @staticmethod
    def on(
        network: nn.Module, preset: str, inputs: Inputs, rows: np.ndarray, training: Training = Training()
    ) -> "Classifier":
        """Only these `rows` of the inputs are seen, in this order."""
        batch, plan = plan_for(preset, inputs.counts is not None, len(rows), training)
        batches, room = in_batches(inputs, rows, batch), room_for(len(inputs.features))
        return jax.device_put(Classifier(batches, plan, network.init, network.apply, room))

    @property
    def batch_rows(self) -> int:
        """The particles in a batch, or its events."""
        inputs = self.batches.inputs
        return (inputs.event if isinstance(inputs, ParticleBatch) else inputs).shape[1]

    def split_among(self, team: Team) -> "Classifier":
        return replace(self, batches=Batches._make([*team.split(self.batches[:2]), self.batches.count]))

    def init(self, key: Array) -> TrainedNetwork:
        return self._with_logits(self.initialise(key, batch_at(self.batches.inputs, 0)))

    def fit(
        self, key: Array, start: TrainedNetwork, upper: PerRow, lower: PerRow, iteration: Any, baseline: Any = 0.0
    ) -> tuple[TrainedNetwork, Losses]:
        """Train on the weighted cross-entropy, until the logit is `baseline` + log(upper density / lower density).

        A negative weight counts for the other class: the loss stays bounded, and the ratio, though damped, is 1 where
        the two agree.
        """
        upper, lower = (w / jnp.maximum(w.sum(), 1e-30) for w in (upper, lower))
        upper, lower = jax.nn.relu(upper) + jax.nn.relu(-lower), jax.nn.relu(lower) + jax.nn.relu(-upper)
        *classes, baseline = (
            jnp.broadcast_to(each, upper.shape).at[self.batches.rows].get(mode="fill", fill_value=0)
            for each in (upper, lower, baseline)
        )
        split_key, train_key = jax.random.split(key)
        trains, validates, validated = self.plan.split(split_key, self.batches, iteration)

        def weighted(used: Array, count: Array) -> tuple[Any, ...]:
            # Each class weighs half, here and in validation alike: the loss is log 2 when they cannot be told apart.
            own = (jnp.where(used, w, 0) for w in classes)
            return self.batches.inputs, *(w * count / (2 * jnp.maximum(w.sum(), 1e-30)) for w in own), baseline

        def loss(parameters: Any, batch: tuple[Any, ...]) -> Array:
            inputs, up, low, old = batch
            logit = _logit(self.apply, {**start.variables, "params": parameters}, inputs) - old
            return ((up + low) * jax.nn.softplus(logit) - up * logit).sum()

        counts = self.batches.count, validated
        training, validation = map(weighted, (trains, validates), (count.astype(float) for count in counts))
        noise = self.plan.tolerance * (((validation[1] - validation[2]) / validated.astype(float)) ** 2).sum()
        parameters, losses = train(
            train_key, loss, start.variables["params"], training, validation, self.plan.at(iteration), noise, counts
        )
        return self._with_logits({**start.variables, "params": parameters}), losses

    def _with_logits(self, variables: Any) -> TrainedNetwork:
        return TrainedNetwork(variables, logits_of(variables, self.batches, self.apply, self.rows))


def matching_factor(key: Array, classifier: Classifier, target: np.ndarray, source: np.ndarray) -> np.ndarray:
    """The smooth factor on each row that gives the `source` weights the distribution and total of the `target`."""
    weights = (padded((each / source.sum()).astype(np.float32), classifier.rows) for each in (target, source))
    return np.asarray(run(_matching_factor, key, classifier, *weights))[: len(source)]


def _matching_factor(key: Array, classifier: Classifier, target: PerRow, source: PerRow) -> PerRow:
    def factor(fit: TrainedNetwork) -> PerRow:
        shape = jnp.exp(fit.logits - start.logits)
        return shape * target.sum() / (source * shape).sum()

    def improve(fit: TrainedNetwork, turn: tuple[Array, Array]) -> tuple[TrainedNetwork, None]:
        return classifier.fit(turn[0], fit, target, source * factor(fit), turn[1], fit.logits)[0], None

    start, turns = classifier.init(key), (jax.random.split(key, MATCHING_ROUNDS), jnp.arange(1.0, 1 + MATCHING_ROUNDS))
    return factor(jax.lax.scan(improve, start, turns)[0])


def logits_of(variables: Any, batches: Batches, apply: Callable[..., Any], rows: int) -> PerRow:
    """The logit of each row that is in `batches`, and 0 for any other."""
    return batches.fill(jnp.zeros(rows, jnp.float32), lambda _, inputs: _logit(apply, variables, inputs))


def _logit(apply: Callable[..., Any], variables: Any, inputs: Any) -> Array:
    output = jnp.asarray(apply(variables, inputs), jnp.float32)
    output = output.reshape(len(output), -1)
    if output.shape[1] > 2:
        raise InputError(f"the model gives {output.shape[1]} values an event; it must give one logit, or one a class")
    return output[:, -1] - (output[:, 0] if output.shape[1] == 2 else 0)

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
from jaxtpc.nn.batches import Batches, Inputs, StoredParticles, expanded, in_batches, padded, room_for
from jaxtpc.nn.training import train
from jaxtpc.parallel.networks import Team
from jaxtpc.parallel.programs import run_network, run_unoptimised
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
    """A network and the sample that it sees. It has room for so many `rows`; those beyond the sample have no weight.

    Initialising, training and evaluating are a compiled program each, which all classifiers of one shape share.
    """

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
        return (inputs.batch.event if isinstance(inputs, StoredParticles) else inputs).shape[1]

    def split_among(self, team: Team) -> "Classifier":
        return replace(self, batches=Batches._make([*team.split(self.batches[:2]), self.batches.count]))

    def init(self, key: Array) -> TrainedNetwork:
        return self._with_logits(run_unoptimised(_initial_variables, key, self.batches, initialise=self.initialise))

    def fit(
        self, key: Array, start: TrainedNetwork, upper: Any, lower: Any, iteration: Any, baseline: Any = None
    ) -> tuple[TrainedNetwork, Losses]:
        """Train on the weighted cross-entropy, until the logit is `baseline` + log(upper density / lower density).

        A negative weight counts for the other class: the loss stays bounded, and the ratio, though damped, is 1 where
        the two agree. Each `iteration` draws its own random numbers from the `key`.
        """
        baseline = np.zeros(self.rows, np.float32) if baseline is None else baseline
        variables, losses = run_network(
            Classifier._trained, self, key, start.variables, upper, lower, iteration, baseline
        )
        return self._with_logits(variables), losses

    def _trained(
        self, key: Array, variables: Any, upper: PerRow, lower: PerRow, iteration: Array, baseline: PerRow
    ) -> tuple[Any, Losses]:
        upper, lower = (w / jnp.maximum(w.sum(), 1e-30) for w in (upper, lower))
        upper, lower = jax.nn.relu(upper) + jax.nn.relu(-lower), jax.nn.relu(lower) + jax.nn.relu(-upper)
        *classes, baseline = (
            each.at[self.batches.rows].get(mode="fill", fill_value=0) for each in (upper, lower, baseline)
        )
        split_key, train_key = jax.random.split(jax.random.fold_in(key, iteration.astype(int)))
        trains, validates, validated = self.plan.split(split_key, self.batches, iteration)

        def weighted(used: Array, count: Array) -> tuple[Any, ...]:
            # Each class weighs half, here and in validation alike: the loss is log 2 when they cannot be told apart.
            own = (jnp.where(used, w, 0) for w in classes)
            return self.batches.inputs, *(w * count / (2 * jnp.maximum(w.sum(), 1e-30)) for w in own), baseline

        def loss(parameters: Any, batch: tuple[Any, ...]) -> Array:
            inputs, up, low, old = batch
            logit = _logit(self.apply, {**variables, "params": parameters}, expanded(inputs)) - old
            return ((up + low) * jax.nn.softplus(logit) - up * logit).sum()

        counts = self.batches.count, validated
        training, validation = map(weighted, (trains, validates), (count.astype(float) for count in counts))
        noise = self.plan.tolerance * (((validation[1] - validation[2]) / validated.astype(float)) ** 2).sum()
        parameters, losses = train(
            train_key, loss, variables["params"], training, validation, self.plan.at(iteration), noise, counts
        )
        return {**variables, "params": parameters}, losses

    def _with_logits(self, variables: Any) -> TrainedNetwork:
        return TrainedNetwork(
            variables, run_network(logits_of, variables, self.batches, apply=self.apply, rows=self.rows)
        )


def matching_factor(key: Array, classifier: Classifier, target: np.ndarray, source: np.ndarray) -> np.ndarray:
    """The smooth factor on each row that gives the `source` weights the distribution and total of the `target`."""
    upper, lower = (padded((each / source.sum()).astype(np.float32), classifier.rows) for each in (target, source))
    fit = start = classifier.init(key)
    factor = np.ones(classifier.rows, np.float32)
    for iteration in np.arange(1, 1 + MATCHING_ROUNDS, dtype=np.float32):
        fit, _ = classifier.fit(key, fit, upper, lower * factor, iteration, fit.logits)
        factor = np.exp(np.subtract(fit.logits, start.logits))
        factor *= upper.sum() / (lower * factor).sum()
    return factor[: len(source)]


def _initial_variables(key: Array, batches: Batches, initialise: Callable[..., Any]) -> Any:
    return initialise(key, batches.at(0))


def logits_of(variables: Any, batches: Batches, apply: Callable[..., Any], rows: int) -> PerRow:
    """The logit of each row that is in `batches`, and 0 for any other."""
    return batches.fill(jnp.zeros(rows, jnp.float32), lambda _, inputs: _logit(apply, variables, inputs))


def _logit(apply: Callable[..., Any], variables: Any, inputs: Any) -> Array:
    output = jnp.asarray(apply(variables, inputs), jnp.float32)
    output = output.reshape(len(output), -1)
    if output.shape[1] > 2:
        raise InputError(f"the model gives {output.shape[1]} values an event; it must give one logit, or one a class")
    return output[:, -1] - (output[:, 0] if output.shape[1] == 2 else 0)

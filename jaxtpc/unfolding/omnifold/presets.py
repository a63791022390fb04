"""Network sizes and training schedules: the default's, which follow the sample's size, and the paper's."""

from dataclasses import asdict, dataclass, replace
from functools import cache
from numbers import Integral, Real
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.errors import InputError, unknown
from jaxtpc.nn.batches import Batches, rounded_up
from jaxtpc.nn.networks import MLP, PFN
from jaxtpc.nn.training import Schedule
from jaxtpc.unfolding.inputs.study import FEWEST_EVENTS

NETWORKS: dict[str, dict[str, nn.Module]] = {
    "default": {"mlp": MLP(), "pfn": PFN()},
    "paper": {"mlp": MLP((100,) * 3, "relu"), "pfn": PFN((200, 200, 256), (100,) * 3, "relu", pt_weighted=0)},
}
PAPERS_ITERATIONS = 5
PRIOR_SHARE = {"default": 5.0, "paper": 0.0}  # see `step.Networks`
HELD_SHARE, TESTED_SHARE = 0.2, 0.1  # of the events: for early stopping, and without it
MOST_PIECES = 128
STEPS, BATCHES, LEAST_BATCH, MOST_BATCH = 1000, 250, 64, 2048
FEWEST_EPOCHS_TO_JUDGE = 6  # fewer cannot overfit, and the early ones of a cycle have not settled


@dataclass(frozen=True)
class Training:
    """Each classifier's maximum number of `epochs`, its `batch_size` and Adam's peak `learning_rate`. A setting that is
    left out follows the preset.

    >>> Training(epochs=20).batch_size is None
    True
    """

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            is_number = isinstance(value, Real if name == "learning_rate" else Integral)
            if value is not None and not (is_number and 0 < value < np.inf):
                raise InputError(f"{name} is {value!r}; give a positive {'whole ' * (name != 'learning_rate')}number")


class Plan(NamedTuple):
    """How a classifier is trained.

    With `tolerance` 0, the best epoch is kept; above it, the last within `tolerance` / (effective validation events)
    of the best. Iteration k has k^-`decay` of the schedule's learning rate, which quietens the later trainings.
    Without `early_stopping`, only the first iteration holds events out, to test what its classifier has learnt.
    """

    schedule: Schedule
    tolerance: float
    decay: float
    early_stopping: bool

    def at(self, iteration: Array) -> Schedule:
        return replace(self.schedule, learning_rate=self.schedule.learning_rate * iteration**-self.decay)

    def split(self, key: Array, batches: Batches, iteration: Array) -> tuple[Array, Array, Array]:
        """Which slots train, which validate, and how many of the first batches hold the latter.

        Early stopping draws its split anew for each training: the weights of events that are always held out drift.
        """
        few = jnp.ceil(TESTED_SHARE * batches.count.astype(float)).astype(batches.count.dtype)
        first = jnp.arange(len(batches.rows), dtype=few.dtype)[:, None] < few
        drawn = jax.lax.optimization_barrier(jax.random.bernoulli(key, HELD_SHARE, (batches.rows.size,)))
        validates = jnp.where(self.early_stopping, drawn.reshape(batches.rows.shape), first)  # a vector compiles sooner
        trains = ~(validates & (self.early_stopping | (iteration == 1)))
        return trains, validates, jnp.where(self.early_stopping, batches.count, few)

    @property
    def held_share(self) -> float:
        """Of the events, in the first iteration."""
        return HELD_SHARE if self.early_stopping else TESTED_SHARE


def network_for(model: str | nn.Module, preset: str, events: int = 0) -> nn.Module:
    """`events` is the size of the smaller sample, which limits how fine a peak can be told from noise."""
    if preset not in NETWORKS:
        raise unknown("preset", preset, NETWORKS)
    if isinstance(model, nn.Module):
        return model
    if not isinstance(model, str):
        raise InputError("the model must be 'mlp', 'pfn' or an instance of a flax.linen Module")
    if model not in NETWORKS[preset]:
        raise unknown("model", model, NETWORKS[preset])
    pieces = min(int(np.sqrt(events) / 20) * 16, MOST_PIECES) if preset == "default" else 0
    return _with_pieces(NETWORKS[preset][model], pieces)


@cache  # a new module would be compiled anew
def _with_pieces(network: nn.Module, pieces: int) -> nn.Module:
    return network.clone(pieces=pieces)


def plan_for(preset: str, has_particles: bool, events: int, training: Training = Training()) -> tuple[int, Plan]:
    """The events in a batch, with those held out, and the plan.

    The default takes about `STEPS` steps whatever the sample's size, and at least two epochs.
    """
    if preset == "paper":
        batch, epochs = (10_000, 120) if has_particles else (500, 20)
        batch, epochs = training.batch_size or batch, int(training.epochs or epochs)
        schedule = Schedule(
            epochs, 10, learning_rate=float(training.learning_rate or 1e-3), one_cycle=False, most_epochs=epochs
        )
        return round(batch / (1 - HELD_SHARE)), Plan(schedule, tolerance=0.0, decay=0.0, early_stopping=True)
    epochs = max(round(STEPS * np.clip(1 / BATCHES, LEAST_BATCH / events, MOST_BATCH / events)), 2)
    batch = int(np.clip(8 * round(rounded_up(events) / 2**0.5 / BATCHES / 8), LEAST_BATCH, MOST_BATCH))
    rate, most = 2e-3 if has_particles else 5e-3, STEPS * LEAST_BATCH // FEWEST_EVENTS
    epochs, batch = int(training.epochs or epochs), int(training.batch_size or batch)
    rate = float(training.learning_rate or rate)
    schedule = Schedule(epochs, max(epochs // 3, 2), learning_rate=rate, one_cycle=True, most_epochs=max(most, epochs))
    early_stopping = epochs >= FEWEST_EPOCHS_TO_JUDGE
    return batch, Plan(schedule, 3.0 if early_stopping else 1e30, decay=0.5, early_stopping=early_stopping)

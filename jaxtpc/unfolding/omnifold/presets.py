"""Network sizes and training schedules: the default's, which follow the sample's size, and the paper's."""

from functools import cache
from typing import NamedTuple

import flax.linen as nn
import numpy as np

from jaxtpc.errors import InputError, unknown
from jaxtpc.nn.batches import rounded_up
from jaxtpc.nn.networks import MLP, PFN
from jaxtpc.nn.training import Schedule
from jaxtpc.unfolding.inputs.study import FEWEST_EVENTS

NETWORKS: dict[str, dict[str, nn.Module]] = {
    "default": {"mlp": MLP(), "pfn": PFN()},
    "paper": {"mlp": MLP((100,) * 3, "relu"), "pfn": PFN((200, 200, 256), (100,) * 3, "relu", pt_weighted=0)},
}
MOST_PIECES = 128
STEPS, BATCHES, LEAST_BATCH, MOST_BATCH = 1000, 250, 64, 2048
FEWEST_EPOCHS_TO_JUDGE = 6  # fewer cannot overfit, and the early ones of a cycle have not settled


class Plan(NamedTuple):
    """How one of the two classifiers is trained. With `tolerance` 0, the best epoch is kept; above it, the last
    within `tolerance` / (effective validation events) of the best."""

    batch: int
    schedule: Schedule
    tolerance: float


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


def validation_share(preset: str, events: int) -> float:
    """The default holds out about a thousand events, since those never shape the weights."""
    return 0.2 if preset == "paper" else float(np.clip(1000 / events, 0.02, 0.2))


def takes_plain_steps(preset: str) -> bool:
    """Whether every step is a full one, and comes from the classifiers alone."""
    return preset == "paper"


def plan_for(preset: str, has_particles: bool, events: int) -> Plan:
    """The default takes about `STEPS` steps whatever the sample's size, and at least two epochs."""
    if preset == "paper":
        batch, epochs = (10_000, 120) if has_particles else (500, 20)
        return Plan(batch, Schedule(epochs, 10, learning_rate=1e-3, one_cycle=False, most_epochs=epochs), tolerance=0.0)
    epochs = max(round(STEPS * np.clip(1 / BATCHES, LEAST_BATCH / events, MOST_BATCH / events)), 2)
    batch = int(np.clip(8 * round(rounded_up(events) / 2**0.5 / BATCHES / 8), LEAST_BATCH, MOST_BATCH))
    rate, most = 2e-3 if has_particles else 5e-3, STEPS * LEAST_BATCH // FEWEST_EVENTS
    schedule = Schedule(epochs, max(epochs // 3, 2), learning_rate=rate, one_cycle=True, most_epochs=most)
    return Plan(batch, schedule, tolerance=3.0 if epochs >= FEWEST_EPOCHS_TO_JUDGE else 1e30)

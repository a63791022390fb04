"""What every method is given, and the columns that it gives back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from jaxtpc.detector import Detector
from jaxtpc.parallel import Progress, map_events

BATCH = 128  # events whose intermediate arrays fit a CPU's cache

Answer = dict[str, Array]
"""One event's output columns."""


class Job(NamedTuple):
    """Reconstruct `rows` of `events`, an `Event` of arrays. `electrons` is None when the charge is to be inferred.
    `timing` holds those of the fields `drift_time`, `sum_waveform` and `dt` that were given, the last two unchecked."""

    detector: Detector
    events: Any
    rows: np.ndarray
    electrons: float | None
    seed: int
    progress: Progress | None
    timing: dict[str, Any]

    @property
    def has_s1(self) -> np.ndarray:
        """For every event, whether its depth is known from a drift time."""
        return ~pd.isna(np.broadcast_to(self.timing.get("drift_time", np.nan), self.events.row.shape))

    @property
    def drift_z(self) -> np.ndarray:
        """For each of the `rows`, the z that its drift time gives; NaN where it has none."""
        return np.where(self.has_s1, 0 - np.asarray(self.events.depth), np.nan)[self.rows]

    def run(self, program: Callable[[Detector, float | None, Any], Any], chunk: int) -> Any:
        """The results of a program made by `for_each_event`, on the host."""
        return map_events(
            lambda events: program(self.detector, self.electrons, events), self.events, self.rows, chunk, self.progress
        )


class PosteriorMap(NamedTuple):
    """An event's posterior density (any scale) over the interaction's position, on the axes `x` and `y`."""

    x: Any
    y: Any
    density: Any


def for_each_event(function: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """Compile `function(detector, electrons, event)` over a chunk, one `BATCH` at a time."""
    return jax.jit(
        lambda detector, electrons, events: jax.lax.map(
            lambda event: function(detector, electrons, event), events, batch_size=BATCH
        )
    )


def interval(name: str, mean: Any, sd: Any, low: Any, high: Any) -> Answer:
    """The four columns of a quantity with an uncertainty."""
    return {name: mean, f"{name}_sd": sd, f"{name}_low": low, f"{name}_high": high}

"""What every method is given, and the columns that it gives back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jax.tree_util import Partial
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.io.columns import Fields
from jaxtpc.parallel import Progress, cluster
from jaxtpc.parallel.events import Chunk, map_events
from jaxtpc.reconstruction.events import Event
from jaxtpc.store.results import remembered

CHUNK = Chunk(128, 8)

type Answer = dict[str, Array]
"""One event's output columns."""


class Job(NamedTuple):
    """Reconstruct `rows` of `events`, an `Event` of arrays. `electrons` is None when the charge is to be inferred.
    `timing` holds those of the fields `drift_time`, `s1_area`, `sum_waveform` and `dt` that were given, the last two
    unchecked."""

    detector: Detector
    events: Any
    rows: np.ndarray
    electrons: float | None
    seed: int
    progress: Progress | None
    timing: dict[str, Any]
    fiducial_radius: float | None = None

    @property
    def has_drift_time(self) -> np.ndarray:
        """For every event, whether its depth is known from a drift time."""
        return ~pd.isna(np.broadcast_to(self.timing.get("drift_time", np.nan), self.events.row.shape))

    @property
    def drift_z(self) -> np.ndarray:
        """For each of the `rows`, the z that its drift time gives; NaN where it has none."""
        return np.where(self.has_drift_time, 0 - np.asarray(self.events.depth), np.nan)[self.rows]

    def run(self, function: Callable[..., Any], chunk: Chunk = CHUNK, model: Any = None, **options: Any) -> Any:
        """`function(model, electrons, event)` for each of the rows. By default the model is the detector; any
        detector in it is the event's own. `events` may also be a tuple that starts with the `Event`."""
        radius = np.float32(self.fiducial_radius or 0)  # always a number, so that asking for one compiles nothing
        shared = Partial(function), self.detector if model is None else model, self.electrons, radius
        return map_events(_for_event, shared, self.events, self.rows, chunk.for_this_input(), self.progress, **options)

    def for_all_events(self, found: Any) -> Any:
        """Arrays with an entry for each of the `rows`, spread out so that they can go beside the `events`."""

        def spread(field: np.ndarray) -> np.ndarray:
            whole = np.zeros((len(self.events.row), *field.shape[1:]), field.dtype)
            whole[self.rows] = field
            return whole

        return jax.tree.map(spread, found)

    def narrowed(self) -> "Job":
        """With a copy of its `rows` as its only events."""
        count = len(self.events.row)
        timing = {
            name: np.asarray(values)[self.rows] if np.shape(values)[:1] == (count,) else values
            for name, values in self.timing.items()
        }
        return self._replace(events=selected(self.events, self.rows), rows=np.arange(len(self.rows)), timing=timing)

    def trained(self, train: Callable[..., Any], *arguments: Any) -> Any:
        """`train(key, *arguments)` with the job's seed, computed only once for each seed and arguments."""
        return remembered(_with_key, Partial(train), self.seed, *arguments)

    def shared_out(self, method: Callable[["Job"], Fields], *settings: object) -> Fields:
        """The method's answers for all the rows, of which each process of a cluster takes its share."""
        numbers = repr((self.electrons, self.seed, self.fiducial_radius, settings))
        cluster.check_same((self.detector, self.events, self.rows, self.timing, numbers))
        own = cluster.own_share(self.rows)
        answers = cluster.end_to_end(lambda: method(self._replace(rows=own)))
        if self.progress:
            self.progress(len(self.events.row) - len(own))
        return answers


def _for_event(
    function: Callable[..., Any], model: Any, electrons: Array | None, fiducial_radius: Array, given: Any
) -> Any:
    event = (given if isinstance(given, Event) else given[0])._replace(fiducial_radius=fiducial_radius)
    given = event if isinstance(given, Event) else (event, *given[1:])
    parts, tree = jax.tree.flatten(model, lambda part: isinstance(part, Detector))
    own = [event.own_detector(part) if isinstance(part, Detector) else part for part in parts]
    return function(jax.tree.unflatten(tree, own), electrons, given)


def _with_key(function: Callable[..., Any], seed: int, *arguments: Any) -> Any:
    return function(jax.random.key(seed), *arguments)


def selected(tree: Any, some: np.ndarray) -> Any:
    """These rows of each array."""
    return jax.tree.map(lambda field: field[some], tree)


def filled(columns: dict[str, Any], some: np.ndarray, part: Fields) -> Fields:
    """The columns, with the rows where `some` is true taken from a further pass."""
    for name, values in part.items():
        columns.setdefault(name, np.empty(len(some), values.dtype))[some] = values
    return columns


def interval(name: str, mean: Any, sd: Any, low: Any, high: Any) -> Answer:
    """The four columns of a quantity with an uncertainty."""
    return {name: mean, f"{name}_sd": sd, f"{name}_low": low, f"{name}_high": high}

"""A sample of events at one level, from what users hold, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError
from jaxtpc.io.columns import numbers
from jaxtpc.jets import Particles


@dataclass(frozen=True)
class Sample:
    """Finite `features` (events, len(names)), and perhaps each event's particles.

    The columns of a plain array are not `named`: they are called "0", "1", ... and matched by position.
    """

    names: tuple[str, ...]
    features: np.ndarray
    particles: Particles | None = None
    named: bool = True

    def __len__(self) -> int:
        return len(self.features)

    @property
    def layout(self) -> tuple[str, ...] | int:
        """The `names` for `sample_of` that make another sample match this one."""
        return self.names if self.named else len(self.names)

    def column(self, name: str) -> np.ndarray:
        return self.features[:, self.names.index(name)]


def sample_of(given: Any, names: Sequence[str] | int | None = None) -> Sample:
    """From an array, a DataFrame, a mapping of columns, a particle set, or a pair (particles, features).

    With `names`, those features are taken, in that order, and no other is read. A number there, or an array
    here, matches by position instead.

    >>> sample_of({"a": [1, 2], "b": [3, 4], "unused": [np.nan, 0]}, names=["b", "a"]).features.tolist()
    [[3.0, 1.0], [4.0, 2.0]]
    """
    particles, table = _parts(given)
    named = isinstance(table, Mapping)
    if isinstance(names, int):
        if named and len(table) != names:
            raise InputError(f"has {len(table)} features, but the simulation has {names}")
        names = list(table) if named else [str(i) for i in range(names)]
    if not named:
        array = np.asarray(table)
        if array.ndim not in (1, 2):
            raise InputError(
                f"has shape {array.shape}; give (events, features), or (events, slots, columns) for particles"
            )
        columns = [array] if array.ndim == 1 else list(array.T)
        if names is not None and len(columns) != len(names):
            raise InputError(f"has {len(columns)} features, but the simulation has {len(names)}")
        table = dict(zip(names or map(str, range(len(columns))), columns, strict=True))
    if missing := [name for name in names or () if name not in table]:
        raise InputError(f"has no column {missing[0]!r}; it has {', '.join(table) or 'none'}")

    names = tuple(table if names is None else names)
    columns = [finite_column(name, table[name]) for name in names]
    lengths = {len(field) for field in [*columns, particles] if field is not None}
    if len(lengths) != 1:
        raise InputError(
            f"its fields differ in their number of events: {sorted(lengths)}" if lengths else "has no features"
        )
    features = np.stack(columns, axis=1) if columns else np.zeros((lengths.pop(), 0))
    if particles is not None and not (good := np.isfinite(particles.values)).all():
        index, column = np.argwhere(~good)[0]
        raise InputError(f"column {column} of a particle in row {particles.event[index]} is not finite; remove it")
    return Sample(names, features, particles, named)


def pooled(samples: Sequence[Sample]) -> Sample:
    """Samples with the same columns, end to end."""
    sets = [sample.particles for sample in samples if sample.particles is not None]
    if len({particles.values.shape[1] for particles in sets}) > 1:
        raise InputError("the files' particles differ in their number of columns; give each the same")
    particles = (
        Particles(np.concatenate([s.values for s in sets]), np.concatenate([s.counts for s in sets])) if sets else None
    )
    return Sample(samples[0].names, np.concatenate([sample.features for sample in samples]), particles)


def weights_of(given: Any, count: int) -> np.ndarray:
    """One weight an event; by default 1."""
    weights = np.ones(count) if given is None else finite_column("weight", given)
    if len(weights) != count:
        raise InputError(f"has {count} events, but {len(weights)} weights")
    if (weights < 0).any():
        raise InputError(f"'weight' is negative in row {weights.argmin()}; negative weights are not supported")
    return weights


def finite_column(name: str, values: Any) -> np.ndarray:
    column = numbers(name, values, np.float64)
    if column.ndim != 1:
        raise InputError(f"column {name!r} has shape {column.shape}; it must hold one number an event")
    if not (good := np.isfinite(column)).all():
        raise InputError(
            f"column {name!r} is {column[good.argmin()]} in row {good.argmin()}; remove that event or fill it in"
        )
    return column


def _parts(given: Any) -> tuple[Particles | None, Any]:
    if isinstance(given, Sample):
        return given.particles, dict(zip(given.names, given.features.T, strict=True)) if given.named else given.features
    if isinstance(given, pd.DataFrame | Mapping):
        return None, {str(name): column for name, column in given.items()}
    if getattr(getattr(given, "dtype", None), "names", None):
        return None, {name: given[name] for name in given.dtype.names}
    if isinstance(given, list) and given and all(np.ndim(jet) == 2 for jet in given) and len(set(map(len, given))) > 1:
        return Particles(np.concatenate(given), [len(jet) for jet in given]), {}
    if isinstance(given, tuple) and len(given) == 2 and (isinstance(given[0], Particles) or np.ndim(given[0]) == 3):
        return _parts(given[0])[0], _parts(given[1])[1]
    if isinstance(given, Particles):
        return given, {}
    return (Particles.from_padded(given), {}) if np.ndim(given) == 3 else (None, given)

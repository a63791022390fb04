"""A sample of events at one level, from what users hold, checked."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError
from jaxtpc.io.arrow import from_awkward
from jaxtpc.io.columns import is_awkward, natural_order, numbers
from jaxtpc.io.names import is_spelling, sources_of
from jaxtpc.jets import Particles
from jaxtpc.unfolding.roles import ROLES, is_feature, is_surely_no_weight, roles_at


class Events(NamedTuple):
    """Events at one level, with a weight each and whether each `passes` that level's selection.

    The values and the weight of an event that fails are never read. The features named in `optional` may be NaN.

    >>> from jaxtpc.unfolding.samples import sample_of  # how `omnifold` reads it
    >>> sample_of(Events([1.0, np.nan, 3.0], weights=[2, np.nan, -1], passes=[True, False, True])).weights
    array([ 2.,  0., -1.])
    """

    values: Any
    weights: Any = None
    passes: Any = None
    optional: Collection[str] = ()


@dataclass(frozen=True)
class Sample:
    """`features` (events, len(names)), and perhaps each event's particles.

    An event that fails has NaN features, no particles and a weight of 0. The columns of a plain array are not
    `named`: they are called "0", "1", ... and matched by position.
    """

    names: tuple[str, ...]
    features: np.ndarray
    particles: Particles | None
    weights: np.ndarray
    passes: np.ndarray
    optional: tuple[str, ...] = ()
    named: bool = True

    def __len__(self) -> int:
        return len(self.features)

    @property
    def layout(self) -> tuple[str, ...] | int:
        """The `names` for `sample_of` that make another sample match this one."""
        return self.names if self.named else len(self.names)

    @property
    def arrays(self) -> list[np.ndarray]:
        """All that a network reads."""
        return [self.features, *([] if self.particles is None else [self.particles.values, self.particles.counts])]

    def column(self, name: str) -> np.ndarray:
        return self.features[:, self.names.index(name)]

    def in_name_order(self) -> "Sample":
        """With named features sorted, so that the order in which they were given changes no result."""
        names = tuple(sorted(self.names, key=natural_order)) if self.named else self.names
        if names == self.names:
            return self
        return replace(self, names=names, features=np.stack([self.column(name) for name in names], axis=1))

    def take(self, rows: np.ndarray) -> "Sample":
        """The events where the mask `rows` is true."""
        if rows.all():
            return self
        particles = None if self.particles is None else self.particles.take(rows)
        fields = self.features[rows], particles, self.weights[rows], self.passes[rows]
        return Sample(self.names, *fields, self.optional, self.named)


def sample_of(given: Any, names: Sequence[str] | int | None = None, optional: Collection[str] = ()) -> Sample:
    """From an array, a DataFrame, a mapping of columns, a particle set, a pair (particles, features), or `Events`.

    With `names`, those features are taken, in that order, and no other is read. A number there, or an array
    here, matches by position instead.

    >>> sample_of({"a": [1, 2], "b": [3, 4], "unused": [np.nan, 0]}, names=["b", "a"]).features.tolist()
    [[3.0, 1.0], [4.0, 2.0]]
    """
    events = _as_events(given)
    particles, table = _parts(events.values)
    columns = _matched(table, names)
    columns = {name: _column(name, values) for name, values in columns.items()}
    lengths = {len(field) for field in [*columns.values(), particles] if field is not None}
    if len(lengths) != 1:
        raise InputError(
            f"its fields differ in their number of events: {sorted(lengths)}" if lengths else "has no features"
        )
    passes = passes_of(events.passes, lengths.pop())
    optional = tuple(name for name in columns if name in {*map(str, events.optional), *optional})
    for name, column in columns.items():
        _check_finite(name, column, passes & ~(np.isnan(column) & (name in optional)), ", or declare it optional")
    features = np.stack(list(columns.values()), axis=1) if columns else np.zeros((len(passes), 0))
    features[~passes] = np.nan
    if particles is not None:
        particles = particles if passes.all() else Particles(particles.take(passes).values, particles.counts * passes)
        if not (good := np.isfinite(particles.values)).all():
            index, place = np.argwhere(~good)[0]
            raise InputError(f"column {place} of a particle in row {particles.event[index]} is not finite; remove it")
    weights = weights_of(events.weights, passes)
    return Sample(tuple(columns), features, particles, weights, passes, optional, isinstance(table, Mapping))


def events_of(given: Any, level: str, other: Any = None, weights: Any = None, features: Any = None) -> Events:
    """As `Events` of that `level`, with the `weights` if there are any, and the weights and passes in its table's
    columns, or else in the `other` level's. `features` is the `layout` that will be taken from it, if that is known."""
    events = _as_events(given)
    parts = [_parts(_as_events(each).values) for each in (given, other) if each is not None]
    columns = {name: column for _, table in parts[::-1] if isinstance(table, Mapping) for name, column in table.items()}
    roles, own_weights = roles_at(level), [f"{level}_weight", "weight"]
    if weights is not None and (events.weights is not None or columns.keys() & own_weights):
        raise InputError("has weights of its own, and was given others; give only one set")
    events = events if weights is None else events._replace(weights=weights)
    wanted = {"weights": own_weights, "passes": [f"passes_{level}"]}
    wanted = {field: names for field, names in wanted.items() if getattr(events, field) is None}
    claimed = [name for name in columns if is_surely_no_weight(name, observed=other is None and level == "sim")]
    claimed += [name for name in columns if is_spelling(name, ROLES) and (other is not None or level == "gen")]
    # Without a list of features, every column is one, so a `w` is.
    claimed += [name.removeprefix("sim_") for name in _listed(features)] or [name for name in columns if len(name) < 3]
    sources = sources_of(columns, {name: roles[name] for names in wanted.values() for name in names}, claimed)
    for field, names in wanted.items():
        for name in [name for name in names if name in sources][:1]:
            events = events._replace(**{field: sources[name].of(columns)})
    return events


def pooled(samples: Sequence[Sample]) -> Sample:
    """Samples with the same columns, end to end."""
    if len(samples) == 1:
        return samples[0]
    sets = [sample.particles for sample in samples if sample.particles is not None]
    if len({particles.values.shape[1] for particles in sets}) > 1 or 0 < len(sets) < len(samples):
        raise InputError("the samples' particles differ in their number of columns; give each the same")
    particles = (
        Particles(np.concatenate([s.values for s in sets]), np.concatenate([s.counts for s in sets])) if sets else None
    )
    features, weights, passes = (
        np.concatenate([getattr(sample, field) for sample in samples]) for field in ("features", "weights", "passes")
    )
    return Sample(samples[0].names, features, particles, weights, passes, samples[0].optional, samples[0].named)


def weights_of(given: Any, passes: np.ndarray, name: str = "weight") -> np.ndarray:
    """One weight an event: by default 1, and 0 where it fails."""
    weights = np.ones(len(passes)) if given is None else _column(name, given)
    if len(weights) != len(passes):
        raise InputError(f"has {len(passes)} events, but {len(weights)} weights")
    _check_finite(name, weights, passes)
    return np.where(passes, weights, 0)


def passes_of(given: Any, count: int, name: str = "passes") -> np.ndarray:
    if given is not None and np.asarray(given).dtype.kind in "OUS":
        given = pd.Series(np.ravel(given)).astype(str).str.strip().str.lower().replace({"true": "1", "false": "0"})
    flags = np.ones(count) if given is None else _column(name, given)
    if len(flags) != count:
        raise InputError(f"has {count} events, but {len(flags)} values of {name!r}")
    if not (good := np.isin(flags, (0, 1))).all():
        raise InputError(f"{name!r} is {flags[good.argmin()]:g} in row {good.argmin()}; write true or false, or 1 or 0")
    return flags == 1


def _as_events(given: Any) -> Events:
    if isinstance(given, Sample):
        table = dict(zip(given.names, given.features.T, strict=True)) if given.named else given.features
        values = table if given.particles is None else (given.particles, table)
        return Events(values, given.weights, given.passes, given.optional)
    return given if isinstance(given, Events) else Events(given)


def _matched(table: Any, names: Sequence[str] | int | None) -> dict[str, Any]:
    """The wanted columns of a mapping or an array."""
    if isinstance(table, Mapping):
        own = {name: column for name, column in table.items() if is_feature(name) or name in _listed(names)}
        if not isinstance(names, int):
            # As in a file, the data may lack the prefix of the detector level.
            own = {name: own[name[4:]] for name in names or () if name[:4] == "sim_" and name[4:] in own} | own
            if missing := [name for name in names or () if name not in own]:
                raise InputError(f"has no column {missing[0]!r}; it has {', '.join(own) or 'none'}")
            return own if names is None else {name: own[name] for name in names}
        columns = list(own.values())
    elif (array := np.asarray(table)).ndim in (1, 2):
        columns = [array] if array.ndim == 1 else list(array.T)
    else:
        raise InputError(f"has shape {array.shape}; give (events, features), or (events, slots, columns) for particles")
    if names is None or isinstance(names, int):
        names = [str(i) for i in range(len(columns) if names is None else names)]
    if len(columns) != len(names):
        raise InputError(f"has {len(columns)} features, but the simulation has {len(names)}")
    return dict(zip(names, columns, strict=True))


def _listed(names: Sequence[str] | int | None) -> Sequence[str]:
    return () if names is None or isinstance(names, int) else names


def _column(name: str, values: Any) -> np.ndarray:
    column = numbers(name, values, np.float64)
    if column.ndim != 1:
        raise InputError(f"column {name!r} has shape {column.shape}; it must hold one number an event")
    return column


def _check_finite(name: str, column: np.ndarray, read: np.ndarray, remedy: str = "") -> None:
    if (bad := read & ~np.isfinite(column)).any():
        row = bad.argmax()
        raise InputError(f"column {name!r} is {column[row]} in row {row}; remove that event or fill it in{remedy}")


def _is_particles(given: Any) -> bool:
    if is_awkward(given):
        return "particles" not in given.fields and given.ndim > (1 if given.fields else 2)
    return isinstance(given, Particles) or (
        len(given) > 0 and np.ndim(given[0]) == 2 if isinstance(given, list) else np.ndim(given) == 3
    )


def _parts(given: Any) -> tuple[Particles | None, Any]:
    if is_awkward(given):
        if _is_particles(given):
            return Particles.of(from_awkward({"particles": given})), {}
        table = {name: given[name].to_numpy() for name in given.fields if name != "particles"}
        particles = _parts(given["particles"])[0] if "particles" in given.fields else None
        return particles, table if given.fields else np.ma.filled(given.to_numpy().astype(float), np.nan)
    if isinstance(given, pd.DataFrame | Mapping):
        if isinstance(given, pd.DataFrame) and given.columns.has_duplicates:
            raise InputError(
                f"column {given.columns[given.columns.duplicated()][0]!r} appears more than once; keep one"
            )
        return None, {str(name): column for name, column in given.items()}
    if getattr(getattr(given, "dtype", None), "names", None):
        return None, {name: given[name] for name in given.dtype.names}
    if isinstance(given, list) and given and all(np.ndim(jet) == 2 for jet in given) and len(set(map(len, given))) > 1:
        return Particles(np.concatenate(given), [len(jet) for jet in given]), {}
    if isinstance(given, tuple) and len(given) == 2 and _is_particles(given[0]):
        return _parts(given[0])[0], _parts(given[1])[1]
    if isinstance(given, Particles):
        return given, {}
    return (Particles.from_padded(given), {}) if np.ndim(given) == 3 else (None, given)

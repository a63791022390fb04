"""A sample of events at one level, from what users hold, checked."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError, concerning
from jaxtpc.io.arrow import from_awkward
from jaxtpc.io.columns import is_awkward, natural_order, numbers
from jaxtpc.io.names import is_spelling, sources_of
from jaxtpc.jets import Particles
from jaxtpc.unfolding.categories import categories_of, column_of, indicators, labels_in
from jaxtpc.unfolding.particle_sets import collection_of, is_collection, row_dimensions
from jaxtpc.unfolding.roles import ROLES, is_feature, is_surely_no_weight, roles_at


class Events(NamedTuple):
    """Events at one level, with a weight each and whether each `passes` that level's selection.

    The values and the weight of an event that fails are never read. The features named in `optional` may be NaN.

    >>> from jaxtpc import ibu
    >>> gen = np.full(100, 0.5)
    >>> sim = Events(gen, passes=np.arange(100) < 80)  # an efficiency of 80%
    >>> ibu(np.full(40, 0.5), sim, gen, bins=[0, 1]).values.round(1)
    array([50.])
    """

    values: Any
    weights: Any = None
    passes: Any = None
    optional: Collection[str] = ()


@dataclass(frozen=True)
class Sample:
    """`features` (events, len(names)), and perhaps each event's `particles`, or its `collections` of them by name.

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
    collections: Mapping[str, Particles] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.features)

    @property
    def layout(self) -> tuple[str, ...] | int:
        """The `names` for `sample_of` that make another sample match this one."""
        return self.names if self.named else len(self.names)

    @property
    def arrays(self) -> list[np.ndarray]:
        """All that a network reads."""
        return [self.features, *(part for each in self.particle_sets.values() for part in (each.values, each.counts))]

    @property
    def particle_sets(self) -> Mapping[str, Particles]:
        """The collections, or the one set of "particles"."""
        return self.collections if self.particles is None else {"particles": self.particles}

    def with_particles(self, sets: Mapping[str, Particles]) -> "Sample":
        if list(sets) == ["particles"]:
            return replace(self, particles=sets["particles"], collections={})
        return replace(self, particles=None, collections={name: sets[name] for name in sorted(sets, key=natural_order)})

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
        taken = replace(self, features=self.features[rows], weights=self.weights[rows], passes=self.passes[rows])
        return taken.with_particles({name: each.take(rows) for name, each in self.particle_sets.items()})


def sample_of(
    given: Any,
    names: Sequence[str] | int | None = None,
    optional: Collection[str] = (),
    sets: Collection[str] | None = None,
) -> Sample:
    """From an array, a DataFrame, a mapping of columns, a particle set, a pair (particles, features), or `Events`.

    With `names`, those features are taken, in that order, and no other is read. A number there, or an array
    here, matches by position instead. Likewise, `sets` names the collections of particles to take.

    >>> sample_of({"a": [1, 2], "b": [3, 4], "unused": [np.nan, 0]}, names=["b", "a"]).features.tolist()
    [[3.0, 1.0], [4.0, 2.0]]
    """
    events = _as_events(given)
    given_sets, table = _parts(events.values)
    if missing := [name for name in sets or () if name not in given_sets]:
        raise InputError(
            f"has no collection {missing[0]!r}, as the simulation does; it has {', '.join(given_sets) or 'none'}"
        )
    particles = {name: _collection(name, given_sets[name]) for name in (given_sets if sets is None else sets)}
    columns = _matched(_with_indicators(table, names, events.passes) if isinstance(table, Mapping) else table, names)
    columns = {name: _column(name, values) for name, values in columns.items()}
    lengths = {len(each) for each in [*columns.values(), *particles.values()]}
    if len(lengths) != 1:
        raise InputError(
            f"its fields differ in their number of events: {sorted(lengths)}" if lengths else "has no features"
        )
    passes = passes_of(events.passes, lengths.pop())
    optional = tuple(name for name in columns if {name, column_of(name)} & {*map(str, events.optional), *optional})
    for name, column in columns.items():
        _check_finite(name, column, passes & ~(np.isnan(column) & (name in optional)), ", or declare it optional")
    features = np.stack(list(columns.values()), axis=1) if columns else np.zeros((len(passes), 0))
    features[~passes] = np.nan
    for name, each in particles.items():
        particles[name] = each = each if passes.all() else Particles(each.take(passes).values, each.counts * passes)
        if not (good := np.isfinite(each.values)).all():
            (index, place), among = np.argwhere(~good)[0], f" of {name!r}" * (name != "particles")
            raise InputError(f"column {place} of a particle{among} in row {each.event[index]} is not finite; remove it")
    weights = weights_of(events.weights, passes)
    return Sample(tuple(columns), features, None, weights, passes, optional, isinstance(table, Mapping)).with_particles(
        particles
    )


def events_of(given: Any, level: str, other: Any = None, weights: Any = None, features: Any = None) -> Events:
    """As `Events` of that `level`, with the `weights` if there are any, and the weights and passes in its table's
    columns, or else in the `other` level's. `features` is the `layout` that will be taken from it, if that is known."""
    events = _as_events(given)
    parts = [_parts(_as_events(each).values) for each in (given, other) if each is not None]
    own, *others = (dict(table) if isinstance(table, Mapping) else {} for _, table in parts)
    roles, own_weights = roles_at(level), [f"{level}_weight", "weight"]
    own_roles = {
        role: spellings
        for role, spellings in roles.items()
        if any(is_spelling(name, {role: spellings}) for name in own)
    }
    columns = {
        name: column for table in others for name, column in table.items() if not is_spelling(name, own_roles)
    } | own
    if weights is not None and (events.weights is not None or columns.keys() & own_weights):
        raise InputError("has weights of its own, and was given others; give only one set")
    events = events if weights is None else events._replace(weights=weights)
    wanted = {"weights": own_weights, "passes": [f"passes_{level}"]}
    wanted = {part: names for part, names in wanted.items() if getattr(events, part) is None}
    claimed = [name for name in columns if is_surely_no_weight(name, observed=other is None and level == "sim")]
    claimed += [name for name in columns if is_spelling(name, ROLES) and (other is not None or level == "gen")]
    # Without a list of features, every column is one, so a `w` is.
    claimed += [name.removeprefix("sim_") for name in _listed(features)] or [name for name in columns if len(name) < 2]
    sources = sources_of(columns, {name: roles[name] for names in wanted.values() for name in names}, claimed)
    for part, names in wanted.items():
        for name in [name for name in names if name in sources][:1]:
            events = events._replace(**{part: sources[name].of(columns)})
    return events


def pooled(samples: Sequence[Sample]) -> Sample:
    """Samples with the same columns, end to end."""
    if len(samples) == 1:
        return samples[0]
    sets = [sample.particle_sets for sample in samples]
    if len({tuple((name, each.values.shape[1]) for name, each in own.items()) for own in sets}) > 1:
        raise InputError("the samples' particles differ in their number of columns; give each the same")
    particles = {
        name: Particles(*(np.concatenate([getattr(own[name], part) for own in sets]) for part in ("values", "counts")))
        for name in sets[0]
    }
    features, weights, passes = (
        np.concatenate([getattr(sample, part) for sample in samples]) for part in ("features", "weights", "passes")
    )
    return replace(samples[0], features=features, weights=weights, passes=passes).with_particles(particles)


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
        values = (given.particle_sets, table) if given.particle_sets else table
        return Events(values, given.weights, given.passes, given.optional)
    return given if isinstance(given, Events) else Events(given)


def _with_indicators(table: Mapping[str, Any], names: Sequence[str] | int | None, passes: Any) -> dict[str, Any]:
    """With each column of text as an indicator for each category: its own, or those among the `names`."""
    read, found = None if passes is None else passes_of(passes, np.size(passes)), dict[str, Any]()
    for name, column in table.items():
        labels = labels_in(_listed(names), name) or labels_in(_listed(names), f"sim_{name}")
        labels = categories_of(name, column, read) if names is None and is_feature(name) else labels
        found |= indicators(name, column, labels, read) if labels else {name: column}
    return found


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
    return isinstance(given, Particles) or row_dimensions(given) == 2


def _collection(name: str, given: Any) -> Particles:
    if name != "particles":
        with concerning(f"collection {name!r}"):
            return collection_of(given)
    return Particles.of(from_awkward({name: given})) if is_awkward(given) else collection_of(given).with_pdg_ids()


def _parts(given: Any) -> tuple[dict[str, Any], Any]:
    """The collections of particles by name, as they were given, and the table or array of features."""
    if _is_particles(given):
        return {"particles": given}, {}
    if is_awkward(given):
        if not given.fields:
            return {}, np.ma.filled(given.to_numpy().astype(float), np.nan)
        given = {name: given[name] if given[name].ndim > 1 else given[name].to_numpy() for name in given.fields}
    if isinstance(given, pd.DataFrame | Mapping):
        if isinstance(given, pd.DataFrame) and given.columns.has_duplicates:
            raise InputError(
                f"column {given.columns[given.columns.duplicated()][0]!r} appears more than once; keep one"
            )
        sets = {str(name): column for name, column in given.items() if is_collection(column)}
        return sets, {str(name): column for name, column in given.items() if str(name) not in sets}
    if getattr(getattr(given, "dtype", None), "names", None):
        return {}, {name: given[name] for name in given.dtype.names}
    if isinstance(given, tuple) and given and (_is_particles(given[0]) or isinstance(given[0], Mapping)):
        return _joined(list(map(_parts, given)))
    return ({"particles": Particles.from_padded(given)}, {}) if np.ndim(given) == 3 else ({}, given)


def _joined(parts: list[tuple[dict[str, Any], Any]]) -> tuple[dict[str, Any], Any]:
    """Those of a tuple's members. Sets of particles that have no name are called by their place."""
    tables = [table for _, table in parts if not isinstance(table, Mapping) or table]
    items = [(name, place, each) for place, (sets, _) in enumerate(parts) for name, each in sets.items()]
    counts = Counter(name for name, _, _ in items)
    if len(tables) > 1:
        raise InputError("has more than one table of features; join them")
    return {f"{name}{place}" if counts[name] > 1 else name: each for name, place, each in items}, next(iter(tables), {})

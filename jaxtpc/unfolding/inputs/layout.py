"""The fields of one file as samples: a table of `sim_NAME` and `gen_NAME`, or jets with their particles."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from jaxtpc.errors import InputError, concerning
from jaxtpc.io.columns import Fields, canonical, numbers
from jaxtpc.io.names import Source, sources_of
from jaxtpc.io.pieces import Naming, Piece, Request
from jaxtpc.io.tables import read_pieces
from jaxtpc.jets import OBSERVABLES, Particles
from jaxtpc.jets.observables import observables_where
from jaxtpc.jets.particles import MEMBERS
from jaxtpc.unfolding.categories import categories_of, column_of, indicators, labels_in
from jaxtpc.unfolding.particle_sets import collection_of, row_dimensions
from jaxtpc.unfolding.roles import ROLES, is_feature, is_surely_no_weight, roles_at
from jaxtpc.unfolding.samples import Events, Sample, passes_of, sample_of, weights_of


class Choice(NamedTuple):
    """What to read: each level's features, whether its particles too, the features that may be missing, and
    each level's further collections of particles, with the fields of each."""

    names: Mapping[str, Sequence[str]]
    with_particles: bool
    optional: Collection[str] = ()
    collections: Mapping[str, Mapping[str, Sequence[str]]] = MappingProxyType({})


class Uses(NamedTuple):
    """What the user has said of the columns: their `naming`, those to `keep`, and the weights of `variations`."""

    naming: Naming = Naming()
    keep: Collection[str] = ()
    variations: Collection[str] = ()


@dataclass
class File:
    """In a file of `observed` events, the detector level's fields may lack their prefix. As samples are taken from it,
    it notes its number of `rows`, and where each field that is `used` came from."""

    path: Path
    fields: Fields
    observed: bool
    piece: Piece
    roles: Mapping[str, Source]
    used: dict[str, Source] = field(default_factory=dict)
    rows: int = 0

    @staticmethod
    def read(path: Path, uses: Uses, observed: Sequence[str] | None = None) -> "File":
        """`observed` holds the features that such a file must have."""
        landmarks = (
            ["sim_*", "gen_*"]
            if observed is None
            else [p + name for p in ("sim_", "") for name in map(column_of, observed or ["particles", "particles_pt"])]
        )
        [piece] = read_pieces(path, Request(landmarks, keep=uses.keep, naming=uses.naming))
        with concerning(path):
            roles = _roles(piece.fields, uses, observed)
            fields = piece.fields | {ours: source.of(piece.fields) for ours, source in roles.items()}
            for prefix, level in {"gen_": "gen", "sim_": "sim", "": "sim"}.items():
                has_jets = _has_particles(fields, prefix) and {f"{prefix}jet", f"{prefix}z"} <= fields.keys()
                if has_jets and f"{prefix}observables" not in fields:
                    jet, z = fields[f"{prefix}jet"], fields[f"{prefix}z"]
                    passes = passes_of(fields.get(f"passes_{level}"), len(jet), f"passes_{level}")
                    table = observables_where(passes, Particles.of(fields, prefix), jet, z, massless=level == "sim")
                    fields |= {f"{prefix}observables": table, "observable_names": np.array(OBSERVABLES)}
        return File(path, fields, observed is not None, piece, roles)

    def note(self, *names: str) -> None:
        """That these fields have been used, if the file has them."""
        for name in names:
            if name in self.roles or name in self.piece.fields:
                self.used[name] = self.roles.get(name, Source(name))

    def features(self, prefix: str) -> Mapping[str, np.ndarray]:
        """Those of one level, by name."""
        own = {name.removeprefix(prefix): values for name, values in self.fields.items() if name.startswith(prefix)}
        if "observables" in own and "observable_names" in self.fields:
            listed = np.atleast_2d(self.fields["observable_names"])[0]  # a table repeats them in every row
            names, table = [canonical(name) for name in listed.astype(str)], own["observables"]
            if table.shape[1:] != (len(names),):
                raise InputError(
                    f"'{prefix}observables' has shape {table.shape}, but there are {len(names)} 'observable_names'"
                )
            return dict(zip(names, table.T, strict=True))
        layout = ("particles", "counts", "pid") if _has_particles(own, "") else ()
        members = {each for name, fields in self.collections(prefix).items() for each in (*fields, f"{name}_counts")}
        columns: Fields = {}
        for name, values in own.items():
            if name.split("_")[0] not in layout and name not in members and is_feature(prefix + name):
                several = values.ndim == 2
                columns |= {f"{name}_{i}": column for i, column in enumerate(values.T)} if several else {name: values}
        return columns

    def collections(self, prefix: str) -> dict[str, list[str]]:
        """The fields of each collection beside the "particles": one that holds it whole, or a jagged one a member."""
        own = {
            name.removeprefix(prefix): values
            for name, values in self.fields.items()
            if name.startswith(prefix) and isinstance(values, np.ndarray) and is_feature(name)
            if name.removeprefix(prefix).split("_")[0] not in ("particles", "pid")
        }
        jagged = [name for name, values in own.items() if values.dtype == object and row_dimensions(values) == 1]
        stems = sorted((name.removesuffix("_pt") for name in jagged if name.endswith("_pt")), key=len, reverse=True)
        found: dict[str, list[str]] = {}
        for name, values in own.items():
            is_packed = values.ndim == 2 and len(values) != np.size(own.get(f"{name}_counts", values[:, :1]))
            if is_packed or row_dimensions(values) == 2:
                found[name] = [name]
            elif name in jagged:
                stem = next((stem for stem in stems if name.startswith(f"{stem}_")), name.partition("_")[0])
                found.setdefault(stem, []).append(name)
        return found

    def categories(self, level: str, name: str) -> list[str]:
        """The labels of a feature, if it is text."""
        with concerning(self.path):
            return categories_of(f"{level}_{name}", self.features(f"{level}_").get(name, ()), self._passes(level))

    def _passes(self, level: str) -> np.ndarray | None:
        flags = self.fields.get(flag := f"passes_{level}")
        return None if flags is None else passes_of(flags, flags.size, flag)

    def _particle_sets(self, prefixes: list[str], collections: Mapping[str, Sequence[str]]) -> dict[str, Particles]:
        prefix = next((prefix for prefix in prefixes if _has_particles(self.fields, prefix)), prefixes[0])
        is_wanted = _has_particles(self.fields, prefix) or not collections
        sets = {"particles": Particles.of(self.fields, prefix)} if is_wanted else {}
        for name, members in collections.items():
            prefix = next((prefix for prefix in prefixes if prefix + members[0] in self.fields), prefixes[0])
            if missing := [prefix + member for member in members if prefix + member not in self.fields]:
                raise InputError(f"has no field {missing[0]!r}, as the simulation does; add it, or use --ignore")
            given = {member.removeprefix(f"{name}_"): self.fields[prefix + member] for member in members}
            with concerning(f"collection {name!r}"):
                counts = self.fields.get(f"{prefix}{name}_counts")
                sets[name] = collection_of(given[name], counts) if list(members) == [name] else collection_of(given)
            self.note(f"{prefix}{name}_counts", *(prefix + member for member in members))
        return sets

    def weight_column(self, level: str) -> str | None:
        return next((name for name in (f"{level}_weight", "weight") if name in self.fields), None)

    def sample(self, level: str, choice: Choice) -> Sample:
        names, prefixes = choice.names[level], [f"{level}_", ""] if self.observed and level == "sim" else [f"{level}_"]
        with concerning(self.path):
            found: dict[str, tuple[str, np.ndarray]] = {}
            passes = self._passes(level)
            for prefix in prefixes:
                if missing := [name for name in names if name not in found]:
                    columns = dict(self.features(prefix))
                    for text in columns.keys() & {column_of(name) for name in missing if name not in columns}:
                        columns |= indicators(text, columns[text], labels_in(names, text), passes)
                    found |= {name: (prefix + name, columns[name]) for name in missing if name in columns}
            if missing := [name for name in names if name not in found]:
                raise InputError(
                    f"has no column '{level}_{column_of(missing[0])}'; add it, or leave it out with --features"
                )
            values: Any = dict(found[name] for name in names)
            if choice.with_particles:
                values = self._particle_sets(prefixes, choice.collections.get(level, {})), values
            optional = tuple(name for name in names if column_of(name) in choice.optional)
            events = Events(values, None, passes, [found[name][0] for name in optional])
            sample = sample_of(events, [found[name][0] for name in names])
            column = self.weight_column(level)
            weights = weights_of(self.fields[column], sample.passes, column) if column else sample.weights
            self._note_sample([column for column, _ in found.values()], prefixes, choice.with_particles)
            self.note(f"passes_{level}", column or "")
            self.rows = len(sample)
            return replace(sample, names=tuple(names), optional=optional, weights=weights, named=True)

    def _note_sample(self, features: list[str], prefixes: list[str], with_particles: bool) -> None:
        for name in features:
            self.note(name, column_of(name) if column_of(name) in self.fields else name.rpartition("_")[0])
        for prefix in prefixes:
            has_observables = bool(features) and f"{prefix}observables" in self.fields
            is_computed = has_observables and f"{prefix}observables" not in self.piece.fields
            self.note(*[f"{prefix}observables", "observable_names"] * has_observables)
            self.note(*[f"{prefix}jet", f"{prefix}z"] * is_computed)
            members = [f"particles_{name}" for names in MEMBERS for name in names]
            if with_particles or is_computed:
                self.note(*(prefix + name for name in ("particles", "counts", "pid", *members)))

    def cross_section_per_weight(self, sim: Sample, gen: Sample | None = None) -> float | None:
        """In pb, if the file gives the cross-section of its events, whether they pass or not."""
        if "cross_section" not in self.fields:
            return None
        self.note("cross_section")
        with concerning(self.path):
            values = np.unique(numbers("cross_section", self.fields["cross_section"], np.float64))
            if len(values) != 1 or not 0 < values[0] < np.inf:
                raise InputError("'cross_section' must be one positive number for the whole file, in pb")
            # An event counts with its particle-level weight; failing that, with the one that it has.
            plain = np.full(len(sim), np.nan if self.weight_column("sim") or self.weight_column("gen") else 1.0)
            shared = numbers("weight", self.fields.get("weight", plain), np.float64)
            weights = np.where(np.isnan(shared), sim.weights, shared)
            if gen is not None:
                weights = np.where(gen.passes, gen.weights, weights)
            if not weights.sum() > 0:
                raise InputError(f"its weights sum to {weights.sum():g}, so they cannot be scaled to a cross-section")
            return values[0] / weights.sum()


def _roles(fields: Fields, uses: Uses, observed: Sequence[str] | None) -> dict[str, Source]:
    """Observed events have no particle level, so a `genWeight` among them is doubtful."""
    roles = ROLES if observed is None else roles_at("sim") | {"cross_section": ROLES["cross_section"]}
    columns = [name for name in fields if name not in uses.variations or name in ROLES]
    prefixed = [name for name in fields if is_surely_no_weight(name, observed is not None)]
    return sources_of(columns, roles, [*prefixed, *uses.keep, *map(column_of, observed or ())])


def _has_particles(fields: Fields, prefix: str) -> bool:
    return f"{prefix}particles" in fields or f"{prefix}particles_pt" in fields

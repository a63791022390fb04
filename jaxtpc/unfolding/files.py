"""A study from files of data and of simulation: tables of `sim_NAME` and `gen_NAME`, or jets with particles."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError, concerning, unknown
from jaxtpc.io.columns import Fields, canonical, numbers
from jaxtpc.io.identifiers import copied_fields
from jaxtpc.io.tables import read_table
from jaxtpc.jets import Particles, jet_observables
from jaxtpc.unfolding.samples import Sample, pooled, sample_of, weights_of
from jaxtpc.unfolding.study import Study

UNSUPPORTED = ("gen_weight", "sim_weight", "passes_gen", "passes_sim")


class _File(NamedTuple):
    path: Path
    fields: Fields


def read_study(
    data: Sequence[Path],
    mc: Sequence[Path],
    features: Sequence[str] = (),
    with_particles: bool = False,
    keep: Sequence[str] = (),
) -> tuple[Study, pd.DataFrame]:
    """The files' events, pooled in order, and the simulated events' identifiers and `keep` fields.

    The first simulation file names the features of each level, unless `features` picks among them.
    """
    simulation = [_read(path, ["sim_*", "gen_*"]) for path in mc]
    with concerning(mc[0]):
        sim_names, gen_names = _feature_names(simulation[0].fields, list(map(canonical, features)), with_particles)
    observed = [_read(path, [f"{prefix}{name}" for prefix in ("sim_", "") for name in sim_names]) for path in data]

    def samples(files: list[_File], level: str, names: Sequence[str], particles: bool) -> list[Sample]:
        return [_sample(file, level, names, particles, plain=files is observed) for file in files]

    sim, gen = (
        samples(simulation, "sim", sim_names, with_particles),
        samples(simulation, "gen", gen_names, with_particles),
    )
    seen, truth = samples(observed, "sim", sim_names, with_particles), {}
    for name in gen_names:
        with suppress(InputError):  # the truth is optional, and never costs the result
            if len(found := pooled(samples(observed, "gen", [name], False))) == sum(map(len, seen)):
                truth[name] = found.column(name)

    copies = []
    for (path, fields), detector, particle in zip(simulation, sim, gen, strict=True):
        with concerning(path):
            if len(detector) != len(particle):
                raise InputError(
                    f"has {len(detector)} 'sim' events and {len(particle)} 'gen'; give both levels of each"
                )
            copies.append(pd.DataFrame(copied_fields(fields, fields, keep, len(detector)), range(len(detector))))
    study = Study(
        pooled(seen),
        _weights(observed, seen),
        sample_of(truth) if truth else None,
        pooled(sim),
        pooled(gen),
        _weights(simulation, sim),
    )
    # Where the files differ in their identifiers, floats would round the large ones.
    alike = all(copy.dtypes.equals(copies[0].dtypes) for copy in copies)
    table = pd.concat([copy if alike else copy.astype(object) for copy in copies], ignore_index=True)
    mixed = [name for name in table if pd.api.types.infer_dtype(table[name]).startswith("mixed")]
    return study, table.astype(dict.fromkeys(mixed, "string"))


def _read(path: Path, landmarks: Sequence[str]) -> _File:
    fields = {canonical(name): values for name, values in read_table(path, landmarks).items()}
    if unsupported := [name for name in UNSUPPORTED if name in fields]:
        raise InputError(
            f"{path}: field {unsupported[0]!r} is not supported; give events that pass both levels, with one 'weight'"
        )
    for prefix in ("gen_", "sim_", ""):
        if {
            f"{prefix}{name}" for name in ("particles", "jet", "z")
        } <= fields.keys() and f"{prefix}observables" not in fields:
            with concerning(path):
                jet, z = fields[f"{prefix}jet"], fields[f"{prefix}z"]
                table = jet_observables(_particles(fields, prefix), jet, z, massless=prefix != "gen_")
            fields |= {f"{prefix}observables": table.to_numpy(), "observable_names": np.array(table.columns)}
    return _File(path, fields)


def _feature_names(fields: Fields, wanted: list[str], with_particles: bool) -> list[list[str]]:
    levels = {level: list(_columns(fields, f"{level}_")) for level in ("sim", "gen")}
    known = dict.fromkeys([*levels["sim"], *levels["gen"]])
    if strange := [name for name in wanted if name not in known]:
        raise unknown("feature", strange[0], known)
    chosen = {level: [name for name in names if name in wanted or not wanted] for level, names in levels.items()}
    for level, names in chosen.items():
        if not names and not with_particles:
            raise InputError(f"has no feature at the level {level!r}; it needs a column {level}_NAME among those used")
    return list(chosen.values())


def _columns(fields: Fields, prefix: str) -> Mapping[str, np.ndarray]:
    """The features of one level, by name."""
    own = {name.removeprefix(prefix): values for name, values in fields.items() if name.startswith(prefix)}
    if "observables" in own and "observable_names" in fields:
        names, table = [canonical(name) for name in fields["observable_names"].astype(str)], own["observables"]
        if table.shape[1:] != (len(names),):
            raise InputError(
                f"'{prefix}observables' has shape {table.shape}, but there are {len(names)} 'observable_names'"
            )
        return dict(zip(names, table.T, strict=True))
    layout = ("particles", "counts", "pid") if "particles" in own else ()
    columns: Fields = {}
    for name, values in own.items():
        if name not in layout:
            columns |= (
                {f"{name}_{i}": column for i, column in enumerate(values.T)} if values.ndim == 2 else {name: values}
            )
    return columns


def _particles(fields: Fields, prefix: str) -> Particles:
    name = f"{prefix}particles"
    if name not in fields:
        raise InputError(f"has no field {name!r}, which the PFN needs; use the MLP")
    values = numbers(name, fields[name])
    if (ids := fields.get(f"{prefix}pid")) is not None:
        if ids.shape != values.shape[:-1]:
            raise InputError(f"'{prefix}pid' has shape {ids.shape}; it must be {values.shape[:-1]}, like the particles")
        values = np.concatenate([values, np.where(values.any(axis=-1), ids, 0)[..., None]], axis=-1, dtype=np.float32)
    if values.ndim == 3:
        return Particles.from_padded(values)
    if f"{prefix}counts" not in fields:
        raise InputError(f"has packed {name!r}, but no '{prefix}counts'; give each event's number of particles")
    return Particles(values, fields[f"{prefix}counts"])


def _sample(file: _File, level: str, names: Sequence[str], with_particles: bool, plain: bool) -> Sample:
    """With `plain`, the detector level's fields may lack their prefix."""
    path, fields = file
    prefixes = [f"{level}_", ""] if plain and level == "sim" else [f"{level}_"]
    with concerning(path):
        found: dict[str, tuple[str, np.ndarray]] = {}
        for prefix in prefixes:
            if missing := [name for name in names if name not in found]:
                columns = _columns(fields, prefix)
                found |= {name: (prefix + name, columns[name]) for name in missing if name in columns}
        if missing := [name for name in names if name not in found]:
            raise InputError(f"has no column '{level}_{missing[0]}'; add it, or leave it out with --features")
        table = dict(found[name] for name in names)
        prefix = next((prefix for prefix in prefixes if f"{prefix}particles" in fields), prefixes[0])
        return replace(sample_of((_particles(fields, prefix), table) if with_particles else table), names=tuple(names))


def _weights(files: list[_File], samples: list[Sample]) -> np.ndarray:
    weights = []
    for (path, fields), sample in zip(files, samples, strict=True):
        with concerning(path):
            weights.append(weights_of(fields.get("weight"), len(sample)))
    return np.concatenate(weights)

"""What is published: a HEPData submission of histograms, and a release of the weighted events."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError
from jaxtpc.io.files import check_writable
from jaxtpc.io.hepdata import Observable, Spectrum, write_hepdata
from jaxtpc.io.tables import write_table
from jaxtpc.unfolding.histograms.histogram import Histogram
from jaxtpc.unfolding.histograms.sources import sources_in
from jaxtpc.unfolding.samples import Sample

type Names = str | tuple[str, ...]


def to_hepdata(
    path: str | Path, histograms: Mapping[Names, Histogram], units: Mapping[Names, Names] | None = None
) -> None:
    """Write a HEPData submission, `NAME.tar.gz`: each named observable's values, errors and covariance matrices.

    A histogram in several dimensions has a tuple of names. `units` gives each observable's, by its name. For a mean,
    one further name is that of the quantity averaged. It needs the `hepdata` extra.
    """
    if not isinstance(histograms, Mapping) or not all(isinstance(each, Histogram) for each in histograms.values()):
        raise InputError("give the histograms by their observables' names, as in {'mass': histogram}")
    write_hepdata(Path(path), [_spectrum(key, found, units or {}) for key, found in histograms.items()])


def release(path: str | Path, weights: Any, events: Any, luminosity: float | None = None) -> None:
    """Write one Parquet file with the particle-level `events`, their nominal weights and all variations, by kind.

    `weights` is a table as `jaxtpc unfold` writes it, and `events` a DataFrame or a dictionary with a row for each of
    its rows. Events with no weight are left out. The `luminosity`, in 1/pb, becomes a column.
    """
    check_release(Path(path))
    if isinstance(weights, str | Path) or "weight" not in weights or not isinstance(events, pd.DataFrame | Mapping):
        raise InputError("give a table with a column 'weight', and the events as a DataFrame or a dictionary")
    nominal, table = np.asarray(weights["weight"], float), pd.DataFrame(events).reset_index(drop=True)
    if len(table) != len(nominal):
        raise InputError(f"there are {len(table)} events and {len(nominal)} weights; give a row for each")
    columns = {"weight": nominal}
    for name, kind, members in sources_in(weights):
        rows = [np.asarray(weights[member]) for member in members]
        if kind == "ensemble":  # their mean is the result, so they are drawn in until they scatter as it does
            rows = [(nominal + (row - nominal) / np.sqrt(len(rows))).astype(np.float32) for row in rows]
        if kind in ("replica", "ensemble"):
            members = [f"weight_{name}_replica_{i}" for i in range(len(rows))]
        columns |= dict(zip(members, rows, strict=True))
    kept = np.any([column != 0 for column in columns.values()], axis=0)
    table = table.rename(columns=lambda name: f"input_{name}" if str(name).split("_")[0] == "weight" else str(name))
    table = table.assign(luminosity=float(luminosity)) if luminosity else table
    about = {"sources": [source._asdict() for source in sources_in(columns)]}
    units = {"weight": "data events", "luminosity": "1/pb"}
    write_table(Path(path), table.join(pd.DataFrame(columns))[kept], about | {"units": units})


def particle_level(gen: Sample) -> dict[str, Any]:
    """The columns of a release: each feature, and a list an event for each column of any particles."""
    columns: dict[str, Any] = dict(zip(gen.names, gen.features.T, strict=True))
    for name, particles in gen.particle_sets.items():
        ends = particles.counts.cumsum()[:-1]
        columns |= {f"{name}_{i}": np.split(column, ends) for i, column in enumerate(particles.values.T)}
    return columns


def check_release(path: Path, weights: Path | None = None) -> None:
    if path.suffix.lower() != ".parquet":
        raise InputError(f"{path}: a release's name must end in .parquet")
    if weights and path.resolve() == weights.resolve():
        raise InputError(f"{path}: is also the table of weights; give the release another name")
    check_writable(path)


def _spectrum(key: Names, found: Histogram, units: Mapping[Names, Names]) -> Spectrum:
    if not {"statistical", "data"} & found.covariances.keys():
        raise InputError(f"{key!r} has no statistical uncertainty; keep all the columns of weights")
    names, count = list(key) if isinstance(key, tuple) else [key], found.values.ndim
    names = [f"{names[0]} ({i + 1})" for i in range(count)] if len(names) == 1 < count else names
    if len(names) not in (count, count + (found.scale == "mean")):
        raise InputError(f"{key!r} has {count} dimensions; give a name for each")
    given = units.get(key, "")
    own = list(given) if isinstance(given, tuple) else [str(units.get(name, given)) for name in names]
    if len(own) != len(names):
        raise InputError(f"give a unit for each name in {key!r}")
    per, by = "".join(f"/{unit}" for unit in own if unit), "".join(f"d({name})" for name in names)
    power = str(count) * (count > 1)
    quantity = {
        "events": ("Events", ""),
        "shape": (f"(1/N) d{power}N/{by}", f"1{per}" * bool(per)),
        "cross_section": (f"d{power}(sigma)/{by}", f"pb{per}"),
        "mean": (f"Mean {names[-1]}", own[-1]) if len(names) > count else ("Mean", ""),
        "ratio": ("Ratio", ""),
    }[found.scale]
    observables = list(map(Observable, names, own, found.bounds))
    shifts = {name: sides.reshape(2, -1) for name, sides in found.shifts.items()}
    if (lacking := found.lacks_error).any():
        warnings.warn(f"{key!r}: {lacking.sum()} of its bins have no error, and are written as missing", stacklevel=3)
    return Spectrum(observables, quantity, np.where(lacking, np.nan, found.values).ravel(), shifts, found.covariances)

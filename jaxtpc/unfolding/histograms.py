"""Any observable of an unfolding, binned, with its covariance by source."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError, unknown
from jaxtpc.io.columns import numbers
from jaxtpc.io.hepdata import Spectrum, write_hepdata

SCALES = "events", "shape", "cross_section"
SOURCES = "statistical", "data", "simulation", "training", "regularisation", "total"
HESSIAN = re.compile(r"weight_(.+)_hessian_\d+")
REPLICA = re.compile(r"weight_(mc_|seed_)?\d+")


@dataclass(frozen=True)
class Histogram:
    """`values` in the bins between `edges`, with a covariance matrix for each source of uncertainty.

    `scale` is "events"; "shape", a density that integrates to 1 over the bins; or "cross_section", in pb per unit
    of the observable. `effective_events` tells how many unweighted simulated events each bin rests on.

    >>> weights = {"weight": [2.0, 2.0], "weight_0": [1.0, 2.0], "weight_1": [3.0, 2.0]}  # with two replicas
    >>> found = histogram(weights, [0.5, 1.5], bins=[0, 1, 2])
    >>> list(found.covariances), found.errors.round(2).tolist()
    (['statistical'], [1.41, 0.0])
    """

    edges: np.ndarray
    values: np.ndarray
    covariances: dict[str, np.ndarray]
    effective_events: np.ndarray
    scale: str

    @property
    def covariance(self) -> np.ndarray:
        """The sum over the sources. It is NaN for a table of weights that lacks the data's statistical part."""
        whole = {"statistical", "data"} & self.covariances.keys()
        return np.sum(list(self.covariances.values()), axis=0) if whole else np.full((len(self.values),) * 2, np.nan)

    @property
    def errors(self) -> np.ndarray:
        """Each bin's standard deviation: the root of the diagonal of `covariance`."""
        return np.sqrt(np.diag(self.covariance))

    def table(self) -> pd.DataFrame:
        """A row for each bin."""
        errors = {f"error_{source}": np.sqrt(np.diag(matrix)) for source, matrix in self.covariances.items()}
        columns = {"low": self.edges[:-1], "high": self.edges[1:], "value": self.values, "error": self.errors}
        return pd.DataFrame(columns | errors | {"effective_events": self.effective_events})

    def quantity(self, name: str, units: str) -> tuple[str, str]:
        """What the values are called, and their units, for an observable in these `units`."""
        return {
            "events": ("Events", ""),
            "shape": (f"(1/N) dN/d({name})", f"1/{units}" * bool(units)),
            "cross_section": (f"d(sigma)/d({name})", "pb" + f"/{units}" * bool(units)),
        }[self.scale]


def to_hepdata(path: str | Path, histograms: Mapping[str, Histogram], units: Mapping[str, str] | None = None) -> None:
    """Write a HEPData submission, `NAME.tar.gz`: each named observable's values, errors and covariance matrices.

    `units` gives each observable's, by its name. It needs the `hepdata` extra.
    """
    if not isinstance(histograms, Mapping):
        raise InputError("give the histograms by their observables' names, as in {'mass': histogram}")
    spectra = []
    for name, found in histograms.items():
        if np.isnan(found.covariance).any():
            raise InputError(f"{name!r} has no statistical uncertainty; keep all the columns of weights")
        unit = (units or {}).get(name, "")
        spectra.append(Spectrum((name, unit), found.quantity(name, unit), found.edges, found.values, found.covariances))
    write_hepdata(Path(path), spectra)


def histogram(
    weights: Any, values: Any, bins: Any, scale: str = "events", luminosity: float | None = None
) -> Histogram:
    """Bin one value for each row of a table of `weights`, as `jaxtpc unfold` writes it.

    `bins` holds the edges, or their number. A cross-section needs the `luminosity`, in 1/pb.

    >>> weights = {"weight": [1.0, 3.0], "weight_scale_up": [1.5, 3.0], "weight_scale_down": [0.5, 3.0]}
    >>> found = histogram(weights, [0.5, 1.5], bins=[0, 1, 2])
    >>> found.values.tolist(), found.table().error_scale.tolist()
    ([1.0, 3.0], [0.5, 0.0])
    """
    if isinstance(weights, str | Path) or "weight" not in weights:
        raise InputError("give a table with a column 'weight', such as a DataFrame read from `jaxtpc unfold`'s output")
    nominal, values = np.asarray(weights["weight"], float), numbers("values", values, np.float64)
    if values.shape != nominal.shape:
        raise InputError(f"the values have shape {values.shape}; give one for each of {len(nominal)} simulated events")
    edges = edges_of(values[nominal != 0], bins)
    place = bin_of(values, edges)

    def total(per_event: Any) -> np.ndarray:
        return np.bincount(place, per_event, len(edges))[:-1]

    names = [name for name in weights if name == "weight" or str(name).startswith("weight_")]
    filled = {name: rescaled(total(np.asarray(weights[name], float)), edges, scale, luminosity) for name in names}
    effective = total(nominal) ** 2 / np.maximum(total(nominal**2), np.finfo(float).tiny)
    return Histogram(edges, filled["weight"], _covariances(filled), effective, scale)


def effective_events(weights: np.ndarray) -> float:
    """(Σw)² / Σw²: how many unweighted events would be as precise."""
    return float(weights.sum() ** 2 / max((weights**2).sum(), np.finfo(float).tiny))


def typical_weight(weights: np.ndarray) -> float:
    """Σw² / Σ|w|: the weight of the event at which a random share of the total lies, on average."""
    return float((weights**2).sum() / max(abs(weights).sum(), np.finfo(float).tiny))


def edges_of(values: np.ndarray, bins: Any) -> np.ndarray:
    try:
        edges = np.histogram_bin_edges(values[np.isfinite(values)], bins)
    except (ValueError, TypeError) as error:
        raise InputError(f"the bins must be a number, or rising edges ({error})") from error
    if len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise InputError("the bins need at least two edges, each above the last")
    return edges.astype(float)


def bin_of(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """As NumPy bins them. A value outside, or NaN, is in one further bin."""
    place = np.searchsorted(edges, values, "right") - 1 - (values == edges[-1])
    return np.where(place < 0, len(edges) - 1, place)


def rescaled(events: Any, edges: np.ndarray, scale: str, luminosity: float | None) -> Any:
    if scale not in SCALES:
        raise unknown("scale", scale, SCALES)
    if scale == "cross_section" and not (luminosity and luminosity > 0):
        raise InputError("a cross-section needs the data's luminosity, in 1/pb")
    if scale != "events" and not np.isfinite(edges).all():
        raise InputError(f"a {scale} is per unit of the observable, so the bins' edges must be finite")
    return events if scale == "events" else events / np.diff(edges) / (events.sum() if scale == "shape" else luminosity)


def stem_of(variation: str) -> str:
    """
    >>> stem_of("JES_Up"), stem_of("pileup"), stem_of("pdf_hessian_3")
    ('JES', 'pileup', 'pdf')
    """
    return re.sub(r"(?i)_(up|down|hessian_\d+)$", "", variation)


def _covariances(filled: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Replicas give their scatter, and variations their shift: half the difference, for NAME_up and NAME_down. The
    shifts NAME_hessian_K add in quadrature to one source."""
    replicas: dict[str | None, list[np.ndarray]] = {}
    shifts: dict[str, dict[str, np.ndarray]] = {}
    hessians: dict[str, list[np.ndarray]] = {}
    for name, values in filled.items():
        if match := REPLICA.fullmatch(name):
            replicas.setdefault(match[1], []).append(values)
        elif match := HESSIAN.fullmatch(name):
            hessians.setdefault(match[1], []).append(values - filled["weight"])
        elif name != "weight":
            variation = name.removeprefix("weight_")
            shifts.setdefault(stem_of(variation), {})[variation] = values - filled["weight"]
    for stem, group in shifts.items():
        if len(group) == 2 and stem not in group:
            shifts[stem] = {stem: np.subtract(*group.values()) / 2}
    sources = {None: "data" if "mc_" in replicas else "statistical", "mc_": "simulation", "seed_": "training"}
    # The nominal weights are the ensemble's mean, so they scatter less than its members.
    scatters = {
        sources[kind]: np.atleast_2d(np.cov(rows, rowvar=False)) / (len(rows) if kind == "seed_" else 1)
        for kind, rows in replicas.items()
        if len(rows) > 1
    }
    found = scatters | {name: np.outer(shift, shift) for group in shifts.values() for name, shift in group.items()}
    found |= {name: np.transpose(rows) @ np.array(rows) + found.get(name, 0) for name, rows in hessians.items()}
    return {name: found[name] for name in [*SOURCES, *found] if name in found}

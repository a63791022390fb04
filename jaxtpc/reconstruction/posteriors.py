"""Whole posteriors of position, for plots and diagnostics."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import zoom

from jaxtpc.detector.api import Detector
from jaxtpc.errors import InputError, unknown
from jaxtpc.inference.posterior import Posterior
from jaxtpc.parallel.devices import single_precision
from jaxtpc.reconstruction.api import POSTERIORS, job_for, method_function
from jaxtpc.reconstruction.fields import named_fields
from jaxtpc.reconstruction.methods.labelled import method as labelled
from jaxtpc.reconstruction.methods.likelihood import likelihood_maps
from jaxtpc.reconstruction.methods.likelihood_free import method as likelihood_free
from jaxtpc.reconstruction.methods.npe import method as npe
from jaxtpc.reconstruction.pattern.quadrature import PosteriorMap
from jaxtpc.reconstruction.screening.passes import screened

NODES = 64


@single_precision
def event_posteriors(
    events: Any,
    detector: Detector | str | Path = "xenon1t",
    method: str = "likelihood",
    *,
    rows: Sequence[int] | None = None,
    electrons: float | None = None,
    seed: int = 0,
    field: str | None = None,
    **options: Any,
) -> list[Posterior]:
    """The posteriors of (x, y), in cm, behind `reconstruct`'s table, or behind these `rows` of it.

    >>> import jaxtpc
    >>> [posterior] = event_posteriors(jaxtpc.expected_signal(Detector.load("xenon1t"), 10.0, -20.0, 100))
    >>> np.round(posterior.mean(), 1).tolist()
    [10.0, -20.0]
    """
    if method not in POSTERIORS:
        raise unknown("posterior method", method, POSTERIORS)
    method_function(method, options)
    job, status = job_for(named_fields(events, field), detector, electrons, seed, None)
    wanted = np.arange(len(status)) if rows is None else np.asarray(rows, int)
    if missing := np.setdiff1d(wanted, job.rows).tolist():
        raise InputError(f"row {missing[0]} has no answer; choose rows whose status is ok")
    if "network" in options:
        return _from_draws(labelled.posteriors(job._replace(rows=wanted), **options))
    if method in ("bolfi", "abc"):
        return likelihood_free.posteriors(job._replace(rows=wanted), method, **options)
    job, _ = screened(job._replace(rows=wanted))
    if method == "likelihood":
        return [_from_map(grid, float(job.detector.radius)) for grid in likelihood_maps(job)]
    return _from_draws(npe.posteriors(job))


def _from_draws(draws: list[np.ndarray]) -> list[Posterior]:
    return [Posterior(each, np.full(len(each), 1 / len(each))) for each in draws]  # type: ignore[arg-type]


def _from_map(grid: PosteriorMap, radius: float) -> Posterior:
    """The nodes of a finer grid, weighted by their density."""
    x, y = np.meshgrid(*(np.linspace(axis[0], axis[-1], NODES) for axis in grid[:2]), indexing="ij")
    density = np.maximum(zoom(grid.density, NODES / len(grid.density), order=2), 0) * (np.hypot(x, y) <= radius)
    return Posterior(np.column_stack([x.ravel(), y.ravel()]), density.ravel() / density.sum())  # type: ignore[arg-type]

"""The checks that a referee asks for: a part of the simulation is unfolded as if it were the data, with the rest."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy.special import ndtri

from jaxtpc.errors import InputError, concerning
from jaxtpc.io.columns import numbers
from jaxtpc.parallel import Progress
from jaxtpc.parallel.keys import Key, key_of
from jaxtpc.unfolding.api import study_from, unfold
from jaxtpc.unfolding.checks.agreement import SIGNIFICANCE_LEVEL
from jaxtpc.unfolding.fit.basis import features_of
from jaxtpc.unfolding.histograms.binning import equal_bins, supported_bins
from jaxtpc.unfolding.histograms.filling import histogram
from jaxtpc.unfolding.inputs.encoding import Encoding
from jaxtpc.unfolding.inputs.study import Process, Study
from jaxtpc.unfolding.problem import random_of
from jaxtpc.unfolding.result import Unfolding
from jaxtpc.unfolding.samples import Sample, weights_of
from jaxtpc.unfolding.weights import effective_events

BINS = 8
SLOPE = 0.3  # of a stressed truth's log weight, per standard deviation
BUMP_WIDTH = 0.5  # in standard deviations; at its top, the truth is doubled
SAMPLES = "data_weights", "prior_weights", "background", "angles"


@dataclass(frozen=True)
class Checks:
    """The result of `check_unfolding`.

    `tests` holds the χ² against the truth for each check and observable, `pulls` has a row for each of their bins, and
    `binning` holds each observable's `supported_bins`.
    """

    tests: pd.DataFrame
    pulls: pd.DataFrame
    binning: dict[str, np.ndarray]

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each check, which `passed` if its least p-value, times the number of observables, reaches 0.01."""
        tests, pulls = (table.groupby("check", sort=False) for table in (self.tests, self.pulls))
        p_value = (tests.p_value.min() * tests.size()).clip(upper=1)
        return pd.DataFrame(
            {
                "rms_pull": pulls.pull.agg(lambda pull: (pull**2).mean() ** 0.5),
                "greatest_pull": pulls.pull.agg(lambda pull: pull.abs().max()),
                "greatest_bias": pulls.bias.agg(lambda bias: bias.abs().max()),
                "p_value": p_value,
                "passed": p_value >= SIGNIFICANCE_LEVEL,
            }
        )

    def __repr__(self) -> str:
        bins = [f"  {name}: {', '.join(f'{edge:.4g}' for edge in edges)}" for name, edges in self.binning.items()]
        return "\n".join([self.summary.round(3).to_string(), "The data support these bins:", *bins])


def check_unfolding(
    key: Key,
    data: Any,
    sim: Any,
    gen: Any,
    *,
    hidden: Any = None,
    stress: Mapping[str, Any] | None = None,
    **options: Any,
) -> Checks:
    """Run closure, stress and hidden-variable tests on a split of the simulation, and find the supported binning.

    `hidden` is a table of particle-level variables that are not unfolded, and `stress` holds further factors on the
    truth, by name: both have a row for each simulated event. The `options` are `omnifold`'s `data_weights`,
    `prior_weights`, `background`, `angles`, `iterations`, `model`, `preset` and `training`.
    """
    if not isinstance(hidden, pd.DataFrame | Mapping | None):
        raise InputError("give the hidden variables by name, as in {'eta': values}")
    study = study_from(data, sim, gen, **{name: options.pop(name) for name in SAMPLES if name in options})[0]
    variables = {} if hidden is None else {str(name): numbers(name, each, np.float64) for name, each in hidden.items()}
    result = unfold(key_of(key), study, **options)
    return run_checks(
        key_of(key), replace(study, hidden=variables), result, stress or {}, lambda count: None, **options
    )


def run_checks(
    key: Array, study: Study, result: Unfolding, stress: Mapping[str, Any], progress: Progress, **settings: Any
) -> Checks:
    """The part that stands for the data is as large as they are, or half of the simulation."""
    share = min(effective_events(study.data.weights) / effective_events(study.mc.sim.weights), 0.5)
    held = random_of(jax.random.fold_in(key, 2**21)).random(len(study.mc.gen)) < share
    nature, mc = (Process(*(level.take(rows) for level in study.mc)) for rows in (held, ~held))
    known, tests, pulls = _observables(nature.gen), [], []
    for check, factor in list(_truths(study, stress)):
        data = replace(nature.sim, weights=nature.sim.weights * factor[held]).take(nature.sim.passes)
        with concerning(f"the check {check!r}"):
            unfolded = unfold(key, Study(data, mc, angles=study.angles), **settings)
        for name, values in _observables(mc.gen).items():
            found = unfolded.histogram(values, equal_bins(values, mc.gen.weights, BINS))
            truth = histogram({"weight": nature.gen.weights * factor[held]}, known[name], found.edges)
            compared, labels = found.compare(truth), {"check": check, "observable": name}
            tests.append(labels | {"chi2": compared.chi2, "dof": compared.dof, "p_value": compared.p_value})
            table = found.table()[["low", "high", "value", "error"]].assign(truth=np.asarray(truth.values))
            pulls.append(table.assign(bias=table.value / table.truth - 1, pull=compared.pulls, **labels))
        progress(1)
    sim, gen = (
        {name.removeprefix(f"{level}_"): values for name, values in _observables(sample).items()}
        for level, sample in study.simulated()._asdict().items()
    )
    binning = {name: supported_bins(result.columns, values, sim.get(name)) for name, values in gen.items()}
    return Checks(pd.DataFrame(tests), pd.concat(pulls, ignore_index=True), binning)


def _observables(sample: Sample) -> dict[str, np.ndarray]:
    """The features, and the number and total pT of any particles."""
    found = dict(zip(sample.names, sample.features.T, strict=True))
    for name, particles in sample.particle_sets.items():
        totals = {f"{name}_count": particles.counts, f"{name}_sum": particles.total(particles.values[:, 0])}
        found |= {label: np.where(sample.passes, values, np.nan) for label, values in totals.items()}
    return {name: values for name, values in found.items() if np.isfinite(values).any()}


def _truths(study: Study, stress: Mapping[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    """Each check's factor on the events. The stress tests run along the features' first principal component."""
    gen = study.mc.gen
    features = features_of(Encoding.learn(gen, study.angles)(gen))
    direction = np.linalg.eigh(np.atleast_2d(np.cov(features[gen.passes].T)))[1][:, -1]
    along = _normal_scores(features @ (direction * np.sign(direction[abs(direction).argmax()])), study)
    yield "closure", np.ones(len(gen))
    yield "stress: slope", np.exp(SLOPE * along)
    yield "stress: bump", 1 + np.exp(-((along / BUMP_WIDTH) ** 2) / 2)
    for name, factor in stress.items():
        with concerning(f"stress {name!r}"):
            yield f"stress: {name}", weights_of(factor, gen.passes | study.mc.sim.passes, "factor")
    for name, values in study.hidden.items():
        if values.shape != (len(gen),):
            raise InputError(f"the hidden {name!r} has the shape {values.shape}; give one for each simulated event")
        yield f"hidden: {name}", np.exp(SLOPE * _normal_scores(values, study))


def _normal_scores(values: np.ndarray, study: Study) -> np.ndarray:
    """0 for a missing value. A fake has none, yet changes with the spectrum: its detector level predicts its score."""
    (sim, gen), ranks = study.mc, pd.Series(values).where(study.mc.gen.passes).rank().to_numpy()
    scores = np.nan_to_num(ndtri((ranks - 0.5) / max(np.isfinite(ranks).sum(), 1)))
    if (fakes := sim.passes & ~gen.passes).any():
        seen = np.column_stack([features_of(Encoding.learn(sim, study.angles)(sim)), np.ones(len(sim))])
        both = sim.passes & gen.passes
        scores[fakes] = seen[fakes] @ np.linalg.lstsq(seen[both], scores[both])[0]
    return scores

"""What an unfolding gives: weights, their history and their checks, histograms, and a file that holds them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
import pandas as pd
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxtpc.errors import InputError
from jaxtpc.io.arrays import read_archive, write_archive
from jaxtpc.io.files import reading
from jaxtpc.unfolding.checks.agreement import SIGNIFICANCE_LEVEL
from jaxtpc.unfolding.histograms.filling import histogram
from jaxtpc.unfolding.histograms.histogram import Histogram
from jaxtpc.unfolding.histograms.sources import sources_in
from jaxtpc.unfolding.omnifold.step import Weights
from jaxtpc.unfolding.reweighter import Reweighter
from jaxtpc.unfolding.weights import effective_events

ARRAYS = ("weights", "push_factors", "pull_factors", "detector_losses", "particle_losses")
TABLES = ("agreement", "unsupported", "rates")


@dataclass(frozen=True)
class Unfolding:
    """The result of `omnifold`: one weight for each simulated event, normalised to the number of data events.

    A particle-level histogram with these `weights` is the measurement, and `replicas` holds the varied weights that
    give its uncertainties. `push_factors` (after step 2) and `pull_factors` (after step 1) multiply the weights in
    `start`, and have a row for each iteration. The losses have the shape (iterations, epochs, 2), for training and
    validation, and are NaN after an early stop.

    Three tables describe the fit. `agreement` holds the test against the data at the start and after each iteration,
    `unsupported` the regions where the data have an excess, and `rates` the fitted signals.
    """

    weights: np.ndarray
    start: Weights
    push_factors: np.ndarray
    pull_factors: np.ndarray
    detector_losses: np.ndarray
    particle_losses: np.ndarray
    agreement: pd.DataFrame
    unsupported: pd.DataFrame
    rates: pd.DataFrame
    reweighter: Reweighter
    settings: dict[str, Any]
    replicas: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def status(self) -> str:
        """ "ok", or "disagrees" if the reweighted simulation does not describe the data."""
        unmatched = "unmatched" in set(self.unsupported.cause)
        return "ok" if self.agreement.p_value.iloc[-1] >= SIGNIFICANCE_LEVEL and not unmatched else "disagrees"

    @property
    def verdict(self) -> str:
        """The `status` in a sentence."""
        p_value = self.agreement.p_value.iloc[-1]
        if self.status == "ok":
            return f"The detector level agrees with the data (p = {p_value:.2g})."
        regions = self.unsupported.region[self.unsupported.cause == "unmatched"]
        misfit = f"where {regions.iloc[0]}" if p_value >= SIGNIFICANCE_LEVEL else f"p = {p_value:.2g}"
        return (
            f"The detector level disagrees with the data ({misfit}), so the result may be wrong beyond its errors. "
            "Check the simulation's response, its reach and the background, and any fixed number of iterations."
        )

    @property
    def prior_weights(self) -> np.ndarray:
        """The particle-level weights before the first iteration."""
        return self.start.gen

    @property
    def push_weights(self) -> np.ndarray:
        """The particle-level weights after each iteration. By default the last row includes the fit."""
        return self.start.gen * self.push_factors

    @property
    def pull_weights(self) -> np.ndarray:
        """The detector-level weights after each iteration's first step."""
        return self.start.sim * self.pull_factors

    @property
    def sim_weights(self) -> np.ndarray:
        """The final detector-level weights, with which the simulation should match the data."""
        return self.start.sim * self.push_factors[-1]

    @property
    def effective_events(self) -> float:
        """(Σw)² / Σw²: how many unweighted events would be as precise."""
        return effective_events(self.weights)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The table that `jaxtpc unfold` writes."""
        return {"weight": self.weights} | self.replicas

    def histogram(
        self,
        values: Any,
        bins: Any,
        scale: str = "events",
        luminosity: float | None = None,
        *,
        mean_of: Any = None,
        event: Any = None,
    ) -> Histogram:
        """Bin an observable of the simulated events, as `jaxtpc.histogram` does."""
        return histogram(self.columns, values, bins, scale, luminosity, mean_of=mean_of, event=event)

    def __repr__(self) -> str:
        sources = ", ".join(dict.fromkeys(source.name for source in sources_in(self.replicas))) or "none"
        then = ", then fitted" * bool(self.settings.get("fitted"))
        return (
            f"Unfolding of {self.weights.sum():,.0f} events onto {len(self.weights):,} simulated ones, "
            f"worth {self.effective_events:,.0f} unweighted.\n"
            f"Stopped at iteration {len(self.push_factors)}{then}. {self.verdict}\n"
            f"Uncertainties: {sources}."
        )

    def reweight(self, gen: Any, prior_weights: Any = None) -> np.ndarray:
        """Return the weights that other particle-level events would have had in the same simulation. Their prior
        weights default to its mean. For an ensemble, this uses the first member."""
        return self.reweighter(gen, prior_weights)

    def save(self, path: str | Path) -> None:
        """Write everything to an `.npz` file, atomically and without a pickle."""
        reweighter, described = self.reweighter.stored()
        groups = {"start": self.start._asdict(), "reweighter": reweighter}
        groups["replicas"] = {str(i): weights for i, weights in enumerate(self.replicas.values())}
        arrays = {name: getattr(self, name) for name in ARRAYS} | flatten_dict(groups, sep="/")
        tables = {name: getattr(self, name).to_dict("tight") for name in TABLES}
        metadata = {"unfolding": described, "tables": tables, "replicas": list(self.replicas)}
        write_archive(Path(path), arrays, metadata | {"settings": self.settings})

    @staticmethod
    def load(path: str | Path, model: nn.Module | None = None) -> "Unfolding":
        """Read what `save` wrote. If it was made with a Flax module of your own, pass that as `model`."""
        with reading(Path(path)):
            arrays, metadata = read_archive(Path(path))
            if "unfolding" not in metadata:
                raise InputError("is not a saved unfolding; give a file that Unfolding.save wrote")
            tree = unflatten_dict(arrays, sep="/")
            reweighter = Reweighter.restored(tree["reweighter"], metadata["unfolding"], model)
        return Unfolding(
            **{name: tree[name] for name in ARRAYS},
            **{name: pd.DataFrame.from_dict(metadata["tables"][name], "tight") for name in TABLES},
            start=Weights(**tree["start"]),
            reweighter=reweighter,
            settings=metadata["settings"],
            replicas={name: tree["replicas"][str(i)] for i, name in enumerate(metadata["replicas"])},
        )

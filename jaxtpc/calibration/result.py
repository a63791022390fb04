"""What a calibration gives back."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtpc.calibration.marginal import FittedEvent
from jaxtpc.calibration.scoring import State, well_fitted
from jaxtpc.detector.api import Detector


class Calibration(NamedTuple):
    """The fitted `detector`, the one that it started from, and what the events could not determine.

    `tubes` has a row for each channel: its `factor` against the start's mean area, with `factor_sd`; whether it is
    `alive`; and its summed area over the expected one, less 1, as `residual_before` and `residual_after`.
    `before` and `after` hold each event's `source`, `x`, `y`, `electrons` and `p_value`.
    """

    detector: Detector
    start: Detector
    tubes: pd.DataFrame
    before: pd.DataFrame
    after: pd.DataFrame
    undetermined: list[str]

    @property
    def found_dead(self) -> list[int]:
        """The channels that are alive in the `start`, and that the events show to be dead."""
        return np.flatnonzero(np.asarray(self.start.tubes.alive) > np.asarray(self.detector.tubes.alive)).tolist()

    def headline(self) -> dict[str, dict[str, float]]:
        """Before and after: the share of events with p < 0.05, the tubes' rms residual, and the errors."""
        return {
            name: {
                "poor_fits": (events.p_value < 0.05).mean(),
                "residual": (self.tubes[f"residual_{name}"] ** 2).mean() ** 0.5,
                "model_error": float(detector.tubes.model_error),
                "yield_error": float(detector.yield_error),
            }
            for name, events, detector in [("before", self.before, self.start), ("after", self.after, self.detector)]
        }


def event_table(fitted: FittedEvent, source: np.ndarray) -> pd.DataFrame:
    columns = {name: fitted.answer[name] for name in ("x", "y", "electrons")}
    return pd.DataFrame({"source": source, **columns, "p_value": fitted.p_value})


def tube_table(state: State, before: FittedEvent, after: FittedEvent) -> pd.DataFrame:
    top, alive, good = state.start.tubes.n_top, np.asarray(state.start.tubes.alive) > 0, well_fitted(after)
    # Only differences between the tubes of an array are measured.
    centring = np.eye(top) - alive[:top] / alive[:top].sum()
    above = np.diag(centring @ state.covariance[:top, :top] @ centring.T)
    below = float(state.start.tubes.dispersion) / np.maximum(after.area[good, top:].sum(axis=0), 1)
    factor = np.where(alive, np.exp(state.log_factors), np.nan)
    columns = {"alive": alive, "factor": factor, "factor_sd": factor * np.sqrt(np.concatenate([above, below]))}
    for name, fitted in [("before", before), ("after", after)]:
        area, mean = (np.nansum(field[good], axis=0, dtype=float) for field in (fitted.area, fitted.mean))
        columns[f"residual_{name}"] = area / np.where(mean > 0, mean, np.nan) - 1
    return pd.DataFrame(columns).rename_axis("channel")

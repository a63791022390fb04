"""What a calibration gives back."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtpc.calibration.assessment import Assessment
from jaxtpc.calibration.doke import DokeFit
from jaxtpc.calibration.light.state import State
from jaxtpc.calibration.positions import s2_radii
from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.grid import Grid


class Calibration(NamedTuple):
    """The fitted `detector`, the one that it started from, and what the events could not determine.

    `tubes` has a row for each channel: its `factor` against the start's mean area and its share of `afterpulses`, each
    with `_sd`; whether it is `alive`; and its summed area over the expected one, less 1, as `residual_before` and
    `residual_after`. `before` and `after` hold each event's `source`, `x`, `y`, `z`, `x_s2`, `y_s2`, `electrons` and
    `p_value`. `shadows` is the transparency that was fitted for wires, and `reach` the largest area (pe) that the
    events tested in a tube. With `energies`, `doke` holds `g1` and `g2`, each with `_sd`, and the `lines` behind them.
    """

    detector: Detector
    start: Detector
    tubes: pd.DataFrame
    before: pd.DataFrame
    after: pd.DataFrame
    undetermined: list[str]
    shadows: Grid
    reach: float
    doke: DokeFit | None

    @property
    def found_dead(self) -> list[int]:
        """The channels that are alive in the `start`, and that the events show to be dead."""
        return np.flatnonzero(np.asarray(self.start.tubes.alive) > np.asarray(self.detector.tubes.alive)).tolist()

    @property
    def linear_reach(self) -> float:
        """What a typical tube that records the `reach` would record if it were linear."""
        tubes = self.detector.tubes
        return float(np.median(tubes.recorded_per_pe * tubes.true_area(np.full(len(tubes), self.reach, "f"))))  # type: ignore[arg-type]

    def determined(self) -> list[str]:
        """The fitted constants that differ from the start's, in words."""
        detector, tubes, radius = self.detector, self.detector.tubes, float(self.detector.radius)
        lines = [f"Tubes found dead: {', '.join(map(str, self.found_dead)) or 'none'}"]
        if (lifetime := float(detector.electron_lifetime)) != float(self.start.electron_lifetime):
            lines.append(
                f"Electron lifetime: {lifetime / 1e3:,.0f} ± {lifetime * detector.lifetime_error / 1e3:,.0f} µs"
            )
        angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        old, new = (s2_radii(each, radius, angles, float(each.drift_length)).mean() for each in (self.start, detector))
        if new != old:
            error = float(detector.radial_error(detector.radius, detector.drift_length)[1])
            lines.append(f"Distortion at the cathode's edge: {new - radius:+.2f} ± {error:.2f} cm")
        if self.tubes.afterpulses.notna().any():
            lines.append(
                f"Afterpulses: {self.tubes.afterpulses.mean():.1%} of the area, at {tubes.afterpulse_area:.1f} pe each"
            )
        if tubes.saturation_area is not None:
            lost = 1 - self.reach / self.linear_reach
            error = lost * float(tubes.saturation_error)
            lines.append(f"Saturation: a typical tube loses {lost:.1%} ± {error:.1%} of {self.linear_reach:,.0f} pe")
        if doke := self.doke:
            lines.append(f"g1: {doke.g1:.4f} ± {doke.g1_sd:.4f} pe for each photon")
            lines.append(f"g2: {doke.g2:.2f} ± {doke.g2_sd:.2f} pe for each electron, in all tubes")
        return lines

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


def tube_table(state: State, before: Assessment, after: Assessment, good: np.ndarray) -> pd.DataFrame:
    top, alive = state.start.tubes.n_top, np.asarray(state.start.tubes.alive) > 0
    below = float(state.start.tubes.dispersion) / np.maximum(after.area[good, top:].sum(axis=0), 1)
    factor = np.where(alive, np.exp(state.log_factors), np.nan)
    columns = {
        "alive": alive,
        "factor": factor,
        "factor_sd": factor * np.sqrt(np.append(state.factor_variances, below)),
    }
    share, sd = state.afterpulses[:2] if state.afterpulses else (np.nan, np.nan)
    columns |= {"afterpulses": np.where(alive, share, np.nan), "afterpulses_sd": np.where(alive, sd, np.nan)}
    for name, fitted in [("before", before), ("after", after)]:
        area, mean = (np.nansum(field[good], axis=0, dtype=float) for field in (fitted.area, fitted.mean))
        columns[f"residual_{name}"] = area / np.where(mean > 0, mean, np.nan) - 1
    return pd.DataFrame(columns).rename_axis("channel")

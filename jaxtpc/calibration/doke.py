"""g1 and g2 from lines of known energy: each line's mean signals obey S1 / g1 + S2 / g2 = E / W.

That is the straight line of a Doke plot (Doke et al., Jpn. J. Appl. Phys. 41, 1538). One line, or several that share
their quanta alike, fix one combination of the two. The other then stays the detector's own, with a wide error.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxtpc.calibration.light.noise import expected_square
from jaxtpc.calibration.positions import light_yield_at, s1_collection_at
from jaxtpc.calibration.regression import in_lines
from jaxtpc.calibration.s1_map import fitted_s1_map
from jaxtpc.detector.api import Detector
from jaxtpc.detector.files.config import CONSTANTS, MOST_ERROR
from jaxtpc.detector.physics.optics import sunflower
from jaxtpc.errors import InputError

START_ERROR = 0.25  # of g2, as a share, in a detector that no number of electrons has calibrated
LINE_ERROR = 1e-3  # of a line's mean energy, beyond its statistical one
MOST_DISAGREEMENT = 0.03  # between a line's energy and the fit's
CHARGE_SHARES = 0.01, 0.99  # that any line has


class DokeFit(NamedTuple):
    """g1 in pe for each photon, and g2 in pe for each electron, summed over all tubes and averaged over the detector.

    `lines` has a row for each source: its `energy` (keV), and its mean corrected areas for each keV, `s1_yield` and
    `s2_yield`, each with `_sd`. `events` has the `source`, `s1_area`, `photons` and `electrons` of those in the lines.
    """

    g1: float
    g1_sd: float
    g2: float
    g2_sd: float
    lines: pd.DataFrame
    events: pd.DataFrame


def fitted_gains(
    detector: Detector, events: pd.DataFrame, energies: dict[str, float], has_electrons: bool
) -> tuple[Detector, DokeFit]:
    """`events` are those in the S2's lines, with a `source`, `x`, `y`, `depth`, `electrons` and `s1_area`."""
    events = in_lines(events, "s1_area")
    if events.empty:
        raise InputError("the S1s form no line, or are too dim for one; give sources of fixed energy, with their S1s")
    detector, map_variance = fitted_s1_map(detector, events)
    collection = s1_collection_at(detector, events.x, events.y, events.depth)
    energy = events.source.map(energies).to_numpy(float)
    quanta = energy / float(detector.kev_per_quantum)
    # A line obeys signals @ inverse = 1, where `inverse` is 1 / g1, and the true electrons over those found so far.
    signals = pd.DataFrame({"s1": events.s1_area / collection / quanta, "s2": events.electrons / quanta})
    by_source = signals.groupby(events.source)
    inverse, covariance = _solved(by_source, LINE_ERROR if has_electrons else START_ERROR)
    relative = covariance / np.outer(inverse, inverse)

    g1, photons = 1 / inverse[0], signals.s1 * quanta * inverse[0]
    counting = signals.s1 * inverse[0] ** 2 * (float(detector.tubes.dispersion) / collection - g1) / quanta
    excess = _excess_variance(signals @ inverse - 1, counting, signals.s1 * inverse[0], events.source)
    g1_error = min((relative[0, 0] + max(map_variance, excess)) ** 0.5, MOST_ERROR)
    g2_error = min(relative[1, 1] ** 0.5, MOST_ERROR)
    changes: dict[str, Any] = {
        "g1": g1,
        "g1_error": g1_error,
        "g1_g2_covariance": relative[0, 1]
        / np.sqrt(np.diag(relative).prod())
        * min(relative[0, 0] ** 0.5, g1_error)
        * g2_error,
        "photons_per_electron": detector.photons_per_electron / inverse[1],
        "yield_error": min(np.hypot(detector.yield_error, g2_error), MOST_ERROR),
    }
    detector = replace(detector, **{name: np.float32(value) for name, value in changes.items()})

    on_disc = light_yield_at(detector, *(float(detector.radius) * unit for unit in sunflower(2048)))
    g2 = float(on_disc.mean() * detector.tubes.photon_moments()[0])
    yields = (signals * [1, g2 * inverse[1]] / float(detector.kev_per_quantum)).groupby(events.source)
    lines = pd.concat([yields.mean().add_suffix("_yield"), yields.sem().add_suffix("_yield_sd")], axis=1)
    lines.insert(0, "energy", lines.index.map(energies))
    found = events[["source", "s1_area"]].assign(photons=photons, electrons=events.electrons * inverse[1])
    return detector, DokeFit(g1, g1 * relative[0, 0] ** 0.5, g2, g2 * relative[1, 1] ** 0.5, lines, found)


def _solved(by_source: Any, prior_error: float) -> tuple[np.ndarray, np.ndarray]:
    """Weighted least squares, with a normal prior around 1 for the second unknown. Lines that scatter about the fit by
    more than their errors widen the covariance."""
    means = by_source.mean()
    design, weight = means.to_numpy(), np.full(len(means), LINE_ERROR**-2)
    for _ in range(2):
        covariance = np.linalg.inv(design.T * weight @ design + np.diag([0, prior_error**-2]))
        inverse = covariance @ (weight @ design + [0, prior_error**-2])
        weight = 1 / (np.array([(own @ inverse).sem() for _, own in by_source]) ** 2 + LINE_ERROR**2)
    residual, share = design @ inverse - 1, design[:, 1] * inverse[1]
    advice = "give each sample's own energy, in keV and in the same order"
    if abs(residual).max() > MOST_DISAGREEMENT:
        worst = abs(residual).argmax()
        raise InputError(f"{means.index[worst]}: is {residual[worst]:+.0%} off the best fit of g1 and g2; {advice}")
    g1 = CONSTANTS["g1"]
    if not (g1.least < 1 / inverse[0] < g1.most and CHARGE_SHARES[0] < share.min() <= share.max() < CHARGE_SHARES[1]):
        raise InputError(
            f"these energies would mean a g1 of {1 / inverse[0]:.3g}, and {share.mean():.0%} of the quanta as "
            f"electrons; {advice}. For a single line, check 'photons_per_electron' too"
        )
    return inverse, covariance * max(weight @ residual**2 / max(len(design) - 2, 1), 1)


def _excess_variance(residual: pd.Series, counting: pd.Series, share: pd.Series, source: pd.Series) -> float:
    """The relative variance of the S1 that would explain why the lines are wider than its `counting` alone makes them.
    The light has this `share` of the energy, and recombination cancels in the `residual`."""
    residual = residual - residual.groupby(source).transform("mean")
    weight = share.groupby(source).transform("mean") ** 2 / (residual**2).groupby(source).transform("mean") ** 2
    information = weight @ share**2
    return expected_square(weight @ (residual**2 - counting) / information, (2 / information) ** 0.5)

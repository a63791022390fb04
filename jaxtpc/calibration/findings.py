"""What the events could not determine, in words."""

from collections.abc import Iterator

import pandas as pd

from jaxtpc.calibration.charge import Charge
from jaxtpc.calibration.doke import DokeFit
from jaxtpc.calibration.field import Field
from jaxtpc.calibration.light.state import SATURATION, State

MAX_FACTOR_ERROR, MAX_LEFT_OUT = 0.05, 0.05
MAX_GAIN_ERROR = 0.05
UNCONVERGED = 0.3  # the gain in log posterior that the last step promised, for each event


def about_light(state: State, tubes: pd.DataFrame, good: int, count: int, error: tuple[float, float]) -> Iterator[str]:
    """`error` is the square of the model error, and its uncertainty."""
    if state.improvement > UNCONVERGED * good:
        yield f"Anything for certain: the fit still moved by {(2 * state.improvement) ** 0.5:.0f} standard errors."
    if 1 - good / count > MAX_LEFT_OUT:
        yield f"Why {1 - good / count:.0%} of the events fit no single S2. They were left out."
    if imprecise := tubes.index[tubes.factor_sd > MAX_FACTOR_ERROR * tubes.factor].tolist():
        listed = ", ".join(map(str, imprecise[:20])) + (", ..." if len(imprecise) > 20 else ".")
        yield f"The factors of {len(imprecise)} tubes to better than {MAX_FACTOR_ERROR:.0%}: {listed}"
    if error[0] < 2 * error[1]:
        limit = (max(error[0], 0) + 2 * error[1]) ** 0.5
        yield f"The map's own error, except that it is under {limit:.1%}. Brighter events would show it."
    if not state.shadows.height:
        yield "Any further shadow of wires: the events show none."
    if not state.afterpulses:
        yield "The afterpulses, which are unchanged: the tubes' scatter shows none of significance."
    if not state.parameters[SATURATION]:
        yield (
            "The tubes' loss of linearity, which is unchanged: it needs sources of two brightnesses, and shows only "
            f"within their reach, here {state.reach:,.0f} pe in a tube."
        )


def about_field(field: Field | None) -> Iterator[str]:
    if field is None:
        yield "The distortion, and the map at the wall: they need a uniform source, and the positions are uneven."
        return
    if field.doubtful_shortfall:
        yield "Whether the source reaches the wall: it seems a little short, so the distortion's error was widened."
    if not field.shows_depth:
        yield "The distortion, which is unchanged: it needs events at all depths, with their drift times."
    elif not field.harmonics:
        yield "Any change of the distortion with the angle: the events show none."


def about_charge(charge: Charge, has_electrons: bool, has_depth: bool) -> Iterator[str]:
    detector = charge.detector
    if not len(charge.line):
        yield "The light yield map and the electron lifetime, which need a source of fixed energy. They are unchanged."
    elif not charge.has_lifetime:
        yield "The electron lifetime, which is unchanged: it needs events at all depths, with their drift times."
    if not has_electrons:
        yield "The absolute charge, which needs the source's number of electrons. A typical tube is taken as right."
    elif not has_depth and detector.survival(detector.drift_length) < 0.99:
        yield "The absolute charge, unless the source is at the surface: with no drift time, losses dim its light."


def about_energy(doke: DokeFit | None, energies: dict[str, float] | None, has_s1: bool) -> Iterator[str]:
    if doke is None:
        if has_s1:
            yield "The S1 map and g1, which are unchanged: they need the lines' energies."
        return
    for name in sorted(set(energies or ()) - set(doke.lines.index)):
        yield f"Anything from the energy of {name}: its signals form no line, or its S1s are too dim. It was left out."
    if doke.g2_sd > MAX_GAIN_ERROR * doke.g2:
        yield (
            "Both g1 and g2: one line alone fixes only a combination of them. That needs two lines with different "
            "ratios of S2 to S1, or the number of electrons. The intervals allow for it, and are wide."
        )

"""A detector's tubes from the columns of a table."""

import re
from pathlib import Path

import numpy as np

from jaxtpc.detector.physics.tubes import MAX_THRESHOLD
from jaxtpc.errors import InputError, concerning, unknown
from jaxtpc.io.columns import Fields, numbers, squeezed
from jaxtpc.io.limits import check_limit
from jaxtpc.io.names import Name, sources_of
from jaxtpc.io.pieces import Request
from jaxtpc.io.tables import read_pieces

REQUIRED = ("array", "x_cm", "y_cm")
NAMES = {
    "array": Name("array"),
    **{f"{axis}_cm": Name(f"{axis}(pos|position)?|pos(ition)?{axis}", "cm") for axis in "xy"},
    "channel": Name("(ch|channel)(id|no|number)?"),
    "qe": Name("qes?|quantumefficiency", "fractions", doubtful="eff|(rel|relative)?efficiency"),
    "alive": Name("(is)?alive", doubtful="(is)?(dead|live|active|enabled|working|masked|off)"),
    "gain": Name("(pmt)?gains?"),
    "area_scale": Name("areascales?"),
    "threshold_pe": Name("thresholds?(in)?pe", doubtful="thresholds?(adc)?", instead=("zle_threshold_adc",)),
    "zle_threshold_adc": Name("zlethresholds?adc"),
    "afterpulses": Name("afterpulses?", "fractions"),
    "saturation_area": Name("saturationarea", "pe"),
}
REMEDY = "If it is, give it that name; if not, remove it or give it another"
_NUMBERING = re.compile("i|id|index|(pmt|tube)(id|no|number)?")
LEAST_GAIN = 1e3


def read_tube_table(path: Path) -> Fields:
    """The columns that describe tubes, under our names and in our units."""
    [piece] = read_pieces(path, Request(("array", "x_cm")))
    with concerning(path):
        sources = sources_of(piece.fields, NAMES, remedy=REMEDY)
        table = {ours: source.of(piece.fields) for ours, source in sources.items()}
        if missing := [name for name in REQUIRED if name not in table]:
            raise InputError(f"the tube table has no column {missing[0]!r}; it needs {', '.join(REQUIRED)}")
        if np.ndim(table["array"]) != 1 or {np.shape(values) for values in table.values()} != {table["array"].shape}:
            raise InputError("each column must hold one value for each tube")
        for name, values in piece.fields.items():
            if "channel" not in table and _NUMBERING.fullmatch(squeezed(name)) and _is_shuffled(name, values):
                raise InputError(
                    f"{name!r} differs from the order of the rows; call it 'channel' if it is that, or else remove it"
                )
    piece.log(path, len(table["array"]), sources)
    return table


def _is_shuffled(name: str, values: np.ndarray) -> bool:
    """Whether these are consecutive numbers out of order. straxen's `i` must be the row's own number."""
    if name == "i":
        return not np.array_equal(numbers(name, values), np.arange(values.size))
    is_whole = isinstance(values, np.ndarray) and values.dtype.kind in "iu" and values.ndim == 1
    return is_whole and bool((np.diff(np.sort(values)) == 1).all() and (np.diff(values) != 1).any())


def tube_fields(
    table: Fields, radius: float, threshold: float, adc_per_pe: float, is_saved: bool = False
) -> tuple[Fields, int]:
    """The per-tube fields of `Tubes`, in channel order, and the number of top tubes. A table that `is_saved` by
    jaxtpc holds the gains that its detector had, on whatever scale."""
    count = len(table["array"])
    check_limit("tubes", count)
    channel = _column(table, "channel", np.arange(count))
    if not np.array_equal(np.sort(channel), np.arange(count)):
        raise InputError(f"'channel' must hold each of 0 to {count - 1} once")
    table = {name: values[np.argsort(channel)] for name, values in table.items()}

    array = [str(name).strip().lower() for name in table["array"]]
    if strange := set(array) - {"top", "bottom"}:
        raise unknown("'array'", min(strange), ["top", "bottom"])
    n_top = array.count("top")
    if n_top < 3 or array != ["top"] * n_top + ["bottom"] * (count - n_top):
        raise InputError("'array' must be 'top' for the first channels, three or more, and 'bottom' for the rest")
    position = np.column_stack([_column(table, "x_cm", 0), _column(table, "y_cm", 0)])
    if not 0.2 < (outermost := np.hypot(*position.T).max()) / radius < 3:
        raise InputError(f"tubes reach r = {outermost:g}, but the radius is {radius:g} cm; check that both are in cm")

    qe, gain, scale = _column(table, "qe", 1), _column(table, "gain", 3e6), _column(table, "area_scale", 1)
    if not (gain.max() > 0 if is_saved else LEAST_GAIN <= gain.max() <= 1e12):
        raise InputError(
            f"'gain' reaches {gain.max():g}; give the electrons for one pe, such as 3e6. "
            "Relative gains are called 'area_scale'"
        )
    if not (qe.max() and scale.max()):
        raise InputError("'qe' or 'area_scale' is 0 for every tube; give their values, or remove the column")
    working = np.all([values > 1e-6 * values.max() for values in (qe, gain, scale)], axis=0)
    thresholds = _column(table, "threshold_pe", threshold)
    if "threshold_pe" not in table and {"zle_threshold_adc", "gain"} <= table.keys() and adc_per_pe:
        pe_height = adc_per_pe * np.where(working, gain, np.inf) / 1e6
        thresholds = _column(table, "zle_threshold_adc", 0) / pe_height
    if thresholds.max() > MAX_THRESHOLD:
        raise InputError(
            f"channel {thresholds.argmax()} has a threshold of {thresholds.max():.3g} pe; the most that can be "
            f"modelled is {MAX_THRESHOLD:g}. Check 'threshold_pe', or 'gain' and 'zle_threshold_adc'"
        )
    alive = working & (_column(table, "alive", 1) != 0)
    fields = {"efficiency": np.maximum(qe, 1e-6 * qe.max()), "gain": np.where(working, gain / 1e6, 1)}
    fields["area_scale"] = np.where(working, scale, 1)
    fields |= {name: _column(table, name, 0) for name in ("afterpulses", "saturation_area") if name in table}
    if (fields.get("afterpulses", np.zeros(1)) > 1).any():
        raise InputError("'afterpulses' is a share of the area, from 0 to 1; give it as a fraction, not in percent")
    if (fields.get("saturation_area", np.ones(1)) < 1).any():
        raise InputError("'saturation_area' must be 1 pe or more; give a tube that stays linear a large one")
    return fields | {"position": position, "alive": alive, "threshold": thresholds}, n_top


def _column(table: Fields, name: str, default: float | np.ndarray) -> np.ndarray:
    values = np.broadcast_to(numbers(name, table.get(name, default)), len(table["array"]))
    good = np.isfinite(values) & ((values >= 0) | name.endswith("_cm"))
    if not good.all():
        raise InputError(f"{name!r} is empty, infinite or negative in row {good.argmin()}; give every tube a value")
    return values

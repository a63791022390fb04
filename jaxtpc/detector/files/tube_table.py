"""A detector's tubes from the columns of a table."""

import numpy as np

from jaxtpc.detector.physics.tubes import MAX_THRESHOLD
from jaxtpc.errors import InputError, unknown
from jaxtpc.io.columns import Fields, numbers
from jaxtpc.io.limits import check_limit

REQUIRED = ("array", "x_cm", "y_cm")


def tube_fields(table: Fields, radius: float, threshold: float, adc_per_pe: float) -> tuple[Fields, int]:
    """The per-tube fields of `Tubes`, in channel order, and the number of top tubes."""
    table = {f"{name}_cm": table[name] for name in "xy" if name in table} | table  # straxen's names
    if missing := [name for name in REQUIRED if name not in table]:
        raise InputError(f"the tube table has no column {missing[0]!r}; it needs {', '.join(REQUIRED)}")
    count = len(table["array"])
    check_limit("tubes", count)
    if "channel" not in table and (_column(table, "i", np.arange(count)) != np.arange(count)).any():
        raise InputError("'i' differs from the order of the rows; call it 'channel' if it is that, or else remove it")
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

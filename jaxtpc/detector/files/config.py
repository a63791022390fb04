"""A detector from a built-in name or a TOML file: its keys, their defaults and their limits."""

import tomllib
import warnings
from dataclasses import replace
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtpc.detector.files import maps
from jaxtpc.detector.files.builtin import BUILT_IN
from jaxtpc.detector.files.tube_table import read_tube_table, tube_fields
from jaxtpc.detector.physics.digitiser import DT, Digitiser
from jaxtpc.detector.physics.distortion import DistortionFormula
from jaxtpc.detector.physics.grid import Grid, fill_gaps, regular
from jaxtpc.detector.physics.model import ForwardModel
from jaxtpc.detector.physics.optics import Paraboloid, PatternFormula, S1Collection
from jaxtpc.detector.physics.strays import with_pattern
from jaxtpc.detector.physics.timing import Gas, Timing
from jaxtpc.detector.physics.tubes import MAX_THRESHOLD, Tubes
from jaxtpc.errors import InputError, concerning, unknown
from jaxtpc.io.files import read_text, reading
from jaxtpc.io.limits import LIMITS
from jaxtpc.io.maps import point_map, read_map


class Key(NamedTuple):
    """A number in the file, and the range in its `unit` that a real detector could have. With no default, it is
    required. `or_zero` allows 0 beside a range whose lower end catches a wrong unit."""

    default: float | None
    least: float = 1e-9
    most: float = 1e9
    unit: str = ""
    or_zero: bool = False
    per_tube: bool = False


FILE_NAME, FORMAT_VERSION = "detector.toml", 2
ANY, MOST_ERROR = -1e9, 0.3
MOST_LIFETIMES = 20  # in the full drift
CONSTANTS = {
    "radius": Key(None, 0.1, 1000, "cm"),
    "drift_length": Key(None, 0.01, 2000, "cm"),
    "photons_per_electron": Key(None, 0.01, 1e4),
    "top_fraction": Key(0.5, most=1),
    "yield_error": Key(0, 0, MOST_ERROR),
    "stray_electrons": Key(0, 0, 1),
    "electron_lifetime": Key(np.inf, 1e3, np.inf, "ns"),
    "drift_velocity": Key(1.5e-4, 5e-6, 1e-3, "cm/ns (1 mm/µs is 1e-4)"),
    "drift_offset": Key(0, 20, 1e5, "ns", or_zero=True),
    "lifetime_error": Key(0, 0, 100),
    "position_error": Key(0, 0, 100, "cm"),
    "distortion_error": Key(0, 0, 100),
    "g1": Key(0, 1e-3, 1, "pe for each photon", or_zero=True),
    "g1_error": Key(0, 0, MOST_ERROR),
    "g1_g2_covariance": Key(0, -0.1, 0.1),
    "w_value": Key(13.7, 5, 100, "eV"),
}
RESPONSE = {
    "double_pe": Key(0, 0, 1),
    "charge_spread": Key(0.35, 1e-3, 1),
    "tail_loss": Key(0, 0, 0.5),
    "tail_photons": Key(16),
    "model_error": Key(0, 0, MOST_ERROR),
    "afterpulse_area": Key(6, 0.1, 100, "pe"),
    "saturation_sharpness": Key(1, 0.3, 30),
    "saturation_error": Key(0, 0, 10),
}
TIMING = {
    "diffusion": Key(22.8, 0.1, 1e3, "cm²/s", or_zero=True),
    "trapping": Key(140, 1, 1e4, "ns", or_zero=True),
    "stray_delay": Key(2170, 10, 1e5, "ns", or_zero=True),
    "stray_spread": Key(810, 10, 1e5, "ns", or_zero=True),
    "stray_excess": Key(1, 1, 10),
    "singlet_fraction": Key(0.035, 1e-3, 0.99),
    "triplet_lifetime": Key(112.6, 1, 1e3, "ns"),
    "transit_time": Key(46, 0, 500, "ns"),
    "transit_spread": Key(12, 0, 500, "ns"),
}
GAS = {
    "gate_to_anode": Key(0.5, 0.01, 5, "cm"),
    "anode_voltage": Key(4, 0.5, 100, "kV"),
    "pressure": Key(1.94, 0.1, 20, "bar"),
    "temperature": Key(177.45, 150, 300, "K"),
    "wire_zone": Key(0.0372, 1e-4, 5, "cm"),
    "wire_radius": Key(0.01175, 1e-4, 1, "cm"),
}
DIGITISER = {
    "adc_range": Key(np.inf, 1, np.inf, "counts"),
    "noise": Key(0, 0, 1e6, "counts"),
    "hit_threshold": Key(np.inf, 0, np.inf, "counts"),
    "pulse_width": Key(20, 1, 100, "ns"),
    "pulse_tail": Key(0, 0, 0.9),
    "peak_gap": Key(np.inf, DT, np.inf, "ns"),
}
FINE_DIGITISER = 1e4  # counts per pe, where none are given: so many that rounding loses nothing
THRESHOLD = {"threshold": Key(0, 0, MAX_THRESHOLD, "pe"), "adc_per_pe": Key(0, 0, unit="counts")}
SHAPE = ["slope_x", "slope_y", "curvature"]  # of a `Paraboloid`
FORMULAS = {
    "pattern": {
        "width": Key(None, 0.05, 1000, "cm"),
        "power": Key(1.5, most=100),
        "direct": Key(1, per_tube=True),
        "diffuse": Key(0, 0, per_tube=True),
        "diffuse_width": Key(100, unit="cm"),
        "mirror": Key(0, 0),
        "mirror_width": Key(10, unit="cm"),
        "mirror_radius": Key(1, unit="cm"),
    },
    "light_yield": {"centre": Key(1), **dict.fromkeys(SHAPE, Key(0, ANY))},
    "distortion": {
        **dict.fromkeys(["bulk", "wall", "wall_growth"], Key(0, -1000, 1000, "cm")),
        **dict.fromkeys(["sharpness", "softening"], Key(0, 0)),
    },
    "s1_collection": {"depth_slope": Key(0, -1.4, 1.4), "curvature": Key(0, -0.5, 0.5)},
    "gas_gap": {"centre": Key(0.266, unit="cm"), **dict.fromkeys(SHAPE, Key(0, ANY, unit="cm"))},
}
# What format 1 allowed beyond the ranges above. A detector that was saved in it still opens, with a warning.
FORMAT_1_RANGES = {
    **dict.fromkeys(["radius", "drift_length", "photons_per_electron", "tail_photons", "noise"], (1e-9, 1e30)),
    **dict.fromkeys(["drift_offset", "wire_zone", "wire_radius", *FORMULAS["pattern"]], (1e-9, 1e30)),
    **{name: (1e-9, TIMING[name].most) for name in ("diffusion", "trapping", "stray_delay", "stray_spread")},
    "drift_velocity": (1e-9, 1e-2),
}
MAPS = ["pattern_map", "light_yield_map", "distortion_map", "s1_collection_map", "distortion_error_map"]
YIELD_AT = ["interaction", "s2"]
FILES = ["pmts", *MAPS]
KEYS = [
    "format_version",
    "notes",
    "base",
    "dead",
    "light_yield_at",
    *FILES,
    *CONSTANTS,
    *RESPONSE,
    *THRESHOLD,
    *TIMING,
    *GAS,
    *DIGITISER,
    *FORMULAS,
]


def load[Model: ForwardModel](cls: type[Model], source: str | Path) -> Model:
    """The detector, of the class `cls`, of this built-in name, TOML file or saved folder."""
    if not isinstance(source, str | Path):
        raise InputError(f"the detector is a {type(source).__name__}; give a Detector, a built-in name or a path")
    if str(source) in BUILT_IN:
        return _built_in(cls, str(source))  # type: ignore[arg-type]
    settings = _settings(source)
    with concerning(source):
        return _build(cls, settings)


@cache
def _built_in(cls: type[ForwardModel], name: str) -> Any:
    with jax.core.eval_context():  # the first call may come from inside `jit`
        return _build(cls, BUILT_IN[name]())


def files_of(source: str | Path) -> list[Path]:
    """The files from which `load` makes this detector."""
    return [_file(source), *(value for value in _settings(source).values() if isinstance(value, Path))]


def _file(source: str | Path) -> Path:
    return Path(source) / FILE_NAME if Path(source).is_dir() else Path(source)


def _settings(source: str | Path) -> dict[str, Any]:
    if str(source) in BUILT_IN:
        return BUILT_IN[str(source)]()
    path = _file(source)
    if not path.suffix and not path.exists():
        raise unknown("detector", str(source), [*BUILT_IN, "the path of a TOML file"])
    with reading(path):
        given = tomllib.loads(read_text(path))
        if (version := given.get("format_version", FORMAT_VERSION)) not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"has format version {version!r}, and this jaxtpc reads up to {FORMAT_VERSION}; upgrade it"
            )
        for key, value in given.items():
            if key not in KEYS:
                raise unknown("key", key, KEYS)
            if key in FORMULAS and f"{key}_map" in given:
                raise InputError(f"has both [{key}] and '{key}_map'; keep one")
            if key in ["base", *FILES] and not isinstance(value, str):
                raise InputError(f"{key!r} must be a name in quotes")
            if key in FORMULAS and not isinstance(value, dict):
                raise InputError(f"{key!r} must be a table, [{key}]; for a file, use '{key}_map'")
            if key == "dead" and (not isinstance(value, list) or any(isinstance(each, list) for each in value)):
                raise InputError("'dead' must be a list of channels, such as [1, 2, 12]")
        if "base" in given and given["base"] not in BUILT_IN:
            raise unknown("base", given["base"], BUILT_IN)
        files = {key: path.parent / Path(given[key]).expanduser() for key in FILES if key in given}
    base = BUILT_IN[given["base"]]() if "base" in given else {}
    formulas = {name: base.get(name, {}) | given.get(name, {}) for name in FORMULAS}
    return base | given | formulas | files


def _build[Model: ForwardModel](cls: type[Model], settings: dict[str, Any]) -> Model:
    constants = _numbers(settings, CONSTANTS)
    radius = float(constants["radius"])
    _check_lifetime(constants, version := settings.get("format_version"))
    tubes = _tubes(settings, radius)
    if tubes.n_top == len(tubes):
        constants["top_fraction"] = np.float32(1)

    def formula(name: str, **defaults: float) -> dict[str, Any]:
        with concerning(f"[{name}]"):
            if strange := settings[name].keys() - FORMULAS[name].keys():
                raise unknown("key", min(strange), FORMULAS[name])
            return _numbers(defaults | settings[name] | {"format_version": version}, FORMULAS[name], tubes.n_top)

    if (yield_at := settings.get("light_yield_at", YIELD_AT[0])) not in YIELD_AT:
        raise unknown("'light_yield_at'", str(yield_at), YIELD_AT)
    files = {key.removesuffix("_map"): settings.get(key) for key in MAPS}
    distortion_error = files.pop("distortion_error")
    timing = Timing(_gas(settings, Paraboloid(**formula("gas_gap"))), **_numbers(settings, TIMING))
    unset: dict[str, Any] = {"pattern": None, "stray_shape": None}
    detector = cls(
        tubes=tubes,
        timing=timing,
        digitiser=_digitiser(settings, timing, constants),
        **unset,  # `with_pattern` sets them
        light_yield=Paraboloid(**formula("light_yield")),
        distortion=DistortionFormula(**formula("distortion")),
        s1_collection=S1Collection(**formula("s1_collection")),
        distortion_error_map=None,
        yield_at_s2=yield_at == "s2",
        **constants,
    )
    if isinstance(detector.light_yield, Paraboloid) and detector.light_yield.bounds()[0] <= 0:
        raise InputError("[light_yield] must stay positive: 'centre' is too small for its slopes and curvature")
    if not files["pattern"]:
        detector = with_pattern(detector, PatternFormula(**formula("pattern", mirror_radius=radius)))
    if distortion_error:
        detector = replace(detector, distortion_error_map=_error_grid(distortion_error))
    return jax.device_put(maps.with_maps(detector, **files)).with_dead(settings.get("dead", []))


def _check_lifetime(constants: dict[str, Any], version: int | None) -> None:
    lifetime, drift = constants["electron_lifetime"], constants["drift_length"] / constants["drift_velocity"]
    if drift > MOST_LIFETIMES * lifetime:
        _out_of_range(
            f"'electron_lifetime' is {lifetime:g} ns, so no electron would survive the full drift of {drift:,.0f} ns; "
            "give it in ns, 'drift_velocity' in cm/ns and 'drift_length' in cm",
            was_allowed=version == 1,
        )


def _out_of_range(message: str, was_allowed: bool) -> None:
    if not was_allowed:
        raise InputError(message)
    warnings.warn(f"{message}. Correct it before this detector is saved again", stacklevel=2)


def _error_grid(path: Path) -> Grid:
    content = read_map(path)
    with concerning(path):
        _, points, values, _ = point_map(content, ["map"])
        if points.shape[1] != 2 or values.shape[1] != 1:
            raise InputError("must hold one standard deviation, in cm, at each (r, z)")
        nodes, low, high = regular(points, values)
        return Grid.of(fill_gaps(nodes), low, high)


def _tubes(settings: dict[str, Any], radius: float) -> Tubes:
    if "pmts" not in settings:
        raise InputError("key 'pmts' is missing; give the tube table's file, or a 'base'")
    source = settings["pmts"]
    table = read_tube_table(source) if isinstance(source, Path) else source
    threshold = _numbers(settings, THRESHOLD)
    with concerning(source if isinstance(source, Path) else "the base's tubes"):
        fields, n_top = tube_fields(table, radius, **threshold, is_saved="format_version" in settings)
    per_tube: dict[str, Any] = dict.fromkeys(["afterpulses", "saturation_area"])
    per_tube |= {name: values.astype(np.float32) for name, values in fields.items()}
    return Tubes(n_top=n_top, **per_tube, **_numbers(settings, RESPONSE))


def _gas(settings: dict[str, Any], gap: Paraboloid) -> Gas:
    gas, (narrowest, widest) = Gas(gap, **_numbers(settings, GAS)), gap.bounds()
    if not gas.wire_radius < gas.wire_zone < narrowest <= widest <= gas.gate_to_anode:
        raise InputError(
            f"[gas_gap] runs from {narrowest:.3g} to {widest:.3g} cm; 'wire_radius', 'wire_zone', the gap and "
            "'gate_to_anode' must rise in that order"
        )
    return gas


def _digitiser(settings: dict[str, Any], timing: Timing, constants: dict[str, Any]) -> Digitiser:
    """Its window reaches four standard deviations to each side of a pulse from the full depth, and holds strays."""
    velocity = constants["drift_velocity"]
    spread = timing.diffusion_time(constants["drift_length"] / velocity + constants["drift_offset"], velocity)
    half_window = 4 * np.hypot(spread, 250 + timing.trapping)
    if constants["stray_electrons"]:
        half_window = np.maximum(half_window, float(timing.stray_delay + 3.5 * timing.stray_spread))
    adc_per_pe: Any = _numbers(settings, THRESHOLD)["adc_per_pe"] or np.float32(FINE_DIGITISER)
    # A power of two would make the traces collide in the CPU's cache.
    samples = 32 * int(np.ceil(2 * half_window / DT / 32)) + 8
    if samples > (most := LIMITS["samples in a waveform"]):
        raise InputError(
            f"an S2 from the full depth would last {samples * DT:,.0f} ns, and the limit is {most * DT:,.0f}; "
            "give 'drift_velocity' in cm/ns, 'diffusion' in cm²/s, 'drift_length' in cm and the strays' times in ns"
        )
    return Digitiser(adc_per_pe, samples=samples, **_numbers(settings, DIGITISER))


def _numbers(given: dict[str, Any], keys: dict[str, Key], n_top: int = 0) -> dict[str, Any]:
    checked = {}
    for name, key in keys.items():
        if (value := given.get(name, key.default)) is None:
            raise InputError(f"key {name!r} is missing; give it, or a 'base'")
        shape = (n_top,) if key.per_tube else ()
        cells: list[Any] = list(value) if isinstance(value, list | np.ndarray) else [value]
        are_numbers = all(isinstance(cell, Real) and not isinstance(cell, bool) for cell in cells)
        if not are_numbers or np.shape(value) not in ((), shape):
            listed = f", or a list of one for each of the {n_top} top tubes" if key.per_tube else ""
            unit = f" of {key.unit}, with no quotes or unit" if key.unit else ""
            raise InputError(f"{name!r} must be a number{unit}{listed}; set it in this file")
        for cell in cells:
            if not (key.least <= cell <= key.most or (key.or_zero and cell == 0)):
                allowed = f"{'0, or ' * key.or_zero}from {key.least:g} to {key.most:g} {key.unit}"
                least, most = FORMAT_1_RANGES.get(name, (key.least, key.most))
                was_allowed = given.get("format_version") == 1 and least <= cell <= most
                _out_of_range(f"{name!r} is {cell}; it must be {allowed.strip()}", was_allowed)
        with np.errstate(over="ignore"):
            checked[name] = np.full(shape, np.asarray(value, float), np.float32)
    return checked

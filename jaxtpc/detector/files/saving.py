"""A detector as a folder that `load` reads: a TOML file with every key, a tube table, and its maps."""

import hashlib
import re
import tomllib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tomli_w

from jaxtpc.detector.files import config
from jaxtpc.detector.physics.grid import Grid
from jaxtpc.detector.physics.model import ForwardModel
from jaxtpc.errors import InputError
from jaxtpc.io.arrays import write_archive
from jaxtpc.io.columns import Fields
from jaxtpc.io.files import make_folder, read_text, reading, writing
from jaxtpc.io.tables import write_table

OWN_FILE = re.compile(r"[a-z0-9_]+-[0-9a-f]{8}\.jaxtpc\.(csv|npz)")


def save(detector: ForwardModel, folder: Path, notes: dict[str, Any] | None = None) -> Path:
    """Each table is named after its contents and the TOML file comes last, so that an earlier detector in the
    folder stays whole until the new one is. `notes` record how it was made."""
    detector, path = jax.device_get(detector), folder / config.FILE_NAME
    old = replaced_files(folder)
    make_folder(folder)
    tubes, timing = detector.tubes, detector.timing
    settings: dict[str, Any] = {"format_version": config.FORMAT_VERSION}
    settings["light_yield_at"] = config.YIELD_AT[detector.yield_at_s2]
    for holder, keys in [
        (detector, config.CONSTANTS),
        (tubes, config.RESPONSE),
        (timing, config.TIMING),
        (timing.gas, config.GAS),
        (detector.digitiser, [*config.DIGITISER, "adc_per_pe"]),
    ]:
        settings |= {key: _plain(getattr(holder, key)) for key in keys}
    write_table(folder / settings.setdefault("pmts", _name("pmts", table := _tube_table(detector), "csv")), table, {})
    parts = {name: timing.gas.gap if name == "gas_gap" else getattr(detector, name) for name in config.FORMULAS}
    for name, part in (parts | {"distortion_error": detector.distortion_error_map}).items():
        if isinstance(part, Grid):
            fields = _map_fields(name, part)
            write_archive(folder / settings.setdefault(f"{name}_map", _name(name, fields, "npz")), fields, {})
        elif part is not None:
            settings[name] = {key: _plain(getattr(part, key)) for key in config.FORMULAS[name]}

    with writing(path) as temporary:
        temporary.write_text(tomli_w.dumps(settings | ({"notes": notes} if notes else {})), "utf-8")
    for name in old:
        if name not in settings.values():
            (folder / name).unlink(missing_ok=True)
    return path


def replaced_files(folder: Path) -> list[str]:
    """The tables of the detector that was saved there before. A file that someone wrote by hand is not replaced."""
    if not (path := folder / config.FILE_NAME).is_file():
        return []
    with reading(path):
        if "format_version" not in (settings := tomllib.loads(read_text(path))):
            raise InputError("was not written by jaxtpc, and would be lost; choose another folder")
    return [name for key in config.FILES if OWN_FILE.fullmatch(name := str(settings.get(key)))]


def _tube_table(detector: ForwardModel) -> dict[str, Any]:
    tubes, channel = detector.tubes, np.arange(len(detector.tubes))
    flaws = {"afterpulses": tubes.afterpulses, "saturation_area": tubes.saturation_area}
    return {
        "channel": channel,
        "array": np.where(channel < tubes.n_top, "top", "bottom"),
        "x_cm": tubes.position[:, 0],
        "y_cm": tubes.position[:, 1],
        "qe": tubes.efficiency,
        "gain": 1e6 * tubes.gain,
        "area_scale": tubes.area_scale,
        "threshold_pe": tubes.threshold,
        "alive": tubes.alive.astype(int),
    } | {name: values for name, values in flaws.items() if values is not None}


def _map_fields(name: str, grid: Grid) -> Fields:
    axes = "xyz" if name in ("pattern", "light_yield") or len(grid.low) == 3 else "rz"
    return {"to_distorted_r" if name == "distortion" else "map": np.asarray(grid.values)} | dict(
        zip(axes, grid.axes(), strict=False)
    )


def _name(stem: str, fields: Fields, suffix: str) -> str:
    digest = hashlib.sha256(b"".join(values.tobytes() for values in fields.values())).hexdigest()
    return f"{stem}-{digest[:8]}.jaxtpc.{suffix}"


def _plain(value: Any) -> float | list[float]:
    """With the fewest digits that give the same float32."""
    return np.asarray(value, np.float32).astype(str).astype(float).tolist()

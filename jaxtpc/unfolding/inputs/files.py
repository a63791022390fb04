"""A study from the files of a measurement."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError, concerning, unknown
from jaxtpc.io.columns import canonical, natural_order
from jaxtpc.io.files import format_of
from jaxtpc.io.identifiers import copied_fields, stacked
from jaxtpc.io.pieces import Naming, Request
from jaxtpc.io.tables import SUFFIXES, read_pieces
from jaxtpc.unfolding.categories import column_of
from jaxtpc.unfolding.inputs.layout import Choice, File, Uses
from jaxtpc.unfolding.inputs.study import Process, Study, joined, paired
from jaxtpc.unfolding.samples import Events, Sample, pooled, sample_of, weights_of


@dataclass(frozen=True)
class Sources:
    """Each of the `variations` names a column of weights, or a file that replaces `mc`; and each of the
    `background_variations` a file that replaces the `background`. `luminosity` is in 1/pb; errors are relative."""

    data: Sequence[Path]
    mc: Sequence[Path]
    signals: Sequence[Path] = ()
    background: Sequence[Path] = ()
    variations: Mapping[str, str] = field(default_factory=dict)
    luminosity: float | None = None
    luminosity_error: float = 0.0
    background_error: float = 0.0
    background_variations: Mapping[str, str] = field(default_factory=dict)

    @property
    def varied_files(self) -> dict[str, Path]:
        paths = {name: Path(text) for name, text in self.variations.items()}
        # A folder of parts needs a slash, or an extension, to tell it from a column.
        return {
            name: path
            for name, path in paths.items()
            if format_of(path) in SUFFIXES or (path.is_dir() and "/" in self.variations[name])
        }

    @property
    def paths(self) -> list[Path]:
        return [
            *self.data,
            *self.mc,
            *self.signals,
            *self.background,
            *self.varied_files.values(),
            *map(Path, self.background_variations.values()),
        ]

    def described(self) -> dict[str, Any]:
        files = {kind: list(map(str, getattr(self, kind))) for kind in ("data", "mc", "signals", "background")}
        return {name: files.get(name, value) for name, value in vars(self).items()}


def read_study(
    sources: Sources,
    features: Sequence[str] = (),
    with_particles: bool = False,
    optional: Sequence[str] = (),
    angles: Sequence[str] = (),
    keep: Sequence[str] = (),
    naming: Naming = Naming(),
    hidden: Sequence[str] = (),
) -> tuple[Study, pd.DataFrame]:
    """The files' events, pooled in order, and the simulated events' identifiers and `keep` fields.

    The first simulation file names the features of each level, unless `features` picks among them. They are
    sorted by name, so the order of its columns changes no result. The `hidden` ones are not unfolded.
    """
    sources = _expanded(sources, naming)
    columns = {name: canonical(text) for name, text in sources.variations.items() if name not in sources.varied_files}
    uses = Uses(naming, list(map(canonical, keep)), list(columns.values()))
    mc_files, signal_files = ([File.read(path, uses) for path in paths] for paths in (sources.mc, sources.signals))
    varied_files = {name: File.read(path, uses) for name, path in sources.varied_files.items()}
    hidden = list(map(canonical, hidden))
    with concerning(sources.mc[0]):
        choice = _choice(mc_files[0], features, with_particles, optional, list(columns.values()), hidden)
    choice = _with_categories(choice, [*mc_files, *signal_files])
    landmarks = choice.names["sim"] or [members[0] for members in choice.collections.get("sim", {}).values()]
    data_files, background_files, other_backgrounds = (
        [File.read(Path(path), uses, landmarks) for path in paths]
        for paths in (sources.data, sources.background, list(sources.background_variations.values()))
    )
    mc, signals = ([_process(file, choice) for file in files] for files in (mc_files, signal_files))
    background = [file.sample("sim", choice) for file in background_files]
    names = [path.stem for path in sources.signals]
    names = names if len(set(names)) == len(names) else list(map(str, sources.signals))
    if len(set(names)) < len(names):
        raise InputError("a signal file is given twice; give each once")
    mc_scales, background_scales = _mc_scales(mc_files, mc), _background_scales(background_files, background, sources)
    plain = Study(
        pooled([file.sample("sim", choice) for file in data_files]),
        joined(mc),
        dict(zip(names, signals, strict=True)),
        pooled(background) if background else None,
        list(map(canonical, angles)),
        _truth(data_files, choice),
    )

    def weighted_by(column: str | None) -> Study:
        """The events are shared, since there may be hundreds of variations."""
        sim, gen = zip(*(_varied(*pair, column) for pair in zip(mc_files, mc, strict=True)), strict=True)
        subtracted = [_with_column(*pair, column) for pair in zip(background_files, background, strict=True)]
        return replace(
            plain,
            mc=Process(_scaled(plain.mc.sim, sim, mc_scales), _scaled(plain.mc.gen, gen, mc_scales)),
            signals={name: _varied(signal_files[i], signals[i], column) for i, name in enumerate(names)},
            background=None if plain.background is None else _scaled(plain.background, subtracted, background_scales),
        )

    study, variations = weighted_by(None), {}
    for name in sources.variations:
        if name in columns:
            _check_column(columns[name], mc_files, [*signal_files, *background_files])
            variations[name] = weighted_by(columns[name])
        else:
            variations[name] = replace(study, mc=_process(varied_files[name], choice))
    subtracted = _background_variations(
        sources, background_files, background, background_scales, other_backgrounds, choice
    )
    if twice := variations.keys() & subtracted.keys():
        raise InputError(f"the variation {min(twice)!r} is given twice; give each name once")
    variations |= {
        name: replace(study, background=each, luminosity=factor) for name, (each, factor) in subtracted.items()
    }
    unseen = Choice({"gen": hidden}, False, hidden)
    variables: Any = pooled([file.sample("gen", unseen) for file in mc_files]).features.T if hidden else []
    copies = _copies([*mc_files, *signal_files], [*mc, *signals], keep)
    _log([*data_files, *mc_files, *signal_files, *background_files, *other_backgrounds, *varied_files.values()], naming)
    return replace(study, variations=variations, hidden=dict(zip(hidden, variables, strict=True))), copies


def _expanded(sources: Sources, naming: Naming) -> Sources:
    """A `*` in a variation's name and its column stands for each text that makes a column of the first simulation."""
    if not any("*" in name for name in sources.variations):
        return sources
    patterns = {name: re.escape(canonical(text)).replace(r"\*", "(.+)", 1) for name, text in sources.variations.items()}
    wanted = re.compile("|".join(patterns.values())).fullmatch
    [piece] = read_pieces(sources.mc[0], Request(["sim_*", "gen_*"], wanted, naming=naming))
    variations: dict[str, str] = {}
    for name, text in sources.variations.items():
        matches = [re.fullmatch(patterns[name], column) for column in sorted(piece.fields, key=natural_order)]
        found = {name.replace("*", match[1]): match[0] for match in matches if match and match.groups()}
        if "*" in name and not found:
            raise InputError(f"{sources.mc[0]}: has no columns {text!r}; give a * in both the name and the column")
        variations |= found if "*" in name else {name: text}
    return replace(sources, variations=variations)


def _background_variations(
    sources: Sources, files: list[File], samples: list[Sample], scales: list[float], others: list[File], choice: Choice
) -> dict[str, tuple[Sample | None, float]]:
    """The background of each, and its factor on the luminosity. Each file's normalisation is a source of its own."""
    if not (0 <= sources.luminosity_error < 1 and 0 <= sources.background_error <= 1):
        raise InputError("the errors of the luminosity and of the background are relative; give 2% as 0.02")
    if sources.background_error and not files:
        raise InputError("--background-error needs a --background")
    found, whole = {}, pooled(samples) if samples else None
    stems = [file.path.stem for file in files]
    stems = stems if len(set(stems)) == len(stems) else [f"{stem}_{i}" for i, stem in enumerate(stems)]

    def scaled(factors: list[float]) -> Sample | None:
        return None if whole is None else _scaled(whole, samples, list(np.multiply(scales, factors)))

    for side, sign in {"up": 1, "down": -1}.items():
        if sources.luminosity_error:
            factor = 1 + sign * sources.luminosity_error
            found[f"luminosity_{side}"] = scaled([factor ** ("cross_section" in file.fields) for file in files]), factor
        for i, stem in enumerate(stems if sources.background_error else ()):
            factors = [1 + sign * sources.background_error * (i == j) for j in range(len(files))]
            found[f"{canonical(stem)}_normalisation_{side}"] = scaled(factors), 1.0
    for name, file in zip(sources.background_variations, others, strict=True):
        sample = file.sample("sim", choice)
        found[name] = _scaled(sample, [sample], _background_scales([file], [sample], sources)), 1.0
    return found


def _log(files: list[File], naming: Naming) -> None:
    """What was read as what."""
    if absent := naming.renamed.keys() - {name for file in files for name in file.piece.renamed.values()}:
        raise unknown("column to rename", min(absent), dict.fromkeys(name for file in files for name in file.fields))
    for file in files:
        file.piece.log(file.path, file.rows, file.used)


def _choice(
    file: File,
    features: Sequence[str],
    with_particles: bool,
    optional: Sequence[str],
    weights: list[str],
    hidden: list[str],
) -> Choice:
    wanted, optional = list(map(canonical, features)), list(map(canonical, optional))
    levels = {
        level: sorted(
            (name for name in file.features(f"{level}_") if f"{level}_{name}" not in weights), key=natural_order
        )
        for level in ("sim", "gen")
    }
    known = dict.fromkeys([*levels["sim"], *levels["gen"]])
    if strange := [name for name in [*wanted, *optional] if name not in known]:
        raise unknown("feature", strange[0], known)
    if strange := [name for name in hidden if name not in levels["gen"]]:
        raise unknown("particle-level variable to hide", strange[0], levels["gen"])
    wanted = [name for name in wanted or known if name not in hidden]
    chosen = {level: [name for name in names if name in wanted] for level, names in levels.items()}
    collections = {level: file.collections(f"{level}_") for level in levels}
    for level, names in chosen.items():
        if not names and not with_particles:
            has_particles = f"{level}_particles" in file.fields or collections[level]
            remedy = "use --model pfn" if has_particles else f"use a column {level}_NAME"
            raise InputError(f"has no feature at the level {level!r}; {remedy}")
    return Choice(chosen, with_particles, optional, collections)


def _with_categories(choice: Choice, files: list[File]) -> Choice:
    """With each feature of text as an indicator for each label that any of these simulations has."""

    def features(level: str, name: str) -> list[str]:
        labels = sorted({label for file in files for label in file.categories(level, name)})
        return [f"{name}={label}" for label in labels] or [name]

    names = {level: [each for name in own for each in features(level, name)] for level, own in choice.names.items()}
    return choice._replace(names={level: sorted(own, key=natural_order) for level, own in names.items()})


def _process(file: File, choice: Choice) -> Process:
    sim, gen = file.sample("sim", choice), file.sample("gen", choice)
    with concerning(file.path):
        return paired(sim, gen, borrowed=not file.weight_column("sim") and bool(file.weight_column("gen")))


def _truth(files: list[File], choice: Choice) -> Sample | None:
    """Those particle-level features that all data files hold. They are optional, and never cost the result."""
    found = {}
    for name in choice.names["gen"]:
        with suppress(InputError):
            names = [each for each in choice.names["gen"] if column_of(each) == column_of(name)]
            found[name] = pooled([file.sample("gen", Choice({"gen": names}, False, choice.optional)) for file in files])
    with suppress(InputError, StopIteration):
        first, table = next(iter(found.values())), {name: sample.column(name) for name, sample in found.items()}
        return (
            sample_of(Events(table, first.weights, first.passes, choice.optional)) if first.weights.sum() > 0 else None
        )
    return None


def _mc_scales(files: list[File], processes: list[Process]) -> list[float]:
    scales = [file.cross_section_per_weight(*process) for file, process in zip(files, processes, strict=True)]
    if None in scales and any(scales):
        path = files[scales.index(None)].path
        raise InputError(f"{path}: has no 'cross_section', which other --mc files have; give it in all or in none")
    return [scale or 1 for scale in scales]


def _background_scales(files: list[File], samples: list[Sample], sources: Sources) -> list[float]:
    scales = []
    for file, sample in zip(files, samples, strict=True):
        if (scale := file.cross_section_per_weight(sample)) and not sources.luminosity:
            raise InputError(f"{file.path}: has a 'cross_section'; give the data's --luminosity, in 1/pb")
        scales.append(scale * sources.luminosity if scale and sources.luminosity else 1)
    return scales


def _scaled(whole: Sample, parts: Sequence[Sample], scales: list[float]) -> Sample:
    return replace(
        whole, weights=np.concatenate([part.weights * scale for part, scale in zip(parts, scales, strict=True)])
    )


def _with_column(file: File, sample: Sample, column: str | None) -> Sample:
    if column not in file.fields:
        return sample
    file.note(column)
    with concerning(file.path):
        return replace(sample, weights=weights_of(file.fields[column], sample.passes, column))


def _varied(file: File, process: Process, column: str | None) -> Process:
    if column not in file.fields or column.startswith("sim_"):
        return process._replace(sim=_with_column(file, process.sim, column))
    file.note(column)
    with concerning(file.path):
        return process.with_prior(file.fields[column], column)


def _check_column(column: str, mc: list[File], others: list[File]) -> None:
    lacking = [file for file in mc if column not in file.fields]
    if lacking and (len(lacking) < len(mc) or not any(column in file.fields for file in others)):
        with concerning(lacking[0].path):
            raise unknown(f"column of weights (a file must end in {', '.join(SUFFIXES)})", column, lacking[0].fields)


def _copies(files: list[File], processes: list[Process], keep: Sequence[str]) -> pd.DataFrame:
    copies = []
    for file, (sim, _) in zip(files, processes, strict=True):
        with concerning(file.path):
            copies.append(pd.DataFrame(copied_fields(file.fields, file.fields, keep, len(sim)), range(len(sim))))
        file.note(*copies[-1])
    return stacked(copies).rename(columns=lambda name: f"input_{name}" if name.startswith("weight_") else name)

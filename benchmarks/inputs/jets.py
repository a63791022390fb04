"""The files of an unfolding. The data always hold their particle level, which scores the result."""

import numpy as np

from benchmarks.bench import Bench
from benchmarks.inputs.events import saved
from jaxtpc.unfolding.inputs.files import Sources

LEVELS = "gen", "sim"
SIMULATED_PER_OBSERVED = 5
SMEARING = 0.01
type Fields = dict[str, np.ndarray]


def zjets(bench: Bench) -> Sources:
    """24,000 observed jets and 120,000 simulated ones; in a quick run, a few of them."""
    return resampled(bench, 10_000) if bench.quick else _reference(bench)


def resampled(bench: Bench, count: int) -> Sources:
    """`count` simulated jets from the Z+jet files. Beyond their own number they repeat, smeared so that none is
    the same as another."""
    random, reference = np.random.default_rng(0), _reference(bench)

    def drawn(paths: list, count: int) -> Fields:
        files = [np.load(path) for path in paths]
        names = [f"{level}_{name}" for level in LEVELS for name in ("counts", "observables", "particles", "pid")]
        fields = {name: np.concatenate([file[name] for file in files]) for name in names}
        rows = np.resize(random.permutation(len(fields["gen_counts"])), count)
        for level in LEVELS:
            all_counts = fields[f"{level}_counts"]
            counts = fields[f"{level}_counts"] = all_counts[rows]
            taken = np.repeat(np.cumsum(all_counts)[rows] - np.cumsum(counts), counts) + np.arange(counts.sum())
            fields[f"{level}_pid"] = fields[f"{level}_pid"][taken]
            fields[f"{level}_particles"] = _smeared(random, fields[f"{level}_particles"][taken])
            fields[f"{level}_observables"] = _smeared(random, fields[f"{level}_observables"][rows])
        return fields | {"observable_names": files[0]["observable_names"]}

    return _written(bench, drawn(reference.data, count // SIMULATED_PER_OBSERVED), drawn(reference.mc, count))


def gaussians(bench: Bench, count: int, features: int) -> Sources:
    """Independent features. The data are shifted by half a standard deviation in all, however many there are."""
    random = np.random.default_rng(0)

    def drawn(count: int, shift: float) -> Fields:
        gen, noise = random.standard_normal((2, count, features), np.float32)
        return {"gen_x": gen + shift, "sim_x": gen + shift + 0.5 * noise}

    return _written(bench, drawn(count // SIMULATED_PER_OBSERVED, 0.5 / features**0.5), drawn(count, 0))


def toy_jets(bench: Bench, count: int) -> Sources:
    """For want of reference data: the observed jets have more particles, and are wider."""
    random = np.random.default_rng(0)

    def drawn(count: int, multiplicity: float, width: float) -> Fields:
        counts = 1 + random.poisson(multiplicity, count)
        gen = np.column_stack([random.exponential(3, counts.sum()), random.normal(0, width, (counts.sum(), 2))])
        fields = {"observable_names": np.array(["multiplicity", "pt", "girth"])}
        for level, particles in zip(LEVELS, [gen, gen * random.lognormal(0, 0.1, gen.shape)], strict=True):
            pt, y, phi = particles.T
            total, girth = (np.add.reduceat(term, np.cumsum(counts) - counts) for term in (pt, pt * np.hypot(y, phi)))
            observables = np.column_stack([counts, total, girth / total])
            fields |= {f"{level}_particles": particles, f"{level}_counts": counts, f"{level}_observables": observables}
        return fields

    return _written(bench, drawn(count // SIMULATED_PER_OBSERVED, 13, 0.11), drawn(count, 12, 0.1))


def as_options(sources: Sources) -> list[str]:
    return [f"--{kind}={path}" for kind, paths in [("data", sources.data), ("mc", sources.mc)] for path in paths]


def _reference(bench: Bench) -> Sources:
    return Sources([bench.reference("zjets/nature.npz")], [bench.reference(f"zjets/sm_{i}.npz") for i in (0, 1)])


def _smeared(random: np.random.Generator, table: np.ndarray) -> np.ndarray:
    """Whole numbers, such as the multiplicity, stay whole."""
    return table * (1 + SMEARING * (table % 1 != 0).astype("f") * random.standard_normal(table.shape, np.float32))


def _written(bench: Bench, data: Fields, mc: Fields) -> Sources:
    return Sources([saved(bench, data, "data")], [saved(bench, mc, "mc")])

"""Files that each format's own library wrote."""

import gzip
import zipfile
from dataclasses import replace
from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pytest
import uproot

from jaxtpc import Detector, InputError
from jaxtpc.io import limits
from jaxtpc.io.tables import read_pieces, read_table
from jaxtpc.jets import Particles
from jaxtpc.reconstruction import stream
from jaxtpc.reconstruction.fields import named_fields, request_for
from jaxtpc.unfolding.inputs.files import Sources, read_study
from jaxtpc.unfolding.samples import sample_of

AREAS = np.random.default_rng(0).integers(0, 400, (23, 12)).astype("f4") / 4
TIME = 2**62 + np.arange(23)
FLAT = pd.DataFrame(AREAS).add_prefix("area_").sort_index(axis=1).assign(time=TIME)
RECORDS = np.zeros(
    23, [(("Start [ns]", "time"), ">i8"), ("s1_area_per_channel", "f4", 12), ("s2_area_per_channel", "f4", 12)]
)
RECORDS["time"], RECORDS["s2_area_per_channel"] = TIME, AREAS


def hdf5(path, datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file.create_dataset(name, data=values, compression="gzip")


def root(path, branches, kind="mktree"):
    with uproot.recreate(path) as file:
        getattr(file, kind)("events", branches)
        file.mktree("runs", {"number": np.arange(2)})


WRITERS = {
    "named.npz": lambda path: np.savez_compressed(path, area_per_channel=AREAS, time=TIME, axis=np.arange(5)),
    "by_column.npz": lambda path: np.savez(path, area_per_channel=np.asfortranarray(AREAS), time=TIME),
    "records.npz": lambda path: np.savez(path, events=RECORDS),
    "records.npy": lambda path: np.save(path, RECORDS),
    "flat.parquet": lambda path: FLAT.set_index("time").to_parquet(path, row_group_size=7),
    "lists.parquet": lambda path: pd.DataFrame({"s2_area_per_channel": list(AREAS), "time": TIME}).to_parquet(path),
    "group.h5": lambda path: hdf5(path, {"run/area_per_channel": AREAS, "run/time": TIME, "meta/gain": AREAS[0]}),
    "records.hdf5": lambda path: hdf5(
        path, {"events": RECORDS.astype([(n, RECORDS.dtype[n]) for n in RECORDS.dtype.names])}
    ),
    "arrays.root": lambda path: root(path, {"area_per_channel": AREAS, "time": TIME}),
    "vectors.root": lambda path: root(path, {"area_per_channel": ak.from_regular(ak.Array(AREAS)), "time": TIME}),
    "flat.root": lambda path: root(path, {name: column.to_numpy() for name, column in FLAT.items()}),
    "rntuple.root": lambda path: root(path, {"area_per_channel": AREAS, "time": TIME}, "mkrntuple"),
    "index.csv": lambda path: FLAT.to_csv(path),
    "sheet.tsv": lambda path: FLAT.to_csv(path, sep="\t", decimal=",", encoding="utf-16", index=False),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("rows", [None, 5])
def test_events_are_the_same_in_every_format_and_in_pieces(tmp_path, name, rows):
    WRITERS[name](tmp_path / name)
    pieces = [named_fields(piece.fields) for piece in read_pieces(tmp_path / name, request_for(None, [], False, rows))]
    assert len(pieces) == (5 if rows else 1)
    np.testing.assert_array_equal(np.concatenate([piece["area_per_channel"] for piece in pieces]), AREAS)
    assert np.concatenate([piece["time"] for piece in pieces]).tolist() == TIME.tolist()


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith("sv")])
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
def test_a_file_that_is_cut_short_is_refused_before_its_first_piece(tmp_path, name, share):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        next(read_pieces(path, request_for(None, [], False, 5)))


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_a_plain_array_is_the_areas(tmp_path, suffix):
    (np.save if suffix == ".npy" else np.savez)(tmp_path / f"a{suffix}", AREAS)
    np.testing.assert_array_equal(read_table(tmp_path / f"a{suffix}")["area_per_channel"], AREAS)


def test_a_frame_that_pandas_wrote_to_hdf5():
    fields = read_table(Path(__file__).with_name("pandas_fixed.h5"))
    assert fields["area_per_channel"].tolist() == [[1.5, 3], [2.5, 4]] and fields["time"].tolist() == [2**62, 2**62 + 7]


def test_records_that_share_a_member_keep_their_names(tmp_path):
    gen, sim = (np.array([(value,)] * 3, [("x", "f4")]) for value in (1, 2))
    hdf5(tmp_path / "mc.h5", {"gen": gen, "sim": sim})
    assert {name: values[0] for name, values in read_table(tmp_path / "mc.h5").items()} == {"gen_x": 1, "sim_x": 2}


@pytest.mark.parametrize("tail", ["0,,1.5,900", "1,2,,900"])
def test_the_size_of_the_pieces_changes_nothing(tmp_path, monkeypatch, lab, tail):
    """Although a late piece may have other types, and no long drift."""
    areas, lab = (
        ",".join(["150"] + ["25"] * 6),
        replace(lab, drift_length=100 * lab.drift_length, drift_offset=lab.drift_offset + 1700),
    )
    rows = [f"event,type,energy,drift_time,{','.join(f'area_{i}' for i in range(7))}", *[f"7,1,3,3e5,{areas}"] * 4]
    (tmp_path / "e.csv").write_text("\n".join([*rows, f"{tail},{areas}"]))
    settings = {"electrons": None, "seed": 0, "keep": ["energy"], "field": None, "bars": lambda *_: lambda _: None}
    tables = []
    for size in (100, 4):
        monkeypatch.setattr(stream, "ROWS", size)
        found = stream.reconstruct_file(
            tmp_path / "e.csv", lab, "centroid", checkpoints=tmp_path / f"{size}", **settings
        )
        tables.append(found.table)
    pd.testing.assert_frame_equal(*tables)
    assert tables[0].status.tolist() == ["not an S2"] * 4 + ["ok"]


def test_another_peak_brings_its_own_pulse_and_drift_time():
    events = {"alt_s2_area_per_channel": AREAS, "alt_s2_data": 2 * AREAS, "s2_data": AREAS, "drift_time": TIME}
    fields = named_fields(events, "alt_s2_area_per_channel")
    assert fields["sum_waveform"] is events["alt_s2_data"] and np.isnan(fields["drift_time"])
    with pytest.raises(InputError, match="did you mean 'alt_s2_area_per_channel'"):
        named_fields(events, "alt_area_per_channel")


COUNTS = np.array([3, 0, 1, 5] * 6)
VALUES = np.random.default_rng(0).uniform(1, 2, (COUNTS.sum(), 3)).astype("f4")
JAGGED = ak.unflatten(VALUES, COUNTS)
MEMBERS = ak.zip(
    {name: ak.unflatten(VALUES[:, i], COUNTS) for name, i in {"phi": 2, "eta": 0, "pt": 0, "y": 1}.items()}
)
PADDED = np.array([np.pad(jet.to_numpy(), [(0, 5 - len(jet)), (0, 0)]) for jet in JAGGED])


def levels(**fields):
    return {f"{level}_{name}": values for level in ("gen", "sim") for name, values in (fields | {"m": COUNTS}).items()}


JETS = {
    "packed.h5": lambda path: hdf5(
        path, {k.replace("_", "/"): v for k, v in levels(particles=VALUES, counts=COUNTS).items()}
    ),
    "padded.npz": lambda path: np.savez(path, **levels(particles=PADDED)),
    "filled.npz": lambda path: np.savez(path, **levels(particles=np.where(PADDED, PADDED, -999), counts=COUNTS)),
    "lists.parquet": lambda path: ak.to_parquet(ak.Array(levels(particles=JAGGED)), path),
    "records.parquet": lambda path: ak.to_parquet(ak.to_packed(ak.Array(levels(particles=MEMBERS))), path),
    "branches.root": lambda path: root(path, levels(particles=MEMBERS)),
    "rntuple.root": lambda path: root(path, levels(particles=MEMBERS), "mkrntuple"),
}


@pytest.mark.parametrize("name", JETS)
def test_particles_are_the_same_in_every_layout(tmp_path, name):
    JETS[name](path := tmp_path / name)
    study, _ = read_study(Sources([path], [path, path]), with_particles=True)
    assert study.mc.gen.names == ("m",) and study.mc.gen.particles.counts.tolist() == 2 * COUNTS.tolist()
    np.testing.assert_array_equal(study.data.particles.values, VALUES)


@pytest.mark.parametrize(
    "given", [JAGGED, MEMBERS, (MEMBERS, ak.Array({"m": COUNTS})), ak.Array({"particles": MEMBERS, "m": COUNTS})]
)
def test_awkward_arrays_are_particle_sets(given):
    np.testing.assert_array_equal(sample_of(given).particles.values, VALUES)


def test_what_is_past_a_limit_is_refused_unread(tmp_path, lab_file, monkeypatch):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("area_per_channel.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (10**10, 248)})
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("sim_x", (10**11,), "f4", chunks=True)
    for name, cause in [("huge.npz", "cut short"), ("huge.h5", "400,000,000,000 bytes")]:
        with pytest.raises(InputError, match=cause):
            read_table(tmp_path / name)
    with pytest.raises(InputError, match="30,000 particles in one event"):
        Particles(np.ones((30_000, 1)), [30_000])
    lab = Detector.load(lab_file)
    with pytest.raises(InputError, match="values in a map"):
        lab.with_maps(light_yield={"coordinate_system": [["x", [-4, 4, 10**6]], ["y", [-4, 4, 10**6]]], "map": []})
    monkeypatch.setitem(limits.LIMITS, "bytes of a map's text", 10**4)
    (tmp_path / "map.json.gz").write_bytes(gzip.compress(b" " * 10**6))
    with pytest.raises(InputError, match="bytes of a map's text"):
        lab.with_maps(light_yield=tmp_path / "map.json.gz")
    lab_file.with_name("tubes.csv").write_text("array,x,y\n" + "top,1,1\n" * 5000)
    with pytest.raises(InputError, match="5,000 tubes"):
        Detector.load(lab_file)

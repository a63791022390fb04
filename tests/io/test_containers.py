"""Tables that lie behind links, in folders of parts, or under a compression."""

import gzip
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest

from jaxtpc import InputError
from jaxtpc.io.columns import numbers
from jaxtpc.io.identifiers import copied_fields
from jaxtpc.io.tables import read_pieces, read_table, source_files, write_pieces
from jaxtpc.reconstruction.fields import named_fields, request_for
from jaxtpc.reconstruction.stream import reconstruct_file

AREAS, DRIFT = np.arange(36, dtype="f4").reshape(12, 3), 1e4 * np.arange(12)
FLAT = pd.DataFrame(AREAS).add_prefix("area_").assign(event=np.arange(12))
HERE = Path(__file__).parent


def hdf5(path, items):
    with h5py.File(path, "w") as file:
        for name, item in items.items():
            file[name] = item
    return path


LINKS = {
    "soft": {"area_per_channel": AREAS, "raw/t": DRIFT, "drift_time": h5py.SoftLink("/raw/t")},
    "external": {name: h5py.ExternalLink("raw.h5", f"/run/{name}") for name in ("area_per_channel", "drift_time")},
    "external group": {"events": h5py.ExternalLink("raw.h5", "/run")},
    "alias": {"run/area_per_channel": AREAS, "run/drift_time": DRIFT, "latest": h5py.SoftLink("/run")},
    "partly": {
        "a/area_per_channel": AREAS,
        "area_per_channel": h5py.SoftLink("/a/area_per_channel"),
        "drift_time": DRIFT,
    },
    "circle": {"area_per_channel": AREAS, "drift_time": DRIFT, "a/up": h5py.SoftLink("/"), "b": h5py.SoftLink("/b")},
    "unneeded": {"area_per_channel": AREAS, "drift_time": DRIFT, "notes": h5py.ExternalLink("gone.h5", "/notes")},
}


@pytest.mark.parametrize("kind", LINKS)
def test_hdf5_links_are_followed(tmp_path, kind):
    hdf5(tmp_path / "raw.h5", {"run/area_per_channel": AREAS, "run/drift_time": DRIFT})
    fields = named_fields(path := hdf5(tmp_path / "events.h5", LINKS[kind]))
    np.testing.assert_array_equal(fields["area_per_channel"], AREAS)
    np.testing.assert_array_equal(fields["drift_time"], DRIFT)
    assert (tmp_path / "raw.h5" in source_files(path)) == kind.startswith("external")


def test_a_link_or_a_virtual_dataset_whose_file_is_gone_is_refused(tmp_path):
    path = hdf5(tmp_path / "e.h5", {"area_per_channel": AREAS, "drift_time": h5py.ExternalLink("gone.h5", "/t")})
    with pytest.raises(InputError, match=r"'drift_time' is a link to /t in gone\.h5"):
        numbers("drift_time", named_fields(path)["drift_time"])
    layout = h5py.VirtualLayout(AREAS.shape, "f4")
    layout[:] = h5py.VirtualSource("raw.h5", "areas", AREAS.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("area_per_channel", layout)
    with pytest.raises(InputError, match=r"a link to raw\.h5"):
        numbers("areas", named_fields(path)["area_per_channel"])
    hdf5(tmp_path / "raw.h5", {"areas": AREAS})
    np.testing.assert_array_equal(named_fields(path)["area_per_channel"], AREAS)


def test_blosc_and_booleans_in_hdf5(tmp_path):
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file.create_dataset("area_per_channel", data=np.tile(AREAS, (50, 1)), **hdf5plugin.Blosc())
        file["alive"] = [True, False, True]
    fields = named_fields(tmp_path / "e.h5")
    assert (fields["area_per_channel"][-12:] == AREAS).all() and fields["alive"].tolist() == [True, False, True]


def test_a_pickled_column_refuses_the_file_only_if_it_is_read():
    """pandas wrote this with Blosc, booleans, a MultiIndex, and the objects `note` and `drift_time`."""
    fields = named_fields(HERE / "pandas_blosc.h5", keep=["note"])
    assert fields["area_per_channel"].tolist() == [[1.5, 3], [2.5, 4]] and fields["alive"].tolist() == [[1, 1], [0, 1]]
    copies = copied_fields(fields, fields, [], 2)
    assert {name: values.tolist() for name, values in copies.items()} == {"run": ["1.10", "NA"], "event": [5, 3]}
    with pytest.raises(InputError, match="'drift_time' holds Python objects"):
        numbers("drift_time", fields["drift_time"])
    with pytest.raises(InputError, match="'note' holds Python objects"):
        copied_fields(fields, fields, ["note"], 2)


def test_a_frame_with_two_levels_of_columns_and_dates():
    fields = read_table(HERE / "pandas_levels.h5")
    assert fields["area_per_channel"].tolist() == [[1.5, 3], [2.5, 4]] and fields["time"][1] == np.datetime64(
        "2020-01-02"
    )


@pytest.mark.parametrize("rows", [None, 5])
def test_a_folder_of_parts_is_one_table_in_the_order_of_their_numbers(tmp_path, rows):
    for i in range(13):  # the last is empty
        FLAT[i : i + 1][FLAT.columns[:: (-1) ** i]].to_parquet(tmp_path / f"part.{i}.parquet")
    for name in ("_SUCCESS", "_metadata", ".part.0.parquet.crc", "README.md"):
        (tmp_path / name).write_text("no table")
    pieces = [piece.fields for piece in read_pieces(tmp_path, request_for(None, [], False, rows))]
    np.testing.assert_array_equal(np.concatenate([piece["area_per_channel"] for piece in pieces]), AREAS)
    FLAT.drop(columns="event").to_parquet(tmp_path / "part.13.parquet")
    with pytest.raises(InputError, match=r"part\.13\.parquet: differs .* 'event'"):
        read_table(tmp_path)


def test_a_partitions_folder_holds_its_identifier(tmp_path):
    runs = np.repeat(["1.10", "007", "a b"], 4).tolist()
    FLAT.assign(run=runs).to_parquet(tmp_path / "events.parquet", partition_cols=["run"])
    fields = read_table(tmp_path / "events.parquet")
    assert fields["run"].tolist() == runs and fields["event"].tolist() == list(range(12))


def test_a_zipped_csv_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "e.csv.gz").write_bytes(gzip.compress(FLAT.to_csv().encode())[:-12])
    with pytest.raises(InputError, match=r"cannot be read as \.csv"):
        read_table(tmp_path / "e.csv.gz")


@pytest.mark.parametrize("suffix", [".npz", ".parquet", ".h5", ".csv", ".tsv.gz"])
def test_pieces_are_written_as_one_table(tmp_path, suffix):
    pieces = ({"drift_time": DRIFT[i : i + 5], "area_per_channel": AREAS[i : i + 5]} for i in range(0, 12, 5))
    write_pieces(path := tmp_path / f"e{suffix}", pieces, 12, {})
    fields = read_table(path)
    np.testing.assert_array_equal(fields["area_per_channel"], AREAS)
    assert (fields["drift_time"] == DRIFT).all() and list(tmp_path.iterdir()) == [path]


def test_no_part_of_a_folder_is_lost_behind_a_link(tmp_path):
    for name, rows in {"all": FLAT[:5], "more": FLAT[5:]}.items():
        (tmp_path / name).mkdir()
        rows.to_parquet(tmp_path / name / "part.0.parquet")
    (tmp_path / "all/run7").symlink_to(tmp_path / "more")
    np.testing.assert_array_equal(read_table(tmp_path / "all")["area_per_channel"], AREAS)
    (tmp_path / "all/part.1.parquet").symlink_to(tmp_path / "gone.parquet")
    with pytest.raises(InputError, match=r"part\.1\.parquet: no such file"):
        read_table(tmp_path / "all")


def test_parts_whose_types_differ_are_refused(tmp_path):
    FLAT.to_parquet(tmp_path / "part.0.parquet")
    FLAT.assign(event="a").to_parquet(tmp_path / "part.1.parquet")
    with pytest.raises(InputError, match=r"differ in a column's type .*event"):
        read_table(tmp_path)


def test_an_empty_file_among_several_adds_no_row(tmp_path, lab):
    paths = [tmp_path / "none.npz", tmp_path / "some.npz"]
    for path, count in zip(paths, (0, 3), strict=True):
        np.savez(path, area_per_channel=np.ones((count, 7)), event=np.arange(count))
    unset = {"electrons": None, "seed": 0, "keep": [], "field": None, "bars": lambda *_: lambda _: None}
    table, _, first_events = reconstruct_file(2 * paths, lab, "max-pmt", checkpoints=tmp_path / "resume", **unset)
    assert table.event.tolist() == [0, 1, 2] * 2 and len(first_events["event"]) == 3

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from jaxtpc import InputError
from jaxtpc.io.columns import numbers
from jaxtpc.io.files import writing
from jaxtpc.io.pieces import Request
from jaxtpc.io.tables import read_pieces, read_table, write_table

AREAS = np.array([[1.5, 2.0, 30.25], [-0.5, np.nan, 4.0]], np.float32)
CLEAN = "time,area_0,area_1,area_2\n1700000000000000001,1.5,2,30.25\n1700000000000000003,-0.5,,4\n"


@pytest.mark.parametrize("suffix", [".npz", ".parquet", ".h5", ".csv", ".tsv"])
@pytest.mark.parametrize("rows", [0, 1, 50])
def test_what_is_written_is_read_back(tmp_path, suffix, rows):
    random = np.random.default_rng(rows)
    fields = {
        "area_per_channel": random.normal(size=(rows, 12)).astype("f4"),
        "file": random.integers(2**62, size=rows),
    }
    write_table(tmp_path / f"t{suffix}", fields, {})
    back = read_table(tmp_path / f"t{suffix}")
    assert back.keys() == fields.keys()
    for name, values in fields.items():
        np.testing.assert_array_equal(back[name], values)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace(",", ";").replace(".", ",").encode(),
        CLEAN.replace(",", "\t").encode(),
        CLEAN.replace(",", ", ").encode(),
        CLEAN.upper().encode(),
        CLEAN.replace("area_", "area_00").encode(),
        CLEAN.replace("25\n", "25,\n").replace("4\n", "4,\n").encode(),
        ("Run 7, area_0, calibrated\n" + CLEAN).encode(),
        CLEAN.replace("-", "−").encode(),
        (CLEAN + ",,,\nTotal,1,2,34.25\n,,,\n").encode(),
        (CLEAN.replace("25\n", '25\n# gain, high, from, "here\n') + "# saved, checked, and, signed\n").encode(),
        ("# columns: time, area_0, area_1, ... in pe\n" + CLEAN).encode(),
        ("Run 7, März\n\n" + CLEAN.replace("25\n", "25\n\n,,,\n")).encode("cp1252"),
        b",area_2,area_1,time,area_0\n0,30.25,2,1700000000000000001,1.5\n1,4,,1700000000000000003,-0.5\n",
    ],
)
def test_a_csv_as_users_save_it_reads_like_a_clean_one(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    fields = read_table(tmp_path / "t.csv")
    np.testing.assert_array_equal(fields["area_per_channel"], AREAS)
    assert fields["time"].tolist() == [1700000000000000001, 1700000000000000003]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("1,2\n3,4\n", "no header line"),
        ("area_0,area_1,area_2\n1,2,3\n4,5", "cut short"),
        ("area_0;area_1\n1,5;1.500\n", "'1,5' and '1.500'"),
        ("area_0\tarea_1\n980\t1,250\n", "decimal comma or a mark for thousands"),
        ("area_0;area_1\n980;5\n1.250;7\n", "decimal point or a mark for thousands"),
        ("event,area_0\n1,5\n2,6\nTotal,40\n", "does not sum up"),
        ("event,area_0,area_1\n1,5,1\n2,6,0\n3,1,4\n4,2,2\n,14,7\n", "last row is the sum"),
        ("area_0,area_1\n1\n2,3\n", "row 0 has fewer"),
        ("area_0,area_2\n1,2\n", "'area_1' is missing"),
        ("area_0,area_1,area_1\n1,2,3\n", "more than once"),
        ("area_0,area_1,area_01\n1,2,3\n", "more than once"),
        ("area_0,area_1\n1,2,\n3,4,5\n", "more values than the header"),
        ('run,area_0\n"a,1\nb,2\n', "quote is never closed"),
        ("area_0,area_1\n1,2\n3,four\n", "'area_1' holds 'four' in row 1"),
        ("area_0,area_1\n1,5,2,5\n", "more values than the header"),
    ],
)
def test_a_bad_csv_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InputError, match=rf"t\.csv: .*{cause}"):
        read_table(tmp_path / "t.csv")


def test_one_minus_sign_does_not_change_the_encoding(tmp_path):
    (tmp_path / "t.csv").write_text("array,x_cm,y_cm\ntop,0,0\n" + "top,−1.5,−2.598\n" * 3, "utf-8")
    assert read_table(tmp_path / "t.csv", ["x_cm"])["x_cm"].tolist() == [0, -1.5, -1.5, -1.5]


def test_an_event_of_empty_cells_keeps_its_row(tmp_path):
    (tmp_path / "t.csv").write_text("area_0,area_1\n1,2\n,\n\n3,4\n")
    np.testing.assert_array_equal(read_table(tmp_path / "t.csv")["area_per_channel"], [[1, 2], [np.nan] * 2, [3, 4]])


def test_an_identifier_keeps_its_leading_zeros(tmp_path):
    (tmp_path / "t.csv").write_text("event,run_id,area_0,area_1\n0,007123,1,2.05\n")
    fields = read_table(tmp_path / "t.csv")
    assert (fields["run_id"].tolist(), fields["event"].tolist()) == (["007123"], [0])


@pytest.mark.parametrize(
    ("last", "kept"),
    [
        (["sum peak,3,1", "sum peak,8,2", "sum peak,1,9"], 3),
        (["Total,5,5"], 1),
        (["#7,5,5"], 1),
        (["mean peak,4,7"], 1),
        (["Total,6,12", "Mean,2,4", "# saved on Monday"], 0),
        (["sum peak,3,1", "Sum of all,9,13"], 1),
        (["Total: 3 events"], 0),
        (["Mean,2,4", "Std,1.7,2.6", "Max,4,7"], 0),
        (["max,9,8"], 1),
    ],
)
@pytest.mark.parametrize("rows", [None, 3])
def test_a_last_row_is_a_total_only_if_it_adds_up(tmp_path, last, kept, rows):
    (tmp_path / "t.csv").write_text("\n".join(["run,area_0,area_1", "a,1,2", "b,1,3", "c,4,7", *last]))
    pieces = read_pieces(tmp_path / "t.csv", Request(["area_0"], rows=rows))
    assert [run for piece in pieces for run in piece.fields["run"]][3:] == [row.split(",")[0] for row in last[:kept]]


@pytest.mark.parametrize(
    ("cells", "run", "energy"),
    [
        (["7", "-8"], [7, -8], [7, -8]),
        (["1.10", "2.25"], ["1.10", "2.25"], [1.1, 2.25]),
        (["3", "1.5"], ["3", "1.5"], [3.0, 1.5]),
        (["2.0", "0.00001"], ["2.0", "0.00001"], [2.0, 1e-5]),
        (["1700000000.123456789"],) * 3,
        (["1.10", "1.1"], ["1.10", "1.1"], ["1.10", "1.1"]),
        (["12E4", "NA"], ["12E4", "NA"], ["12E4", "NA"]),
        ([str(2**62 + 1), ""], [2**62 + 1, None], [2**62 + 1, None]),
    ],
)
def test_a_kept_column_becomes_numbers_only_if_that_loses_nothing(tmp_path, cells, run, energy):
    (tmp_path / "t.csv").write_text("run,energy,area_0\n" + "".join(f"{cell},{cell},1\n" for cell in cells))
    [piece] = read_pieces(tmp_path / "t.csv", Request(["area_0"], keep=["energy"]))
    assert (piece.fields["run"].tolist(), piece.fields["energy"].tolist()) == (run, energy)


@pytest.mark.parametrize(("last", "events"), [("3,sum peak,0,5", [1, 2, 3]), ("Average,,0,3", [1, 2])])
def test_only_measured_numbers_show_a_total_and_they_may_be_rounded(tmp_path, last, events):
    (tmp_path / "t.csv").write_text(f"event,kind,area_0,area_1\n1,a,0,0.4\n2,b,0,5\n{last}\n")
    assert read_table(tmp_path / "t.csv")["event"].tolist() == events


def test_a_dim_event_is_no_total(tmp_path):
    (tmp_path / "t.csv").write_text("run,area_0,area_1\na,1,1\nb,0,0\nsum peak,1,0\n")
    assert len(read_table(tmp_path / "t.csv")["run"]) == 3


def test_booleans_after_a_space_and_a_name_on_two_lines_are_read(tmp_path):
    (tmp_path / "t.csv").write_text('"Drift\ntime", area_0, alive_0, valid\n5, 1, True, False\n')
    [(fields, *_)] = read_pieces(tmp_path / "t.csv", Request(["area_0"], keep=["valid"]))
    assert [fields[name].tolist() for name in ("drift_time", "alive", "valid")] == [[5], [[1]], [False]]


def test_a_parquet_list_column_is_an_array(tmp_path):
    pd.DataFrame({"area_per_channel": [None, *AREAS], "tags": [["a"], [], ["b", "c"]]}).to_parquet(
        tmp_path / "t.parquet"
    )
    areas = numbers("areas", read_table(tmp_path / "t.parquet")["area_per_channel"])
    np.testing.assert_array_equal(areas, [[np.nan] * 3, *AREAS])


@pytest.mark.parametrize("suffix", [".npz", ".parquet", ".h5"])
def test_a_truncated_or_newer_file_is_refused(tmp_path, suffix):
    path = tmp_path / f"t{suffix}"
    write_table(path, {"area_per_channel": AREAS}, {"format_version": 3})
    with pytest.raises(InputError, match="format version 3"):
        read_table(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="cannot be read"):
        read_table(path)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "inside.npz", area_per_channel=np.array([Touch(tmp_path / "ran")]))
    (tmp_path / "whole.npz").write_bytes(pickle.dumps(Touch(tmp_path / "ran")))
    np.save(tmp_path / "inside.npy", np.array([Touch(tmp_path / "ran")]))
    for name in ("inside.npz", "whole.npz", "inside.npy"):
        with pytest.raises(InputError):
            read_table(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_metadata_is_stored_with_a_version(tmp_path):
    write_table(tmp_path / "t.parquet", {"x": np.ones(2)}, {"units": {"x": "cm"}})
    stamp = json.loads(pq.read_schema(tmp_path / "t.parquet").metadata[b"jaxtpc"])
    assert (stamp["format_version"], stamp["units"]) == (2, {"x": "cm"})


def test_text_in_a_csv_runs_no_formula(tmp_path):
    write_table(tmp_path / "t.csv", {"=name": np.array(["=1+1", "fine"]), "x": np.array([-1.0, 2.0])}, {})
    assert pd.read_csv(tmp_path / "t.csv").to_dict("list") == {"'=name": ["'=1+1", "fine"], "x": [-1, 2]}


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "t.csv").write_text("old")
    with pytest.raises(InputError, match="No space"), writing(tmp_path / "t.csv") as temporary:
        temporary.write_text("half")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]

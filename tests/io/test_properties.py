"""What must hold for any input, tried on seeded random ones."""

import json
import random
import tomllib
from contextlib import suppress

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pytest
import tomli_w
import uproot

from jaxtpc import Detector, InputError
from jaxtpc.io.identifiers import copied_fields, stacked
from jaxtpc.io.maps import point_map, read_map
from jaxtpc.io.tables import read_table, write_table
from jaxtpc.reconstruction.fields import read_events, request_for

LABELS = ["1.10", "1.1", "NA", "12E4", "007", "7", "nan", "None", "true", "2.0", "-1.50", "0x1F", "2024-01-02", "1,5"]
LABELS += ["sum peak", "Total 2", "mean", "#12", 'the "big" one', "a;b", "two\n\nlines", "Kr-83m µ", "1" * 25]


def parts(frame, path):
    path.mkdir()
    for i, start in enumerate(range(0, len(frame), 2)):
        frame[start : start + 2].to_parquet(path / f"part.{i}.parquet")


def arrays(frame, text):
    return {
        name: np.array(column.tolist()) if name != "run" else text(column.tolist()) for name, column in frame.items()
    }


def hdf5(frame, path):
    with h5py.File(path, "w") as file:
        file.update(arrays(frame, lambda values: np.array(values, h5py.string_dtype())))


def root(frame, path):
    with uproot.recreate(path) as file:
        file["events"] = arrays(frame, ak.Array)


WRITERS = {
    "comma.csv": lambda frame, path: frame.to_csv(path, index=False),
    "german.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", encoding="cp1252"),
    "quoted.tsv": lambda frame, path: frame.to_csv(path, sep="\t", quoting=1, index=False),
    "zipped.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "file.parquet": lambda frame, path: frame.to_parquet(path),
    "folder.parquet": parts,
    "datasets.h5": hdf5,
    "arrays.npz": lambda frame, path: np.savez(path, **arrays(frame, np.array)),
    "records.npy": lambda frame, path: np.save(
        path, np.rec.fromarrays(arrays(frame, np.array).values(), names=[*frame])
    ),
    "tree.root": root,
}


@pytest.mark.parametrize("name", WRITERS)
def test_as_many_rows_come_out_as_went_in_with_the_same_identifiers(tmp_path, name):
    for seed in range(12 if "sv" in name else 4):
        draw = np.random.default_rng([seed, *name.encode()])
        count, pool = draw.integers(1, 25), draw.choice(LABELS, draw.integers(1, 4))
        areas = draw.integers(0, 10**5, (count, 3)) / 16
        ids = {"run": draw.choice(pool, count).tolist(), "event": draw.integers(2**63, size=count)}
        frame = pd.DataFrame(ids).join(pd.DataFrame(areas).add_prefix("area_"))
        WRITERS[name](frame[draw.permutation(frame.columns)] if seed % 2 else frame, path := tmp_path / f"{seed}{name}")

        pieces = [piece.fields for piece in read_events(path, request_for(None, [], False, draw.integers(2, 30)), None)]
        np.testing.assert_array_equal(np.concatenate([piece["area_per_channel"] for piece in pieces]), areas)
        table = stacked([pd.DataFrame(copied_fields(each, each, [], len(each["event"]))) for each in pieces])
        write_table(output := tmp_path / f"out{['.csv', '.parquet', '.h5', '.npz'][seed % 4]}", table, {})
        back = pd.read_csv(output, dtype=str, na_filter=False) if seed % 4 == 0 else read_table(output)
        for column, values in ids.items():
            assert list(map(str, back[column])) == list(map(str, values)), seed


def mutations(text, tokens, count):
    """The text with a few of its characters dropped, repeated, or replaced by tokens."""
    draw = random.Random(0)
    for _ in range(count):
        changed = text
        for _ in range(draw.randint(1, 3)):
            start, length = draw.randrange(len(changed) + 1), draw.choice([0, 0, 1, 2, 8])
            new = draw.choice([*tokens, "", changed[start : start + length] * 2])
            changed = changed[:start] + new + changed[start + length :]
        yield changed


def test_a_damaged_csv_gives_a_result_or_an_input_error(tmp_path):
    text = "A title\nrun,Drift Time [us],area_0,area_1,alive_0,alive_1\n"
    text += '"a",1.5,2,3,1,1\n7,,4.5,6,1,0\nTotal,1.5,6.5,9,2,1\n'
    tokens = [*',;\t|"\n\r#.-−_ \0\ufeff²٣', "area_", "area_per_channel", "9" * 30, "1e999", "Sum", "nan", "\ud800"]
    read = 0
    for changed in mutations(text, tokens, 400):
        (tmp_path / "e.csv").write_text(changed, "utf-8", "surrogatepass")
        with suppress(InputError):
            read += bool(list(read_events(tmp_path / "e.csv", request_for(None, [], False, 2), None)))
    assert 40 < read < 360


def trees(tree, draw):
    """A copy with one of its values, at any depth, replaced by another kind."""
    strange = [
        0,
        -1,
        3,
        2.5,
        1e300,
        10**30,
        float("nan"),
        float("inf"),
        "x",
        "",
        True,
        [],
        [[]],
        [1, [2]],
        {},
        {"a": 1},
    ]
    if not isinstance(tree, list | dict) or not tree or draw.random() < 0.25:
        return draw.choice(strange)
    copy, key = tree.copy(), draw.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    copy[key] = trees(tree[key], draw)
    return copy


def test_a_damaged_map_gives_a_result_or_an_input_error(tmp_path, lab):
    draw, path, values = random.Random(0), tmp_path / "map.json", np.ones((3, 2)).tolist()
    points = [[-4, -4], [-4, 4], [0, -3], [0, 4], [4, -4], [4, 4]]
    maps = [
        {"coordinate_system": [["x", [-4, 4, 3]], ["y", [-4, 4, 2]]], "map": values, "quantized": 1},
        {"coordinate_system": points, "map": [1] * 6, "rotated": True},
        {"x": [-4, 0, 4], "y": [-4, 4], "map": values},
        {"coordinate_system": [["r", [0, 4, 3]], ["z", [-10, 0, 2]]], "to_distorted_r": values},
        {"coordinate_system": [], "map": 1},
    ]
    read = 0
    for content in 60 * maps:
        path.write_text(json.dumps(trees(content, draw)))
        with suppress(InputError):
            read += bool(lab.with_maps(**{"light_yield" if "map" in content else "distortion": path}))
    for changed in mutations(json.dumps(maps[0]), [*'[]{},:"-e', "null", "[" * 10**5], 100):
        path.write_text(changed)
        with suppress(InputError):
            point_map(read_map(path), ["map"])
    assert 20 < read < 280


def test_a_damaged_detector_file_gives_a_result_or_an_input_error(lab_file, monkeypatch):
    monkeypatch.setattr("jaxtpc.detector.files.config.with_pattern", lambda detector, _: detector)  # it would compile
    draw, text = random.Random(0), lab_file.read_text()
    settings = tomllib.loads(text) | {"format_version": 2, "dead": [1], "drift_velocity": 1e-4, "diffusion": 20}
    settings |= {"light_yield": {"slope_x": 0.1}, "gas_gap": {"centre": 0.3}, "notes": {}}
    changed = [trees(settings | ({"base": "xenon1t"} if i % 5 == 0 else {}), draw) for i in range(250)]
    texts = [tomli_w.dumps(each) for each in changed if isinstance(each, dict)]
    read = 0
    for each in [*texts, *mutations(text, [*'[]{}=".,-#\n\0~/', "e99", "inf", "2024-01-01", "\\u0000"], 150)]:
        lab_file.write_text(each)
        with suppress(InputError):
            read += bool(Detector.load(lab_file))
    assert 10 < read < 300

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jaxtpc
from jaxtpc.io.tables import read_table
from tests.checks import answered


@pytest.mark.parametrize("suffix", ["npz", "parquet", "csv"])
def test_simulated_files_reconstruct_as_in_python(run, tmp_path, suffix):
    for name in ("events." + suffix, "same.npz"):
        assert run(f"simulate -n 40 --electrons 50-200 --depth 0-90 --seed 3 -o {name}")[0] == 0
    code, out, _ = run(f"reconstruct events.{suffix} --dead 1,2,12 -o out.parquet")
    assert code == 0 and "mean error" in out
    expected = jaxtpc.reconstruct(read_table(tmp_path / "same.npz"), jaxtpc.Detector.load().with_dead([1, 2, 12]))
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), answered(expected), check_exact=True)


@pytest.mark.parametrize(
    ("method", "detector"), [("likelihood", "lab.toml"), ("tpf", "xenon1t"), ("max-pmt", "lab.toml")]
)
def test_a_report_is_drawn_for_any_detector_and_file_name(run, tmp_path, lab_file, method, detector):
    assert run(f"simulate -n 30 --detector {detector} -o $a_^$.npz")[0] == 0
    assert run(f"reconstruct $a_^$.npz --detector {detector} --method {method} -o o.npz --report r.pdf")[0] == 0
    assert b"/Count 3" in (tmp_path / "r.pdf").read_bytes()
    stamp = json.loads(str(np.load("o.npz")["jaxtpc"]))
    assert (stamp["settings"]["method"], stamp["units"]["x_s2"]) == (method, "cm")


@pytest.mark.parametrize("rows", [0, 2])
def test_a_file_without_one_good_event_still_gives_a_table_and_a_report(run, rows):
    np.savez("e.npz", area_per_channel=np.zeros((rows, 248)), x=np.zeros(rows), y=np.zeros(rows))
    assert run("reconstruct e.npz -o o.csv --report r.pdf")[0] == 0
    assert pd.read_csv("o.csv").status.tolist() == ["empty"] * rows


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reconstruct few.npz -o o.csv", "few.npz: 'area_per_channel' has 5 tubes"),
        ("reconstruct none.npz -o o.csv", "none.npz: no such file"),
        ("reconstruct few.npz -o few.npz", "few.npz: would replace"),
        ("reconstruct few.npz -o tubes.csv --detector lab.toml", "tubes.csv: would replace"),
        ("reconstruct few.npz -o no/o.csv", "folder does not exist"),
        ("reconstruct few.npz -o o.xlsx", "unknown file extension"),
        ("reconstruct few.npz -o o.csv --detector xenon1T", "did you mean 'xenon1t'"),
        ("reconstruct few.npz -o o.csv --dead 1-3", "--dead is '1-3'"),
        ("calibrate few.npz -o new", "few.npz: 'area_per_channel' has 5 tubes"),
        ("calibrate few.npz -o few.npz", "few.npz: cannot be made a folder"),
        ("simulate -n 5 -o o.csv --depth 0-200", "depth must be from 0 to 96.9"),
        ("simulate -n 5 -o o.csv --electrons many", "--electrons is 'many'"),
    ],
)
def test_bad_input_exits_with_status_2_and_one_message(run, tmp_path, lab_file, line, message):
    np.savez("few.npz", area_per_channel=np.ones((2, 5)))
    code, _, err = run(line)
    assert code == 2 and message in err and err.count("Error:") == 1
    assert not (tmp_path / "o.csv").exists()


def test_the_demo_compares_every_method(run, tmp_path, monkeypatch):
    """`likelihood` stands in for BOLFI, which other tests hold to it. `.ci/run` runs the demo unchanged."""
    reconstruct, told = jaxtpc.reconstruct, {}

    def recorded(events, detector, method="likelihood", electrons=None, **options):
        told[method] = electrons
        return answered(reconstruct(events, detector, method.replace("bolfi", "likelihood"), **options), 0.995)

    monkeypatch.setattr("jaxtpc.reconstruction.api.reconstruct", recorded)
    demo = sys.modules["jaxtpc.cli.demo"]  # its function hides it
    for name, count in {"SIMULATION": 10_000, "CONTINUUM": 5100, "LINE": 900}.items():  # the shapes of other tests
        monkeypatch.setattr(demo, name, (count, getattr(demo, name)[1]))
    code, out, _ = run("demo -o figures")
    assert code == 0 and {method: charge for method, charge in told.items() if charge} == {"bolfi": 25}
    error = {
        cells[0]: float(cells[1])
        for line in out.split("Unfolding")[0].splitlines()
        if line.startswith("│") and (cells := line.replace("│", "").split())
    }
    assert max(error["likelihood"], error["bolfi"], error["tpf"]) < 0.7 < 2 < min(error["centroid"], error["max-pmt"])
    before, after = map(float, re.findall(r"│ electrons.*?([\d.]+) +│ +([\d.]+) +│$", out, re.MULTILINE)[0])
    assert after < before / 4
    assert sorted(path.name for path in (tmp_path / "figures").iterdir()) == [
        "events.png",
        "overview.png",
        "truth.png",
        "unfolding.png",
    ]


def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jaxtpc", "--help"], capture_output=True, text=True
    )
    assert result.returncode == 0 and "reconstruct" in result.stdout
    assert " numpy" not in result.stderr

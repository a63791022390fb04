"""What the commands read, and what they say of it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from jaxtpc import Detector, InputError
from jaxtpc.detector.simulation import sources
from jaxtpc.io.tables import read_table, write_table
from jaxtpc.reconstruction.events import checked_events
from jaxtpc.reconstruction.fields import named_fields


def test_several_files_of_any_form_give_the_table_of_one(run, tmp_path, xenon1t):
    made = sources.uniform_source(0, xenon1t, 30, depth=(0, 90))
    events = pd.DataFrame(made["area_per_channel"]).add_prefix("area_")
    events = events.assign(
        run=["1.10", "NA", "sum peak"] * 10, drift_time=made["drift_time"].round(), x=0.0, y=0.0, endtime=7
    )
    events.to_parquet("whole.parquet")
    (tmp_path / "parts").mkdir()
    events[:5].to_parquet("parts/part.9.parquet")
    events[5:10].to_parquet("parts/part.10.parquet")
    write_table(
        tmp_path / "b.csv.gz",
        events[10:].assign(note="a", t_drift_us=events.drift_time.astype(float) / 1e3).drop(columns="drift_time"),
        {},
    )
    assert run("reconstruct whole.parquet -o one.parquet")[0] == 0
    code, out, _ = run("reconstruct parts b.csv.gz -o two.parquet")
    assert code == 0 and "mean error" not in out  # x and y are straxen's
    assert "20 rows of b.csv.gz: area_per_channel, t_drift_us as drift_time (from us)" in out
    assert "Left unread: x, y, note." in out
    pd.testing.assert_frame_equal(pd.read_parquet("one.parquet"), pd.read_parquet("two.parquet"), check_exact=True)

    events.assign(drift_time=events.drift_time / 1e3).to_parquet("micro.parquet")
    code, _, err = run("reconstruct whole.parquet micro.parquet -o two.parquet")
    assert code == 2 and "micro.parquet: 'drift_time' is mostly under" in err
    assert run("reconstruct micro.parquet --rename drift_time=drift_time_us -o two.parquet")[0] == 0
    np.testing.assert_allclose(pd.read_parquet("two.parquet").z, pd.read_parquet("one.parquet").z, atol=1e-4)
    assert "would become a part" in run("reconstruct parts -o parts/out.parquet")[2]


@pytest.mark.parametrize("offset", [0, 1700])
@pytest.mark.parametrize("name", ["xenon1t", "xenonnt"])
def test_drift_times_in_microseconds_are_refused_whatever_the_offset(name, offset):
    detector = replace(Detector.load(name), drift_offset=np.float32(offset))
    areas, full = np.ones((20, len(detector.tubes))), float(detector.drift_length / detector.drift_velocity)
    times = offset + full * np.linspace(0, 1, 20)
    for good in (times, np.full(20, offset), np.full(20, np.nan)):
        assert not checked_events({"area_per_channel": areas, "drift_time": good}, detector)[2].any()
    for bad in (times / 1e3, times[::-1].clip(0.7 * full) / 1e3, np.append(times[1:] / 1e3, 1e5), times / 1e9):
        with pytest.raises(InputError, match="give it in ns"):
            checked_events({"area_per_channel": areas, "drift_time": bad}, detector)
    checked_events(named_fields({"area_per_channel": areas, "drift_time_ns": times / 1e3}), detector)


def test_simulate_writes_the_same_events_a_piece_at_a_time(run, tmp_path, xenon1t, monkeypatch):
    monkeypatch.setattr(sources, "PIECE", 16 * 256)
    assert run("simulate -n 40 --no-waveforms -o e.npz")[0] == 0
    written = read_table(tmp_path / "e.npz")
    for name, values in sources.uniform_source(0, xenon1t, 40).items():
        np.testing.assert_array_equal(written[name], values)


@pytest.mark.parametrize(("count", "cause"), [(10**12, "more than one seed"), (10**6, "its disk has 1 GB free")])
def test_a_huge_simulation_is_refused_at_once(run, tmp_path, monkeypatch, count, cause):
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 10**9}))
    code, _, err = run(f"simulate -n {count} -o e.npz")
    assert code == 2 and cause in err and not list(tmp_path.iterdir())

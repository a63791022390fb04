from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxtpc import Detector, InputError, expected_signal
from jaxtpc.detector.files.saving import save
from tests.checks import assert_close


@pytest.mark.parametrize("name", ["xenon1t", "pax_detector"])
def test_a_saved_detector_gives_the_same_signals(request, tmp_path, name):
    detector = request.getfixturevalue(name).with_dead([7])
    detector = replace(detector, tubes=replace(detector.tubes, area_scale=np.linspace(0.5, 2, 248, dtype="f")))
    detector.save(tmp_path / "new")
    again, event = Detector.load(tmp_path / "new"), ([0.0, 30.0, -47.0], [0.0, 30.0, 2.0], 25, [0.0, 50.0, 90.0])
    assert_close(expected_signal(again, *event), expected_signal(detector, *event), rtol=1e-4)
    for part in ("timing", "digitiser", "tubes"):
        jax.tree.map(lambda a, b: assert_close(a, b, rtol=1e-6), *(getattr(d, part) for d in (again, detector)))


def test_a_failed_save_leaves_the_earlier_detector_and_a_good_one_replaces_it(xenon1t, tmp_path, monkeypatch):
    path = xenon1t.save(tmp_path)
    (tmp_path / "mine.csv").touch()
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("tomli_w.dumps", None)
        xenon1t.with_dead([1]).save(tmp_path)
    assert Detector.load(path).tubes.alive.all()
    xenon1t.with_dead([1]).save(tmp_path)
    assert not Detector.load(path).tubes.alive[1] and len(list(tmp_path.glob("*.csv"))) == 2


def test_no_file_of_the_users_is_lost(xenon1t, lab_file, tmp_path):
    (events := tmp_path / "krypton-20240115.npz").touch()
    for _ in range(2):
        save(xenon1t, tmp_path, {"events": [events.name]})
    assert events.exists()
    (tmp_path / "detector.toml").write_text(lab_file.read_text())
    with pytest.raises(InputError, match="not written by jaxtpc"):
        xenon1t.save(tmp_path)


def test_a_later_format_is_refused(xenon1t, tmp_path):
    path = xenon1t.save(tmp_path)
    path.write_text(path.read_text().replace("format_version = 2", "format_version = 3"))
    with pytest.raises(InputError, match="format version 3"):
        Detector.load(tmp_path)

import os
import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from jaxtpc import InputError, reconstruct
from jaxtpc.detector.simulation.sources import uniform_source
from jaxtpc.io.tables import read_table, write_table
from jaxtpc.reconstruction import api, stream
from jaxtpc.unfolding.omnifold import loop
from tests.checks import answered


class Counted:
    """Stands in for a function, and is interrupted at its call number `last`."""

    def __init__(self, monkeypatch, module, name, last=None):
        self.function, self.calls, self.last = getattr(module, name), 0, last
        monkeypatch.setattr(module, name, self)

    def __call__(self, *arguments, **keywords):
        self.calls += 1
        if self.calls == self.last:
            raise KeyboardInterrupt
        return self.function(*arguments, **keywords)


@pytest.mark.parametrize(("change", "calls"), [("", 3), ("--dead 7", 5), ("events", 5), ("checkpoint", 4)])
def test_a_reconstruction_resumes_unless_something_changed(run, tmp_path, xenon1t, monkeypatch, change, calls):
    areas = uniform_source(0, xenon1t, 45)["area_per_channel"]
    areas[12] = 0
    np.save("events.npy", areas)
    (tmp_path / "o.parquet").write_text("earlier")
    monkeypatch.setattr(stream, "_piece_rows", lambda method: 10)
    method = Counted(monkeypatch, api, "screened_between", last=3)
    monkeypatch.setitem(api.SCREENINGS, "likelihood", method)
    assert run("reconstruct events.npy -o o.parquet")[0] != 0
    assert (tmp_path / "o.parquet").read_text() == "earlier"

    if change == "events":
        before = os.stat("events.npy")  # noqa: PTH116
        np.save("events.npy", areas := 2 * areas)
        os.utime("events.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    if change == "checkpoint":
        next(tmp_path.glob(".o.parquet.resume/*")).write_bytes(b"PK")
    assert run(f"reconstruct events.npy -o o.parquet {change if change.startswith('-') else ''}")[0] == 0
    assert method.calls - 3 == calls and not list(tmp_path.glob(".*"))
    expected = answered(reconstruct(areas, xenon1t.with_dead([7] if "dead" in change else [])), 44 / 45)
    pd.testing.assert_frame_equal(pd.read_parquet("o.parquet"), expected, check_exact=True)


def test_an_unfolding_resumes_to_the_same_weights(run, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    gen = random.normal(0, 1, 5000)
    np.savez("mc.npz", gen_x=gen, sim_x=gen + random.normal(0, 0.5, 5000))
    np.savez("data.npz", x=random.normal(0.5, 1.1, 5000))
    line = "unfold --data data.npz --mc mc.npz --iterations 3 -o "
    assert run(line + "whole.h5")[0] == 0
    Counted(monkeypatch, loop, "_check", last=2)
    assert run(line + "broken.h5")[0] != 0
    stored = Counted(monkeypatch, stream.Store, "_path")
    monkeypatch.setattr(stream.Store, "_path", lambda self, name: stored(self, name))
    assert run(line + "broken.h5")[0] == 0
    assert stored.calls == 4  # three look-ups, and one iteration to store
    np.testing.assert_array_equal(*(read_table(tmp_path / f"{name}.h5")["weight"] for name in ("whole", "broken")))


@pytest.mark.parametrize("suffix", [".npz", ".parquet", ".h5", ".csv"])
def test_a_full_disk_leaves_the_earlier_output(tmp_path, suffix):
    (path := tmp_path / f"o{suffix}").write_text("earlier")
    old = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(InputError, match="cannot be written"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, old[1]))
        try:
            write_table(path, {"x": np.random.default_rng(0).random(300_000)}, {})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, old)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_runs_that_share_a_cache_never_see_half_a_file(tmp_path):
    store = stream.Store.of(tmp_path, "same inputs")

    def run(value):
        store.put("network", {"weights": np.full(200_000, value)})
        return np.ptp(store.get("network")["weights"])

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(run, range(40)))


@pytest.mark.parametrize("name", ["report.pdf", "residuals.csv"])
def test_calibrate_keeps_a_file_that_it_did_not_write(run, tmp_path, name):
    np.savez("events.npz", area_per_channel=np.ones((2, 248)))
    (tmp_path / name).write_text("my own")
    code, _, err = run("calibrate events.npz -o .")
    assert code == 2 and "would be lost" in err and (tmp_path / name).read_text() == "my own"

import os
import subprocess
import sys

import numpy as np
import pandas as pd

from jaxtpc.io import programs


def test_a_kept_trace_serves_the_next_process_until_something_changes(tmp_path, monkeypatch):
    calls = []

    def scaled(factor, values):
        calls.append(1)
        return {"scaled": factor * values}

    def traces(*arguments):
        """By a new program, as in a new process."""
        calls.clear()
        found = programs.Program(lambda *given: scaled(*given), "scaled")(*arguments)
        np.testing.assert_array_equal(found["scaled"], arguments[0] * arguments[1])
        return len(calls)

    monkeypatch.setattr(programs, "_traces", tmp_path)
    assert [traces(2.0, np.ones(3)), traces(5.0, np.arange(3.0)), traces(2.0, np.ones(4))] == [1, 0, 1]
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:300])
    assert [traces(2.0, np.ones(3)), traces(2.0, np.ones(3))] == [1, 0]
    monkeypatch.setattr(programs, "_circumstances", lambda: "other source")
    assert traces(2.0, np.ones(3)) == 1


def test_a_second_command_traces_nothing_and_gives_the_same(tmp_path, lab_file):
    def command(count, first=""):
        np.save(tmp_path / "events.npy", np.arange(7.0 * count).reshape(count, 7))
        line = ["reconstruct", "events.npy", "--detector", lab_file, "--method", "centroid", "-o", "o.csv"]
        script = f"import jaxtpc.cli, jaxtpc.detector\n{first}\njaxtpc.cli.main()"
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
        subprocess.run([sys.executable, "-c", script, *line], cwd=tmp_path, env=environment, check=True)
        return pd.read_csv(tmp_path / "o.csv")

    pd.testing.assert_frame_equal(command(5), command(3000, "del jaxtpc.Detector.glow")[:5], check_exact=True)


def test_importing_changes_nothing_and_starts_no_device(tmp_path):
    script = """
import jax, os, warnings, sys, jaxtpc
before = dict(jax.config.values), dict(os.environ), warnings.showwarning
for name in jaxtpc.__all__:
    getattr(jaxtpc, name)
assert all(jax.config.values[name] == value for name, value in before[0].items())
assert (dict(os.environ), warnings.showwarning) == before[1:] and "matplotlib.pyplot" not in sys.modules
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
print(jax.device_count())
"""
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.stdout, (tmp_path / "jaxtpc").exists()) == ("3\n", False), done.stderr

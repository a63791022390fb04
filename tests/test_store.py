import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtpc
from jaxtpc.inference.linear import inverse_factor
from jaxtpc.parallel import programs
from jaxtpc.store import entries, executables, keys, results

MATRIX = np.array([[4, 0], [0, 16]], np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "cache_folder", lambda kind: tmp_path / "store")
    monkeypatch.setattr(executables, "_folder", lambda: tmp_path / "store")
    return tmp_path / "store"


@pytest.fixture
def compiles(folder, monkeypatch):
    """Whether a call had to compile, as in a new process. Its result is checked too."""
    made, serialize = [], executables.serialize
    monkeypatch.setattr(executables, "serialize", lambda compiled: made.append(1) or serialize(compiled))

    def call(matrix=MATRIX):
        programs._executables.cache_clear()
        made.clear()
        np.testing.assert_allclose(programs.run(inverse_factor, matrix), np.diag(np.diag(matrix) ** -0.5))
        return bool(made)

    return call


def test_a_program_is_found_again_until_anything_that_made_it_changes(compiles, monkeypatch):
    assert [compiles(), compiles(4 * MATRIX), compiles(np.eye(3, dtype="f"))] == [True, False, True]
    with jax.default_matmul_precision("bfloat16"):
        assert compiles()
    for module, name in [(keys, "source_digest"), (keys, "_versions"), (executables, "_machine")]:
        with monkeypatch.context() as patch:
            patch.setattr(module, name, lambda: "another")
            assert compiles(), name
    assert not compiles()


@pytest.mark.parametrize("damage", ["cut", "emptied", "changed", "swapped"])
def test_a_damaged_program_is_made_anew(compiles, folder, damage):
    compiles()
    [path] = folder.iterdir()
    content = bytearray(path.read_bytes())
    if damage == "swapped":
        compiles(np.eye(3, dtype="f"))
        [content] = [other.read_bytes() for other in folder.iterdir() if other != path]
    elif damage == "changed":
        content[len(content) // 2] ^= 1
    path.write_bytes({"cut": content[:-1], "emptied": b""}.get(damage, content))
    assert [compiles(), compiles()] == [True, False]


def test_nothing_is_loaded_that_another_user_could_have_written(compiles, folder, monkeypatch):
    compiles()
    [path] = folder.iterdir()
    assert (folder.stat().st_mode & 0o077, path.stat().st_mode & 0o077) == (0, 0)
    path.chmod(0o666)
    assert [compiles(), compiles()] == [True, False]
    for mode in (0o770, 0o707):
        folder.chmod(mode)
        with pytest.warns(UserWarning, match="other users can write"):
            assert compiles()
    folder.chmod(0o755)
    assert not compiles()
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with pytest.warns(UserWarning, match="other users can write"):
        assert compiles()


def test_what_a_loaded_program_gives_can_be_differentiated(compiles):
    assert [compiles(), compiles()] == [True, False]
    loaded = programs.run(inverse_factor, MATRIX)
    assert jax.typeof(loaded) == jax.typeof(jnp.asarray(MATRIX))
    assert jax.grad(lambda matrix: (MATRIX * matrix).sum())(loaded).tolist() == MATRIX.tolist()


def doubled(x):
    return 2 * x


def test_a_users_own_code_is_never_stored(folder):
    assert programs.run(doubled, 2) == 4 and results.remembered(doubled, np.ones(1)) == 2
    assert not folder.exists()


def test_a_result_follows_its_inputs_and_is_made_anew_if_damaged(folder):
    def inode(matrix):
        results._result.cache_clear()
        np.testing.assert_allclose(results.remembered(inverse_factor, matrix), np.diag(np.diag(matrix) ** -0.5))
        return {path.stat().st_ino for path in folder.iterdir()}

    first = inode(MATRIX)
    assert inode(jnp.asarray(MATRIX)) == first < inode(4 * MATRIX)
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes().replace(np.float32(0.5).tobytes(), np.float32(0.7).tobytes()))
    inode(MATRIX)


def test_a_full_cache_drops_what_has_gone_unused_the_longest(folder, monkeypatch):
    monkeypatch.setattr(entries, "MOST_BYTES", 2500)
    store = entries.Store(folder, "key", cache=True)
    for time, name in enumerate("ab"):
        store.write(name, bytes(1000))
        os.utime(store._path(name), (time, time))
    store.read("a")
    store.write("c", bytes(1000))
    assert [store.read(name) is not None for name in "abc"] == [True, False, True]


def test_a_second_process_compiles_nothing_unless_the_source_has_changed(tmp_path, lab_file):
    """The factorisation needs LAPACK, which a process that has lowered nothing has not linked."""
    shutil.copytree(Path(jaxtpc.__file__).parent, tmp_path / "jaxtpc")
    script = f"""
import jax, numpy as np, jaxtpc
from jaxtpc.inference.linear import inverse_factor
from jaxtpc.parallel.programs import run
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
areas = jaxtpc.expected_signal(jaxtpc.Detector.load({str(lab_file)!r}), np.arange(3.0), 0.0, 25)
half = np.asarray(run(inverse_factor, 4 * np.eye(2)))[0, 0]
print(np.asarray(areas)[1, 0], half, any("backend_compile" in each for each in events))
"""

    def process():
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True).split()

    x, half, compiled = process()
    assert (half, compiled) == ("0.5", "True") and process() == [x, "0.5", "False"]
    source = tmp_path / "jaxtpc/inference/linear.py"
    source.write_text(source.read_text().replace("return in_turn_on_cpu(one)", "return -in_turn_on_cpu(one)"))
    assert process() == [x, "-0.5", "True"]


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


@pytest.mark.parametrize("url", ["gs://bucket/cache", "s3://bucket/cache"])
def test_a_cache_folder_at_a_url_is_left_to_jax(url, monkeypatch):
    monkeypatch.setattr(executables, "jax", SimpleNamespace(config=SimpleNamespace(jax_compilation_cache_dir=url)))
    assert executables._folder() == entries.cache_folder("programs")
